// Reads the tensors in TVM's JSON form of a module's metadata.

#include <cstring>
#include <nlohmann/json.hpp>

#include "relax/constants.h"
#include "relax/literals.h"
#include "support/arithmetic.h"

namespace insitu::relax {
namespace {

using Json = nlohmann::json;

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t pending = 0;
  int bits = 0;
  for (const char c : text) {
    const size_t digit = kDigits.find(c);
    if (digit == std::string_view::npos) continue;
    pending = (pending << 6) | static_cast<uint32_t>(digit);
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(pending >> bits);
  }
  return bytes;
}

template <typename T>
T take_field(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) fail("a tensor in the metadata is cut short");
  T field;
  std::memcpy(&field, bytes.data(), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return field;
}

/// From DLPack's type code.
DType stored_dtype(uint8_t code, uint8_t bits) {
  if (code == 6 || bits == 1) return DType::Bool;
  constexpr std::array<std::string_view, 5> kFamilies = {"int", "uint", "float", "handle",
                                                         "bfloat"};
  return require_dtype(fmt::format("{}{}", code < kFamilies.size() ? kFamilies[code] : "?", bits));
}

/// Magic, padding, device, rank, dtype, shape, byte count, bytes.
Tensor stored_tensor(const std::string& base64) {
  const std::string stored = from_base64(base64);
  std::string_view bytes = stored;
  if (take_field<uint64_t>(bytes) != 0xDD5E40F096B4A13F)
    fail("the metadata holds a damaged tensor");
  take_field<std::array<uint64_t, 2>>(bytes);
  const auto rank = take_field<uint32_t>(bytes);
  const auto type = take_field<std::array<uint8_t, 4>>(bytes);
  const DType dtype = stored_dtype(type[0], type[1]);
  std::vector<int64_t> shape;
  int64_t byte_count = size_of(dtype);
  for (uint32_t d = 0; d < rank; ++d) {
    shape.push_back(take_field<int64_t>(bytes));
    if (shape.back() < 0) fail("the metadata holds a damaged tensor");
    byte_count = checked_multiply(byte_count, shape.back());
  }
  if (take_field<int64_t>(bytes) != byte_count || std::ssize(bytes) < byte_count) {
    fail("a tensor in the metadata has the wrong length");
  }
  const Tensor tensor = Tensor::allocate(dtype, shape);
  if (byte_count > 0) std::memcpy(tensor.data, bytes.data(), static_cast<size_t>(byte_count));
  return tensor;
}

size_t node_number(const Json& reference) {
  return reference.is_string() ? Json::parse(reference.get<std::string>()).get<size_t>()
                               : reference.get<size_t>();
}

/// Up to TVM 0.21, tensors stand in a list beside the nodes.
std::vector<Tensor> from_listed_tensors(const Json& graph, const std::string& key) {
  const Json& nodes = graph.at("nodes");
  const Json& root = nodes.at(node_number(graph.at("root")));
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < root.at("keys").size(); ++i) {
    if (root.at("keys").at(i) != key) continue;
    for (const Json& item : nodes.at(node_number(root.at("data").at(i))).at("data")) {
      const size_t number = node_number(nodes.at(node_number(item)).at("attrs").at("data"));
      tensors.push_back(stored_tensor(graph.at("b64ndarrays").at(number).get<std::string>()));
    }
  }
  return tensors;
}

/// Later, each tensor is a node, and a map is a list of keys and values in turn.
std::vector<Tensor> from_tensor_nodes(const Json& graph, const std::string& key) {
  const auto data = [&](const Json& reference) -> const Json& {
    return graph.at("nodes").at(node_number(reference)).at("data");
  };
  const Json& entries = data(graph.at("root_index"));
  std::vector<Tensor> tensors;
  for (size_t i = 0; i + 1 < entries.size(); i += 2) {
    if (data(entries.at(i)) != key) continue;
    for (const Json& item : data(entries.at(i + 1))) {
      const Json& fields = data(item);
      const Json& tensor = data(fields.at(fields.contains("data") ? "data" : "value"));
      tensors.push_back(stored_tensor(tensor.get<std::string>()));
    }
  }
  return tensors;
}

}  // namespace

void fail_for_omitted_constant(const Place& place) {
  fail_at(place,
          "the text leaves out this constant's values; pass insitu the IRModule itself, "
          "or print it with insitu.tvm.script(mod)");
}

std::vector<Tensor> metadata_table(const Module& module, const std::string& key) {
  const Statement* table = module.global("metadata");
  const Expr* text = table != nullptr ? table->value.argument(0, "json_str") : nullptr;
  if (text == nullptr || text->kind != Expr::Kind::String) fail_for_omitted_constant({});
  try {
    const Json graph = Json::parse(text->text);
    return graph.contains("root_index") ? from_tensor_nodes(graph, key)
                                        : from_listed_tensors(graph, key);
  } catch (const Json::exception& error) {
    fail_at(place_in(module, table->at), "the metadata cannot be read: {}", error.what());
  }
}

}  // namespace insitu::relax
