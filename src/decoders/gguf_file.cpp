#include "decoders/gguf_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "support/arithmetic.h"
#include "support/error.h"

namespace insitu::decoders {
namespace {

constexpr int64_t kWindowBytes = 1 << 20;
/// These bound the memory that a header can ask for. The largest vocabularies have a million
/// values.
constexpr int64_t kMostGgufHeaderBytes = 256 << 20;
constexpr uint64_t kMostValues = 1 << 23;
constexpr uint64_t kMostTensors = 1 << 16;
constexpr int kDeepestArray = 4;
constexpr uint32_t kMostGgufRank = 4;
constexpr int64_t kUsualAlignment = 32;

enum class ValueType : uint8_t { U8, I8, U16, I16, U32, I32, F32, Bool, Text, List, U64, I64, F64 };

/// The name of each type of tensor, by its number, for refusing those that have no Encoding.
constexpr std::array kGgufTypeNames = std::to_array<std::string_view>(
    {"F32",     "F16",    "Q4_0",    "Q4_1",  "",       "",      "Q5_0",  "Q5_1",
     "Q8_0",    "Q8_1",   "Q2_K",    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K",  "Q8_K",
     "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS",
     "I8",      "I16",    "I32",     "I64",   "F64",    "IQ1_M", "BF16",  "",
     "",        "",       "TQ1_0",   "TQ2_0", "",       "",      "",      "MXFP4"});

class HeaderReader {
 public:
  explicit HeaderReader(const File& file) : file_(file) {
    if (file.size < 4 || take(4) != "GGUF") refuse("this is no GGUF file");
    const auto version = number<uint32_t>();
    if (version != 2 && version != 3) {
      fail_at({.file = file.name}, ErrorCode::Unsupported,
              "only little-endian GGUF files of version 2 or 3 are supported, and this one says "
              "version {}; convert the model again",
              version);
    }
    tensor_count_ = number<uint64_t>();
  }

  Json metadata() {
    Json values = Json::object();
    for (uint64_t left = count_of_values(); left > 0; --left) {
      const std::string key = text();
      subject_ = fmt::format("the key '{:.200}'", key);
      if (!values.emplace(key, value(number<uint32_t>(), 0)).second)
        refuse(subject_ + " is stored twice");
      subject_ = "the key after " + subject_;
    }
    return values;
  }

  /// These follow the metadata.
  std::vector<StoredTensor> tensors(int64_t alignment) {
    if (tensor_count_ > kMostTensors)
      refuse(fmt::format("it lists {} tensors, over the limit of {}", tensor_count_, kMostTensors));
    subject_ = "the first tensor";
    std::vector<StoredTensor> found;
    while (found.size() < tensor_count_) found.push_back(tensor(alignment));
    for (StoredTensor& each : found) each.offset += round_up(position_, alignment);
    return found;
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    fail_at({.file = file_.name}, ErrorCode::InvalidFile, "{}", problem);
  }

  /// The view lasts until the next call.
  std::string_view take(uint64_t wanted) {
    if (wanted > static_cast<uint64_t>(file_.size - position_))
      refuse(fmt::format("the GGUF file ends within {}; it is cut short or damaged", subject_));
    const auto count = static_cast<int64_t>(wanted);
    if (position_ + count > kMostGgufHeaderBytes)
      refuse(fmt::format("its header is over the limit of {} bytes", kMostGgufHeaderBytes));
    if (wanted > window_.view.size())
      window_ = file_.read(position_, std::clamp(kWindowBytes, count, file_.size - position_));
    const std::string_view bytes = window_.view.substr(0, wanted);
    window_.view.remove_prefix(wanted);
    position_ += count;
    return bytes;
  }

  template <typename Number>
  Number number() {
    Number result;
    std::memcpy(&result, take(sizeof result).data(), sizeof result);
    return result;
  }

  std::string text() { return std::string(take(number<uint64_t>())); }

  uint64_t count_of_values() {
    const auto count = number<uint64_t>();
    if (count > kMostValues - values_)
      refuse(fmt::format("{} passes the limit of {} values in a header", subject_, kMostValues));
    values_ += count;
    return count;
  }

  Json list(int depth) {
    if (depth == kDeepestArray) refuse(subject_ + " has arrays that are nested too deeply");
    const auto type = number<uint32_t>();
    Json items = Json::array();
    for (uint64_t left = count_of_values(); left > 0; --left)
      items.push_back(value(type, depth + 1));
    return items;
  }

  Json value(uint32_t type, int depth) {
    if (type > static_cast<uint32_t>(ValueType::F64))
      refuse(fmt::format("{} has a value of the unknown type {}", subject_, type));
    switch (static_cast<ValueType>(type)) {
      case ValueType::U8:
        return number<uint8_t>();
      case ValueType::I8:
        return number<int8_t>();
      case ValueType::U16:
        return number<uint16_t>();
      case ValueType::I16:
        return number<int16_t>();
      case ValueType::U32:
        return number<uint32_t>();
      case ValueType::I32:
        return number<int32_t>();
      case ValueType::U64:
        return number<uint64_t>();
      case ValueType::I64:
        return number<int64_t>();
      case ValueType::F32:
        return number<float>();
      case ValueType::F64:
        return number<double>();
      case ValueType::Bool:
        return number<uint8_t>() != 0;
      case ValueType::Text:
        return text();
      default:
        return list(depth);
    }
  }

  StoredTensor tensor(int64_t alignment) {
    StoredTensor found{text(), file_};
    subject_ = fmt::format("the tensor '{:.200}'", found.name);
    const auto rank = number<uint32_t>();
    if (rank > kMostGgufRank) found.fail(fmt::format("has {} dimensions", rank));
    for (uint32_t d = 0; d < rank; ++d) found.shape.insert(found.shape.begin(), number<int64_t>());
    const auto type = number<uint32_t>();
    const bool is_named = type < kGgufTypeNames.size() && !kGgufTypeNames[type].empty();
    found.type_name = is_named ? std::string(kGgufTypeNames[type]) : std::to_string(type);
    for (const Encoding& encoding : encodings()) {
      if (encoding.gguf_type == type) found.encoding = &encoding;
    }
    found.offset = number<int64_t>();
    if (found.offset < 0 || found.offset > INT64_MAX / 2 || found.offset % alignment != 0) {
      found.fail(fmt::format("is at {}, which is no offset in a file that aligns to {} bytes",
                             found.offset, alignment));
    }
    subject_ = "the tensor after " + subject_;
    return found;
  }

  const File& file_;
  Bytes window_;  ///< What has been read from `position_` on.
  int64_t position_ = 0;
  uint64_t tensor_count_ = 0;
  uint64_t values_ = 0;
  std::string subject_ = "its header";  ///< What is being read, for messages.
};

}  // namespace

GgufHeader read_gguf_header(const File& file) {
  HeaderReader reader(file);
  Json values = reader.metadata();
  const int64_t alignment = Config(values).count("general.alignment", kUsualAlignment);
  if (!std::has_single_bit(static_cast<uint64_t>(alignment)))
    Config(values).refuse("general.alignment", "a power of two");
  return {std::move(values), reader.tensors(alignment)};
}

Json metadata(const std::string& path) {
  const InputFile input(path);
  const auto read = [&](int64_t offset, int64_t count) {
    std::string bytes(count, '\0');
    input.read_at(offset, bytes);
    return Bytes::holding(std::move(bytes));
  };
  const File file{input.size(), read, path};
  return HeaderReader(file).metadata();
}

}  // namespace insitu::decoders
