// The stored form of a Description: numbers and counted strings, each followed by a space.

#include "report/description.h"

#include <bit>
#include <charconv>
#include <type_traits>

#include "plan/plan.h"
#include "support/error.h"

namespace insitu {
namespace {

constexpr int64_t kDescriptionVersion = 4;
constexpr int kDeepestExpression = 200;

/// The one list of fields, for both directions.
template <typename Archive, typename T>
void transfer(Archive& archive, T& item) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_same_v<Plain, Description::Size>) {
    archive.fields(item.size, item.typical, item.is_input);
  } else if constexpr (std::is_same_v<Plain, Description::Storage>) {
    archive.fields(item.name, item.kind, item.bytes, item.below, item.first_step, item.last_step,
                   item.scratch_of);
    if (archive.version >= 2) archive.fields(item.after, item.is_state, item.overlaps);
  } else if constexpr (std::is_same_v<Plain, Description::Overlap>) {
    archive.fields(item.lower, item.distance);
  } else if constexpr (std::is_same_v<Plain, Description::Value>) {
    archive.fields(item.name, item.dtype, item.shape, item.storage, item.offset, item.strides,
                   item.step, item.view_of, item.overwrites, item.placed_in, item.why,
                   item.why_sizes, item.is_constant);
    if (archive.version >= 2) archive.fields(item.overlaps, item.nodes);
    if (archive.version >= 3) archive.fields(item.is_joined, item.in_batch);
  } else if constexpr (std::is_same_v<Plain, FormatChoice>) {
    archive.fields(item.key, item.node, item.format, item.error_share);
  } else if constexpr (std::is_same_v<Plain, FormatChoices>) {
    archive.fields(item.products, item.max_error, item.error, item.judged_samples);
  } else {
    archive.fields(item.sizes, item.steps, item.storages, item.values, item.no_reuse_bytes);
    if (archive.version >= 2) archive.fields(item.code_bytes);
    if (archive.version >= 4) archive.fields(item.formats);
  }
}

class DescriptionWriter {
 public:
  template <typename... Items>
  void fields(const Items&... items) {
    (put(items), ...);
  }

  int64_t version = kDescriptionVersion;
  std::string text;

 private:
  template <typename T>
  void put(const T& item) {
    if constexpr (std::is_integral_v<T>) {
      text += std::to_string(static_cast<int64_t>(item));
      text += ' ';
    } else {
      transfer(*this, item);
    }
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }
  void put(double item) { put(std::bit_cast<int64_t>(item)); }
  void put(ProductFormat format) { put(static_cast<int>(format)); }
  void put(const std::string& item) {
    put(item.size());
    text += item;
    text += ' ';
  }
  void put(const Index& index) {
    fields(index.constant_term(), index.terms().size());
    for (const Term& term : index.terms()) fields(term.coefficient, term.atoms);
  }
  void put(const Atom& atom) {
    put(static_cast<int>(atom->kind));
    if (atom->kind == AtomKind::Size) {
      // The count of threads is stored by its name with no bound, so a namesake always has one.
      const bool is_namesake = !atom->is_own && atom->name == thread_count().name();
      fields(atom->name, atom->at_most.value_or(is_namesake ? INT64_MAX : -1));
    } else {
      fields(atom->left, atom->right);
    }
  }
};

[[noreturn]] void fail_damaged() { fail("the description of the memory plan is damaged"); }

class DescriptionReader {
 public:
  explicit DescriptionReader(std::string_view text) : text_(text) {
    version = number();
    if (version < 1 || version > kDescriptionVersion) {
      fail("the memory plan is described in version {}, and this insitu reads up to version {}",
           version, kDescriptionVersion);
    }
  }

  template <typename... Items>
  void fields(Items&... items) {
    (get(items), ...);
  }

