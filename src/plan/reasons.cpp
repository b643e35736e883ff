#include "plan/reasons.h"

#include <algorithm>

#include "graph/mutation.h"

namespace insitu {
namespace {

using Cause = Refusal::Cause;

const std::string& name_of(const Plan& plan, ValueId value) {
  return plan.graph.values[value].name;
}

bool is_carried_input(const Graph& graph, size_t input) {
  return std::any_of(graph.carried.begin(), graph.carried.end(),
                     [&](const Carry& carry) { return carry.input == input; });
}

/// "the input x", "the arena".
std::string describe_storage(const Plan& plan, StorageId id) {
  const Storage& storage = plan.storages[id];
  const Graph& graph = plan.graph;
  switch (storage.kind) {
    case Storage::Kind::Input: {
      bool donated = std::count(graph.donated.begin(), graph.donated.end(),
                                graph.body.parameters[storage.number]) > 0;
      const char* kind = donated ? "donated input" : "input";
      if (is_carried_input(graph, storage.number))
        kind = donated ? "mutated input" : "carried state";
      return fmt::format("the {} {}", kind, storage_name(plan, id));
    }
    case Storage::Kind::Output:
      return "the output " + storage_name(plan, id);
    case Storage::Kind::Constant:
      return "a constant";
    case Storage::Kind::Arena:
      return "the arena";
    default:
      return "memory that is allocated once its size is known";
  }
}

std::string describe_reader(const Refusal& refusal) {
  if (refusal.reader.empty()) return "the caller needs";
  std::string text = refusal.reader + " reads";
  if (refusal.place.line > 0) return fmt::format("{} at line {}", text, refusal.place.line);
  if (!refusal.place.node.empty()) return fmt::format("{} at node '{}'", text, refusal.place.node);
  return text + " later";
}

/// The value that a chain of views and overwrites starts from.
ValueId first_in_chain(const Plan& plan, ValueId value) {
  constexpr int kLongestChain = 64;
  for (int i = 0; i < kLongestChain && plan.decisions[value].view_of.valid(); ++i) {
    value = plan.decisions[value].view_of;
  }
  return value;
}

std::string describe_sharing(const Plan& plan, const Refusal& refusal, const SizeSpeller& spell) {
  const Region& witness = plan.regions[refusal.witness];
  if (!witness.storage.valid()) return name_of(plan, refusal.witness) + " is in the way";
  auto [first, end] = byte_range(plan, refusal.witness);
  bool shares = refusal.other != refusal.witness && refusal.reuse == Refusal::Reuse::Overwrite &&
                plan.regions[refusal.other].storage == witness.storage;
  if (shares) {
    auto [other_first, other_end] = byte_range(plan, refusal.other);
    first = max(first, other_first);
    end = min(end, other_end);
  }
  ValueId base = first_in_chain(plan, refusal.witness);
  if (!plan.regions[base].storage.valid()) base = refusal.witness;
  Index origin = byte_range(plan, base).first;
  auto text = [&](const Index& size) { return spell ? spell(size) : to_string(size); };
  std::string bytes = fmt::format("bytes [{}, {}) of {}", text(first - origin), text(end - origin),
                                  name_of(plan, base));
  if (shares) {
    return fmt::format("{} shares {} with {}", name_of(plan, refusal.other), bytes,
                       name_of(plan, refusal.witness));
  }
  if (base == refusal.witness) return "that would change " + bytes;
  return fmt::format("that would change {}, the view {}", bytes, name_of(plan, refusal.witness));
}

std::string describe_wish(const Plan& plan, const Refusal& refusal, const Node* node) {
  const std::string& other = name_of(plan, refusal.other);
  switch (refusal.reuse) {
    case Refusal::Reuse::View:
      return "It is no view of " + other;
    case Refusal::Reuse::Overwrite:
      return fmt::format("{} may not overwrite {}", node != nullptr ? node->label : "It", other);
    default:
      if (!plan.decisions[refusal.other].added) return "It is copied into " + other;
      return "It is copied to " + describe_storage(plan, plan.regions[refusal.other].storage);
  }
}

std::string describe_home(const Plan& plan, ValueId value, const Node* node) {
  const Decision& decision = plan.decisions[value];
  StorageId id = plan.regions[value].storage;
  std::string home = describe_storage(plan, id);
  if (decision.borrows) {
    bool is_output = plan.storages[id].kind == Storage::Kind::Output;
    home += is_output ? " before that is written" : " after that is last read";
  }
  if (node == nullptr) {
    bool is_given =
        plan.graph.values[value].constant || plan.storages[id].kind == Storage::Kind::Input;
    return is_given ? home : "a loop's carried value, in " + home;
  }
  if (decision.view_of.valid()) {
    ValueId base = first_in_chain(plan, value);
    std::string text = "a view of " + name_of(plan, decision.view_of);
    if (plan.kernels[value].erased.size() > 1) {
      return fmt::format("a view of its parts, which lie side by side in {}", home);
    }
    if (base != decision.view_of) text += ", and so of " + name_of(plan, base);
    return fmt::format("{}, in {}", text, home);
  }
  if (decision.overwrites.valid()) {
    return fmt::format("written in place over {}, in {}", name_of(plan, decision.overwrites), home);
  }
  if (decision.overlaps.valid()) {
    return fmt::format("written over {} at an offset, in waves that read each row first, in {}",
                       name_of(plan, decision.overlaps), home);
  }
  if (decision.placed_in.valid() && !plan.decisions[decision.placed_in].added) {
    return fmt::format("written straight into {}, in {}", name_of(plan, decision.placed_in), home);
  }
  const auto& erased = plan.kernels[value].erased;
  if (auto count = std::count(erased.begin(), erased.end(), true); count > 0) {
    return fmt::format("built in place from {} of its {} parts, in {}", count, erased.size(), home);
  }
  if (!node->blocks().empty())
    return fmt::format("the slot for a result of {}, in {}", node->label, home);
  if (std::holds_alternative<UnknownCall>(node->op)) {
    return "the result of an unknown call, which may alias anything";
  }
  if (decision.added)
    return fmt::format("a copy of {}, in {}", name_of(plan, node->operands[0]), home);
  bool is_own = plan.storages[id].kind == Storage::Kind::Arena && !decision.placed_in.valid();
  return (is_own ? "written to fresh bytes of " : "written straight into ") + home;
}

}  // namespace

std::string storage_name(const Plan& plan, StorageId id) {
  const Storage& storage = plan.storages[id];
  switch (storage.kind) {
    case Storage::Kind::Input:
      return name_of(plan, plan.graph.body.parameters[storage.number]);
    case Storage::Kind::Output:
      return plan.graph.output_names[storage.number];
    case Storage::Kind::Constant:
      return fmt::format("constant {}", storage.number);
    case Storage::Kind::Arena:
      return fmt::format("arena {}", id.number);
    default:
      return fmt::format("heap {}", id.number);
  }
}

std::pair<Index, Index> byte_range(const Plan& plan, ValueId value) {
  const TensorType& type = plan.graph.type(value);
  const Region& region = plan.regions[value];
  Index first = region.offset;
  Index end = region.offset + size_of(type.dtype);
  for (size_t d = 0; d < type.rank(); ++d) {
    Index& side = provably_nonnegative(-region.strides[d]) ? first : end;
    side = side + (type.shape[d] - 1) * region.strides[d];
  }
  return {first, end};
}

std::string describe_cause(const Plan& plan, const Refusal& refusal, const SizeSpeller& spell) {
  switch (refusal.cause) {
    case Cause::NotOwned: {
      StorageId id = plan.regions[refusal.other].storage;
      bool is_input = plan.storages[id].kind == Storage::Kind::Input;
      return fmt::format("its bytes belong to {}{}", describe_storage(plan, id),
                         is_input ? ", which is not donated" : "");
    }
    case Cause::Live:
      return fmt::format("{}, which {}", describe_sharing(plan, refusal, spell),
                         describe_reader(refusal));
    case Cause::OwnRead:
      return fmt::format("{}, which {} itself reads at other elements than the one that it writes",
                         describe_sharing(plan, refusal, spell), refusal.reader);
    case Cause::Unknown:
      return fmt::format("{} is known to the call {}, whose body is not, so anything may alias it",
                         name_of(plan, refusal.witness), refusal.reader);
    case Cause::Repeats:
      return "several elements would have one address";
    case Cause::NoStrides:
      return "no strides describe that layout";
    case Cause::Slow:
      return fmt::format("the rows of {} would not be contiguous, which is slower than a copy",
                         name_of(plan, refusal.witness));
    case Cause::Peak:
      return "sharing would keep more bytes alive at the peak";
    case Cause::Settled:
      if (refusal.reuse == Refusal::Reuse::Place)
        return "it fills no temporary that could move there";
      return "neither fills a temporary that could move onto the other";
    default:
      return "sharing could not be proved safe for every size";
  }
}

std::string describe_value(const Plan& plan, ValueId value, const Node* node,
                           const SizeSpeller& spell) {
  std::string text = describe_home(plan, value, node);
  const auto mutates = [&](const Carry& carry) { return is_mutated(plan.graph, carry); };
  if (node != nullptr && node->place.line > 0 && std::ranges::any_of(plan.graph.carried, mutates)) {
    const std::string& file = node->place.file;
    text += fmt::format(", by {} at {}:{}", node->label, file.substr(file.rfind('/') + 1),
                        node->place.line);
  }
  const Refusal* previous = nullptr;
  for (const Refusal& refusal : plan.decisions[value].refusals) {
    bool continues =
        previous != nullptr && previous->reuse == refusal.reuse && previous->other == refusal.other;
    text += continues ? ", and " : fmt::format(". {}: ", describe_wish(plan, refusal, node));
    text += describe_cause(plan, refusal, spell);
    previous = &refusal;
  }
  return text + ".";
}

std::string describe_join(const KernelPlan& kernel) {
  const auto apart = [](const char* reason) { return fmt::format("for each call: {}", reason); };
  switch (kernel.join_refusal) {
    case JoinRefusal::NoWeights:
      return apart("it sums over no weights that the calls could share");
    case JoinRefusal::FewWeights:
      return apart("its weights are too small to pay for copying the rows together");
    case JoinRefusal::MixesRows:
      return apart("a row depends on other rows, on its own position or on the call's sizes");
    case JoinRefusal::LooksUp:
      return apart("it takes indices from data, and a bad one must fail only its own call");
    case JoinRefusal::NotPlain:
      return apart("it is not one expression that each element computes for itself");
    case JoinRefusal::InWaves:
      return apart("it writes over its operand, a wave at a time");
    case JoinRefusal::OtherOrder:
      return apart("a joined kernel would add in another order, and so give other bits");
    case JoinRefusal::None:
      break;
  }
  return kernel.join ? "joined: it runs once over the rows of all calls" : "";
}

}  // namespace insitu
