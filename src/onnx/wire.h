#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <vector>

#include "support/error.h"

namespace insitu::onnx {

/// Walks one protobuf message. Unlike protozero's own reader, it checks each field's wire type,
/// and takes a repeated field whether it is packed or not.
class Message {
 public:
  explicit Message(protozero::data_view bytes) : reader_(bytes) {}

  bool next() { return reader_.next(); }
  /// Moves on to the next field of this number, if there is one.
  bool seek(uint32_t number) { return reader_.next(number); }
  uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  protozero::data_view bytes() { return expect(Wire::length_delimited).get_view(); }
  Message message() { return Message(bytes()); }
  std::string text() { return bytes().to_string(); }
  int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real() { return expect(Wire::fixed32).get_float(); }

  /// A StringStringEntryProto.
  std::pair<std::string, std::string> entry() {
    std::pair<std::string, std::string> pair;
    for (Message inner = message(); inner.next();) {
      if (inner.field() == 1) {
        pair.first = inner.text();
      } else if (inner.field() == 2) {
        pair.second = inner.text();
      } else {
        inner.skip();
      }
    }
    return pair;
  }

  void append_to(std::vector<int64_t>& list) {
    if (!is_packed()) return list.push_back(integer());
    for (const int64_t item : reader_.get_packed_int64()) list.push_back(item);
  }
  void append_to(std::vector<float>& list) {
    if (!is_packed()) return list.push_back(real());
    append_fixed(list);
  }
  void append_to(std::vector<double>& list) {
    if (!is_packed()) return list.push_back(expect(Wire::fixed64).get_double());
    append_fixed(list);
  }

 private:
  using Wire = protozero::pbf_wire_type;
  static_assert(std::endian::native == std::endian::little);

  bool is_packed() const { return reader_.wire_type() == Wire::length_delimited; }

  protozero::pbf_reader& expect(Wire wire) {
    if (reader_.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  template <typename T>
  void append_fixed(std::vector<T>& list) {
    const protozero::data_view packed = bytes();
    if (packed.size() % sizeof(T) != 0) throw protozero::invalid_length_exception();
    if (packed.empty()) return;
    const size_t first = list.size();
    list.resize(first + packed.size() / sizeof(T));
    std::memcpy(&list[first], packed.data(), packed.size());
  }

  protozero::pbf_reader reader_;
};

/// Runs `work`, and turns what protozero throws into an Error.
template <typename Work>
auto decoding(const Work& work) {
  try {
    return work();
  } catch (const protozero::end_of_buffer_exception&) {
    fail(ErrorCode::InvalidFile, "the file is cut short, or is not an ONNX model");
  } catch (const protozero::exception&) {
    fail(ErrorCode::InvalidFile, "the file is damaged, or is not an ONNX model");
  }
}

}  // namespace insitu::onnx