  int64_t number() {
    int64_t value = 0;
    auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), value);
    if (error != std::errc()) fail_damaged();
    skip(end - text_.data());
    return value;
  }

  int64_t version = 0;

 private:
  void skip(size_t length) {
    if (length >= text_.size() || text_[length] != ' ') fail_damaged();
    text_.remove_prefix(length + 1);
  }
  size_t count() {
    int64_t value = number();
    if (value < 0 || value > std::ssize(text_)) fail_damaged();
    return static_cast<size_t>(value);
  }

  template <typename T>
  void get(T& item) {
    if constexpr (std::is_integral_v<T>) {
      item = static_cast<T>(number());
    } else {
      transfer(*this, item);
    }
  }
  template <typename T>
  void get(std::vector<T>& items) {
    for (size_t left = count(); left > 0; --left) get(items.emplace_back());
  }
  void get(std::string& item) {
    size_t length = count();
    item = text_.substr(0, length);
    skip(length);
  }
  void get(double& item) { item = std::bit_cast<double>(number()); }
  void get(ProductFormat& format) {
    const int64_t value = number();
    if (value < 0 || value >= std::ssize(kFormatNames)) fail_damaged();
    format = static_cast<ProductFormat>(value);
  }
  void get(Index& item) { item = index(0); }

  Index index(int depth) {
    if (depth > kDeepestExpression) fail_damaged();
    Index sum = number();
    for (size_t terms = count(); terms > 0; --terms) {
      Term term{number(), {}};
      for (size_t atoms = count(); atoms > 0; --atoms) term.atoms.push_back(atom(depth));
      sum = sum + Index(0, {term});
    }
    return sum;
  }

  Atom atom(int depth) {
    int64_t kind = number();
    if (kind < 0 || kind > static_cast<int>(AtomKind::Max)) fail_damaged();
    AtomNode node{.kind = static_cast<AtomKind>(kind)};
    if (node.kind == AtomKind::Axis) fail_damaged();
    if (node.kind == AtomKind::Size) {
      get(node.name);
      if (int64_t bound = number(); bound >= 0) node.at_most = bound;
      node.is_own = !node.at_most && node.name == thread_count().name();
    } else {
      node.left = index(depth + 1);
      node.right = index(depth + 1);
    }
    return std::make_shared<const AtomNode>(std::move(node));
  }

  std::string_view text_;
};

bool is_consistent(const Description& description) {
  auto is_step = [&](int64_t step) { return step >= -1 && step < std::ssize(description.steps); };
  bool consistent = true;
  for (const Description::Size& size : description.sizes) consistent &= size.size.is_size();
  for (size_t id = 0; id < description.storages.size(); ++id) {
    const Description::Storage& storage = description.storages[id];
    consistent &= is_step(storage.first_step) && is_step(storage.last_step);
    for (size_t lower : storage.below) consistent &= lower < id;
    for (const auto& overlap : storage.overlaps) consistent &= overlap.lower < id;
  }
  for (const Description::Value& value : description.values) {
    consistent &= value.storage < description.storages.size() && is_step(value.step);
  }
  return consistent;
}

}  // namespace

std::string write_description(const Description& description) {
  DescriptionWriter writer;
  writer.fields(kDescriptionVersion, description);
  return std::move(writer.text);
}

std::string write_formats(const FormatChoices& formats) {
  DescriptionWriter writer;
  writer.fields(kDescriptionVersion, formats);
  return std::move(writer.text);
}

FormatChoices read_formats(std::string_view text) {
  FormatChoices formats;
  DescriptionReader(text).fields(formats);
  return formats;
}

Description read_description(std::string_view text) {
  DescriptionReader reader(text);
  Description description;
  reader.fields(description);
  // Version 1 allocated each of these alone.
  for (Description::Storage& storage : description.storages) {
    if (reader.version == 1 && storage.kind == "heap") storage.after = storage.name;
  }
  if (!is_consistent(description)) fail_damaged();
  return description;
}

}  // namespace insitu
