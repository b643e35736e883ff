#include "onnx/rewrite.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <set>

#include "onnx/model.h"
#include "onnx/wire.h"
#include "runtime/program.h"

// The field numbers in this file are those of onnx.proto.
namespace insitu::onnx {
namespace {

enum class MessageKind : uint8_t { Model, Function, Graph, Node, Attribute, Tensor, Other };

/// The kind of a field, as far as it may lead to a tensor.
MessageKind kind_of_field(MessageKind parent, uint64_t field) {
  using enum MessageKind;
  if (parent == Model) return field == 7 ? Graph : field == 25 ? Function : Other;
  if (parent == Function) return field == 7 ? Node : Other;
  if (parent == Graph) return field == 1 ? Node : field == 5 ? Tensor : Other;
  if (parent == Node) return field == 5 ? Attribute : Other;
  return field == 5 ? Tensor : field == 6 ? Graph : Other;
}

constexpr uint32_t kRawData = 9;
constexpr uint32_t kExternalData = 13;
constexpr uint32_t kDataLocation = 14;

bool holds_elements(uint64_t field) { return field >= 4 && field <= 11 && field != 8; }

/// Walks messages by their offsets, so that it reads only the fields that it keeps.
class TensorRewriter {
 public:
  struct Field {
    uint64_t number = 0;
    int64_t start = 0;
    int64_t payload = 0;  ///< Equal to `end` unless the field has a length.
    int64_t end = 0;
  };
  using Rewrite = std::function<std::string(TensorRewriter&, const Field& tensor)>;

  /// A message of under `least_bytes` is copied as it is.
  static std::string run(int64_t size, const ReadAt& read, int64_t least_bytes,
                         const Rewrite& rewrite) {
    TensorRewriter rewriter(read, least_bytes, rewrite);
    return decoding([&] { return rewriter.copy_message(MessageKind::Model, {.end = size}, 0); });
  }

  /// The fields of a message whose numbers `keeps` accepts.
  std::string copy_fields(const Field& message, const std::function<bool(uint64_t)>& keeps) {
    std::string copy;
    for_each_field(message, [&](const Field& field) {
      if (keeps(field.number)) copy += view(field.start, field.end);
    });
    return copy;
  }

 private:
  TensorRewriter(const ReadAt& read, int64_t least_bytes, const Rewrite& rewrite)
      : read_(read), least_bytes_(least_bytes), rewrite_(rewrite) {}

  std::string_view view(int64_t start, int64_t end) {
    if (start < window_start_ || end > window_start_ + std::ssize(window_.view)) {
      window_ = read_(start, end - start);
      window_start_ = start;
    }
    return window_.view.substr(start - window_start_, end - start);
  }

  Field field_at(int64_t start, int64_t limit) {
    const std::string_view head =
        view(start, std::min<int64_t>(limit, start + 2 * protozero::max_varint_length));
    const char* next = head.data();
    const auto varint = [&] { return protozero::decode_varint(&next, head.data() + head.size()); };
    const uint64_t key = varint();
    const uint64_t wire = key % 8;
    if (key < 8 || (wire > 2 && wire != 5)) throw protozero::unknown_pbf_wire_type_exception();
    if (wire == 0) varint();
    const uint64_t length = wire == 2 ? varint() : wire == 1 ? 8 : wire == 5 ? 4 : 0;
    const int64_t payload = start + (next - head.data());
    if (length > static_cast<uint64_t>(limit - payload)) throw protozero::end_of_buffer_exception();
    const int64_t end = payload + static_cast<int64_t>(length);
    return {key / 8, start, wire == 2 ? payload : end, end};
  }

  void for_each_field(const Field& message, const std::function<void(const Field&)>& visitor) {
    for (Field field{.end = message.payload}; field.end < message.end;)
      visitor(field = field_at(field.end, message.end));
  }

