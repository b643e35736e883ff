#include "onnx/table.h"

namespace insitu::onnx {

Operator& OperatorTable::add(const char* name, ValueId (*import)(Call&)) {
  return operators_[name] = {.import_one = import};
}

Operator& OperatorTable::add(const char* name, Items (*import)(Call&)) {
  return operators_[name] = {.import_many = import};
}

const OperatorTable& operator_table() {
  static const OperatorTable table = [] {
    OperatorTable built;
    add_attention_operators(built);
    add_branch_operators(built);
    add_convolution_operators(built);
    add_creation_operators(built);
    add_elementwise_operators(built);
    add_image_operators(built);
    add_indexing_operators(built);
    add_linear_algebra_operators(built);
    add_loop_operators(built);
    add_loss_operators(built);
    add_microsoft_operators(built);
    add_movement_operators(built);
    add_normalization_operators(built);
    add_quantization_operators(built);
    add_random_operators(built);
    add_recurrent_operators(built);
    add_reduction_operators(built);
    add_sequence_operators(built);
    add_signal_operators(built);
    add_text_operators(built);
    return built;
  }();
  return table;
}

std::string qualified_name(const NodeProto& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

}  // namespace insitu::onnx
