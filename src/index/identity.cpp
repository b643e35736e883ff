#include "index/identity.h"

namespace insitu {

void IdentityWriter::add(int64_t number) {
  bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void IdentityWriter::add(const Index& index) {
  add(index.constant_term());
  add(std::ssize(index.terms()));
  for (const Term& term : index.terms()) {
    add(term.coefficient);
    add(std::ssize(term.atoms));
    for (const Atom& atom : term.atoms) add(*atom);
  }
}

void IdentityWriter::add(const Indices& indices) {
  add(std::ssize(indices));
  for (const Index& index : indices) add(index);
}

void IdentityWriter::add(const AtomNode& atom) {
  add(static_cast<int64_t>(atom.kind));
  if (atom.kind == AtomKind::Size) {
    add(atom.is_own ? 1 : 0);
    add(std::ssize(atom.name));
    bytes_ += atom.name;
  } else if (atom.kind == AtomKind::Axis) {
    const auto [entry, is_new] = axes_.try_emplace(atom.id, axes_.size());
    add(entry->second);
    if (is_new) add(atom.left);
  } else {
    add(atom.left);
    add(atom.right);
  }
}

Identity identity_of(const Index& index) {
  IdentityWriter writer;
  writer.add(index);
  return writer.finish();
}

}  // namespace insitu
