#pragma once

#include "onnx/call.h"

namespace insitu::onnx {

struct Operator {
  ValueId (*import_one)(Call&) = nullptr;
  Items (*import_many)(Call&) = nullptr;
  /// Before this opset the operator meant something else, and is refused.
  int64_t oldest_opset = 1;
  /// For docs/operators.md.
  const char* limits = "";

  /// What it does with an input of a narrow type. One that moves it takes it as input 0.
  enum class Narrow : uint8_t { Refuses, Moves, Reads } narrow = Narrow::Refuses;

  Items import(Call& call) const;
};

/// Operators by name, which outside the default domain is "domain.Name".
class OperatorTable {
 public:
  Operator& add(const char* name, ValueId (*import)(Call&));
  Operator& add(const char* name, Items (*import)(Call&));

  Operator& at(const char* name) { return operators_.at(name); }
  const std::map<std::string, Operator>& all() const { return operators_; }

 private:
  std::map<std::string, Operator> operators_;
};

const OperatorTable& operator_table();
std::string qualified_name(const NodeProto& node);

// A family a file, in operators/.
void add_attention_operators(OperatorTable& table);
void add_branch_operators(OperatorTable& table);
void add_cast_operators(OperatorTable& table);
void add_convolution_operators(OperatorTable& table);
void add_creation_operators(OperatorTable& table);
void add_elementwise_operators(OperatorTable& table);
void add_group_query_attention(OperatorTable& table);
void add_image_operators(OperatorTable& table);
void add_indexing_operators(OperatorTable& table);
void add_linear_algebra_operators(OperatorTable& table);
void add_linear_attention_operators(OperatorTable& table);
void add_loop_operators(OperatorTable& table);
void add_loss_operators(OperatorTable& table);
void add_microsoft_attention_operators(OperatorTable& table);
void add_microsoft_fused_operators(OperatorTable& table);
void add_microsoft_mixture_operators(OperatorTable& table);
void add_microsoft_quantized_operators(OperatorTable& table);
void add_movement_operators(OperatorTable& table);
void add_normalization_operators(OperatorTable& table);
void add_quantization_operators(OperatorTable& table);
void add_random_operators(OperatorTable& table);
void add_recurrent_operators(OperatorTable& table);
void add_reduction_operators(OperatorTable& table);
void add_sequence_operators(OperatorTable& table);
void add_signal_operators(OperatorTable& table);
void add_text_operators(OperatorTable& table);

}  // namespace insitu::onnx
