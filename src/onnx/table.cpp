#include "onnx/table.h"

#include "onnx/narrow.h"

namespace insitu::onnx {
namespace {

void admit_narrow_types(OperatorTable& table) {
  for (const char* name : {"Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split",
                           "Squeeze", "Tile", "Transpose", "Unsqueeze"}) {
    table.at(name).narrow = Operator::Narrow::Moves;
  }
  for (const char* name : {"Cast", "CastLike", "DequantizeLinear", "QuantizeLinear", "Shape",
                           "Size", "com.microsoft.DequantizeLinear",
                           "com.microsoft.GatherBlockQuantized", "com.microsoft.QuantizeLinear"}) {
    table.at(name).narrow = Operator::Narrow::Reads;
  }
}

}  // namespace

Items Operator::import(Call& call) const {
  for (size_t i = 0; i < call.input_count() && narrow != Narrow::Reads; ++i) {
    const NarrowType* type = call.narrow_type(i);
    if (type == nullptr || (narrow == Narrow::Moves && i == 0)) continue;
    call.fail(ErrorCode::Unsupported,
              "the type {} is not supported for input {}; cast it to a wider type first",
              element_type_name(type->element_type), i);
  }
  Items outputs = import_one != nullptr ? Items{import_one(call)} : import_many(call);
  if (const NarrowType* moved = narrow == Narrow::Moves ? call.narrow_type(0) : nullptr) {
    for (const Item& output : outputs) call.as_narrow(call.as_tensor(output), moved);
  }
  return outputs;
}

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
    add_cast_operators(built);
    add_convolution_operators(built);
    add_creation_operators(built);
    add_elementwise_operators(built);
    add_group_query_attention(built);
    add_image_operators(built);
    add_indexing_operators(built);
    add_linear_algebra_operators(built);
    add_linear_attention_operators(built);
    add_loop_operators(built);
    add_loss_operators(built);
    add_microsoft_attention_operators(built);
    add_microsoft_fused_operators(built);
    add_microsoft_mixture_operators(built);
    add_microsoft_quantized_operators(built);
    add_movement_operators(built);
    add_normalization_operators(built);
    add_quantization_operators(built);
    add_random_operators(built);
    add_recurrent_operators(built);
    add_reduction_operators(built);
    add_sequence_operators(built);
    add_signal_operators(built);
    add_text_operators(built);
    admit_narrow_types(built);
    return built;
  }();
  return table;
}

std::string qualified_name(const NodeProto& node) {
  return node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
}

}  // namespace insitu::onnx
