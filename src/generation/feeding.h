#pragma once

#include <map>
#include <optional>
#include <span>

#include "generation/settings.h"
#include "runtime/ragged_batch.h"

/// The tensors that go between a text and the files of an export.
namespace insitu::generation {

/// The same numbers in another type. It shares the bytes if the type is the tensor's own.
Tensor converted(const Tensor& tensor, DType dtype);

/// A tensor whose elements are `first`, `first + step` and so on.
Tensor counting(DType dtype, std::vector<int64_t> shape, int64_t first, int64_t step);

bool is_token_role(std::string_view role);

/// The input that has this role when `tokens` are read at `position`, if generation knows the role.
std::optional<Tensor> input_for(std::string_view role, const Program::Port& port,
                                std::span<const Token> tokens, int64_t position);

/// Each output of a call, under every name by which a later file may take it.
std::map<std::string, Tensor> as_inputs(const BatchedCall& call);

std::vector<Argument> as_arguments(const std::map<std::string, Tensor>& tensors);

}  // namespace insitu::generation
