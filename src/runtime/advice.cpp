#include "runtime/advice.h"

#include <algorithm>

namespace insitu {
namespace {

using NamedSizes = std::map<std::string, int64_t>;

/// The sizes of `general` that are constants in `variant`.
NamedSizes sizes_fixed_in(const Program& variant, const Program& general) {
  NamedSizes fixed;
  for (size_t i = 0; i < general.signature.inputs.size(); ++i) {
    const std::vector<Program::Dimension>& open = general.signature.inputs[i].shape;
    const std::vector<Program::Dimension>& own = variant.signature.inputs[i].shape;
    for (size_t axis = 0; axis < std::min(open.size(), own.size()); ++axis) {
      if (open[axis].size >= 0 && own[axis].size < 0) fixed[open[axis].text] = own[axis].extent;
    }
  }
  return fixed;
}

/// As a session would fix them: the assumption's sizes that are 0 or 1, or else all of them. There
/// are none if data has a part in it. Before format 3 any size of the inputs may be the cause.
NamedSizes sizes_to_fix(const BrokenAssumption& broken, const Program& variant) {
  NamedSizes sizes;
  for (const Program::Size& size : variant.sizes) {
    if (broken.tested.empty() ? size.from_input : std::ranges::count(broken.tested, size.name) > 0)
      sizes[size.name] = broken.sizes.at(size.name);
  }
  const auto is_ordinary = [](const auto& size) { return size.second > 1; };
  if (!std::ranges::all_of(sizes, is_ordinary)) std::erase_if(sizes, is_ordinary);
  for (const Program::Size& size : variant.sizes) {
    if (!size.from_input && sizes.contains(size.name)) return {};
  }
  return sizes;
}

/// "variants=[{'n': 1, 'm': 2}] (--variant n=1,m=2)".
std::string spell_variant(const NamedSizes& sizes) {
  std::string entries;
  std::string pairs;
  for (const auto& [name, extent] : sizes) {
    entries += fmt::format("{}'{}': {}", entries.empty() ? "" : ", ", name, extent);
    pairs += fmt::format("{}{}={}", pairs.empty() ? "" : ",", name, extent);
  }
  return fmt::format("variants=[{{{}}}] (--variant {})", entries, pairs);
}

}  // namespace

void refuse_for_want_of_variant(const BrokenAssumption& broken, const Program& variant,
                                const Program& general) {
  std::string remedy = "make this call from Python before you save the model";
  if (NamedSizes sizes = sizes_to_fix(broken, variant); !sizes.empty()) {
    // Sizes that differ and are not 1 may simply be a fault of the call.
    const bool may_be_wrong = sizes.begin()->second > 1;
    sizes.merge(sizes_fixed_in(variant, general));
    remedy = fmt::format("{}compile with {}, or {}", may_be_wrong ? "if its sizes are right, " : "",
                         spell_variant(sizes), remedy);
  }
  fail_at(broken.place(), ErrorCode::NeedsVariant,
          "{}\n  this call needs another variant, but an artifact holds no source; {}",
          broken.message(), remedy);
}

void refuse_for_want_of_variant(const SizeConflict& conflict) {
  fail(
      "{}\n  if the model is ONNX and lets these differ, make this call from Python before you "
      "save it",
      conflict.message());
}

void refuse_to_start_again(const BrokenAssumption& broken) {
  fail_at(broken.place(), ErrorCode::NeedsVariant,
          "{}\n  this call needs another variant, but it may have overwritten a donated input; "
          "compile without donating it",
          broken.message());
}

}  // namespace insitu
