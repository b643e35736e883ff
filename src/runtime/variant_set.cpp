#include "runtime/variant_set.h"

#include <algorithm>
#include <cstring>

namespace insitu {
namespace {

int64_t count_fixed(const VariantSet::Variant& variant) {
  int64_t count = 0;
  for (const Program::Port& input : variant->program().signature.inputs) {
    count += input.known ? 1 : 0;
    count += std::ranges::count(input.shape, -1, &Program::Dimension::size);
  }
  return count;
}

auto takes(std::span<const Argument> arguments) {
  return [arguments](const Program& program) {
    const std::vector<Program::Port>& inputs = program.signature.inputs;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool in_place = i < inputs.size() && inputs[i].name == arguments[i].name;
      const size_t input = in_place ? i : find_port(inputs, arguments[i].name, "input");
      if (!fits_input(inputs[input], arguments[i])) return false;
    }
    return true;
  };
}

}  // namespace

VariantSet::VariantSet(std::vector<Variant> variants)
    : variants_(std::move(variants)), preferred_(variants_) {
  std::ranges::stable_sort(preferred_, std::greater(), count_fixed);
}

VariantSet VariantSet::load(std::vector<Program> programs, int64_t threads) {
  std::vector<Variant> variants;
  variants.reserve(programs.size());
  for (Program& program : programs)
    variants.push_back(std::make_shared<Executable>(std::move(program), threads));
  return VariantSet(std::move(variants));
}

std::vector<const Program*> VariantSet::programs() const {
  std::vector<const Program*> programs;
  programs.reserve(variants_.size());
  for (const Variant& variant : variants_) programs.push_back(&variant->program());
  return programs;
}

VariantSet::Variant VariantSet::dispatch(std::span<const Argument> arguments, CallOptions& options,
                                         const Attempt& attempt) const {
  return dispatch(options, takes(arguments), attempt);
}

VariantSet::Variant VariantSet::serve(std::span<const Argument> arguments, CallOptions& options,
                                      const Attempt& attempt) const {
  return serve(options, takes(arguments), attempt);
}

void VariantSet::refuse(const Miss& miss) const {
  try {
    std::rethrow_exception(miss.cause);
  } catch (const BrokenAssumption& broken) {
    refuse_for_want_of_variant(broken, miss.variant->program(), variants_[0]->program());
  } catch (const SizeConflict& conflict) {
    refuse_for_want_of_variant(conflict);
  }
}

bool fits_input(const Program::Port& input, const Argument& argument) {
  const auto fits = [](int64_t extent, const Program::Dimension& dimension) {
    return extent >= 0 && (dimension.extent < 0 || dimension.extent == extent);
  };
  if (argument.dtype != input.dtype || !std::ranges::equal(argument.shape, input.shape, fits))
    return false;
  if (!input.known || input.known_bytes.empty()) return true;
  const Tensor copy = argument.is_native() ? Tensor() : argument.to_tensor();
  return std::memcmp(copy.owner ? copy.data : argument.data, input.known_bytes.data(),
                     input.known_bytes.size()) == 0;
}

}  // namespace insitu
