#include "generation/feeding.h"

#include "runtime/elements.h"

namespace insitu::generation {
namespace {

template <typename Element>
Tensor tabulated(DType dtype, std::vector<int64_t> shape, const Element& element) {
  Tensor tensor = Tensor::allocate(dtype, std::move(shape));
  const int64_t count = tensor.element_count();
  with_word_of(dtype, [&](auto word) {
    auto* words = reinterpret_cast<decltype(word)*>(tensor.data);
    for (int64_t i = 0; i < count; ++i) {
      const auto value = element(i);
      words[i] = is_float(dtype) ? encode_float(value, dtype) : static_cast<int64_t>(value);
    }
  });
  return tensor;
}

}  // namespace

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return tensor;
  const Tensor dense = tensor.is_dense() ? tensor : tensor.clone();
  return tabulated(dtype, dense.shape, [&](int64_t i) { return real_at(dense, i); });
}

Tensor counting(DType dtype, std::vector<int64_t> shape, int64_t first, int64_t step) {
  return tabulated(dtype, std::move(shape), [&](int64_t i) { return first + i * step; });
}

bool is_token_role(std::string_view role) {
  return role == "input_ids" || role == "decoder_input_ids";
}

std::optional<Tensor> input_for(std::string_view role, const Program::Port& port,
                                std::span<const Token> tokens, int64_t position) {
  const DType dtype = port.dtype;
  const int64_t count = std::ssize(tokens);
  if (is_token_role(role))
    return tabulated(dtype, {1, count}, [&](int64_t i) { return tokens[i]; });
  if (role == "attention_mask" || role == "decoder_attention_mask")
    return counting(dtype, {1, position + count}, 1, 0);
  // Qwen 3.5 takes a time, a row and a column for each token, which in a text are all its position.
  if (role == "position_ids" && port.shape.size() == 3 && port.shape[0].extent > 0) {
    return tabulated(dtype, {port.shape[0].extent, 1, count},
                     [&](int64_t i) { return position + i % count; });
  }
  if (role == "position_ids") return counting(dtype, {1, count}, position, 1);
  if (role == "cache_position") return counting(dtype, {count}, position, 1);
  if (role == "token_type_ids") return counting(dtype, {1, count}, 0, 0);
  return {};
}

std::map<std::string, Tensor> as_inputs(const BatchedCall& call) {
  constexpr std::string_view kPresent = "present";
  std::map<std::string, Tensor> named;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const std::string& name = call.variant->program().signature.outputs[i].name;
    if (name.starts_with(kPresent)) {
      const std::string rest = name.substr(kPresent.size());
      named["past" + rest] = named["past_key_values" + rest] = call.outputs[i];
    } else if (name.ends_with("hidden_state") || name.ends_with("hidden_states")) {
      named["encoder_hidden_states"] = call.outputs[i];
    }
  }
  return named;
}

std::vector<Argument> as_arguments(const std::map<std::string, Tensor>& tensors) {
  std::vector<Argument> arguments;
  arguments.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) arguments.push_back(Argument::of(name, tensor));
  return arguments;
}

}  // namespace insitu::generation