  std::string copy_message(MessageKind kind, const Field& message, int depth) {
    if (kind == MessageKind::Tensor) return rewrite_(*this, message);
    std::string copy;
    for_each_field(message, [&](const Field& field) {
      const MessageKind inner = kind_of_field(kind, field.number);
      // A subgraph is three messages deeper. The reader refuses what is past this depth.
      if (inner == MessageKind::Other || field.end - field.payload < least_bytes_ ||
          depth > 4 * kMaxNesting) {
        copy += view(field.start, field.end);
      } else {
        protozero::pbf_writer(copy).add_message(field.number,
                                                copy_message(inner, field, depth + 1));
      }
    });
    return copy;
  }

  const ReadAt& read_;
  int64_t least_bytes_;
  const Rewrite& rewrite_;
  Bytes window_;
  int64_t window_start_ = 0;
};

std::string rewrite_tensors(std::string_view model, const TensorRewriter::Rewrite& rewrite) {
  const auto read = [&](int64_t offset, int64_t /*count*/) { return Bytes{model.substr(offset)}; };
  return TensorRewriter::run(std::ssize(model), read, 1, rewrite);
}

Message message_of(std::string_view model, const TensorRewriter::Field& field) {
  return Message({model.data() + field.payload, static_cast<size_t>(field.end - field.payload)});
}

void require_same_type(Message stored, const std::string& name, const Tensor& given) {
  std::vector<int64_t> shape;
  int64_t element_type = 0;
  while (stored.next()) {
    if (stored.field() == 1) {
      stored.append_to(shape);
    } else if (stored.field() == 2) {
      element_type = stored.integer();
    } else {
      stored.skip();
    }
  }
  if (dtype_of(element_type) == given.dtype && shape == given.shape) return;
  const std::string dims = type_text(given.dtype, shape).substr(to_string(given.dtype).size());
  fail(ErrorCode::InvalidArgument, "the initializer '{}' is {}{}, but is given as {}", name,
       element_type_name(element_type), dims, type_text(given.dtype, given.shape));
}

}  // namespace

std::string without_weights(int64_t size, const ReadAt& read) {
  constexpr int64_t kLeastDroppedBytes = 1024;
  return TensorRewriter::run(size, read, kLeastDroppedBytes,
                             [](auto& rewriter, const auto& tensor) {
                               return rewriter.copy_fields(tensor, std::not_fn(holds_elements));
                             });
}

std::string with_weights(std::string_view model,
                         const std::map<std::string, Replacement>& weights) {
  std::set<std::string> replaced;
  std::string result = rewrite_tensors(model, [&](auto& rewriter, const auto& tensor) {
    Message fields = message_of(model, tensor);
    const auto found = fields.seek(8) ? weights.find(fields.text()) : weights.end();
    std::string copy = rewriter.copy_fields(tensor, [&](uint64_t field) {
      return found == weights.end() ||
             (!holds_elements(field) && field != kExternalData && field != kDataLocation);
    });
    if (found == weights.end()) return copy;
    const Tensor& elements = found->second.elements;
    ensure(elements.is_dense(), "a replacement is row-major");
    require_same_type(message_of(model, tensor), found->first, elements);
    protozero::pbf_writer(copy).add_bytes(kRawData, reinterpret_cast<const char*>(elements.data),
                                          elements.byte_count());
    replaced.insert(found->first);
    return copy;
  });
  for (const auto& [name, replacement] : weights) {
    if (replacement.is_required && !replaced.contains(name))
      fail(ErrorCode::InvalidArgument, "the model has no initializer named '{}'", name);
  }
  return result;
}

std::string with_locations(std::string_view model,
                           const std::map<std::string, std::string>& locations) {
  return rewrite_tensors(model, [&](auto& rewriter, const auto& tensor) {
    std::string copy =
        rewriter.copy_fields(tensor, [](uint64_t field) { return field != kExternalData; });
    protozero::pbf_writer writer(copy);
    for (Message fields = message_of(model, tensor); fields.seek(kExternalData);) {
      auto [key, value] = fields.entry();
      if (key == "location" && locations.contains(value)) value = locations.at(value);
      protozero::pbf_writer entry(writer, kExternalData);
      entry.add_string(1, key);
      entry.add_string(2, value);
    }
    return copy;
  });
}

}  // namespace insitu::onnx
