#include "cli/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "runtime/argument.h"
#include "support/arithmetic.h"

namespace insitu::cli {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
/// By DType.
constexpr std::array<std::string_view, 13> kNpyTypeCodes = {
    "b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "V2", "f4", "f8"};

[[noreturn]] void fail_npy_header() { fail("the .npy header is damaged"); }

/// What follows a key of the header, which is a Python dict.
std::string_view npy_field(std::string_view header, std::string_view key) {
  size_t at = header.find(key);
  if (at != std::string_view::npos) at = header.find_first_not_of("'\": ", at + key.size());
  if (at == std::string_view::npos) fail_npy_header();
  return header.substr(at);
}

void read_npy_type(std::string_view header, Argument& array) {
  std::string_view code = npy_field(header, "descr");
  if (code.starts_with('[')) fail("the array has named fields, so it is no tensor");
  code = code.substr(0, code.find_first_of("'\""));
  array.swapped = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) fail("the array holds pickled Python objects, which are never read");
  const auto* found = std::find(kNpyTypeCodes.begin(), kNpyTypeCodes.end(), code);
  if (found == kNpyTypeCodes.end())
    fail(ErrorCode::Unsupported, "the array's type '{}' is not supported", code.substr(0, 16));
  array.dtype = static_cast<DType>(found - kNpyTypeCodes.begin());
}

std::vector<int64_t> read_npy_shape(std::string_view header) {
  constexpr size_t kMostDimensions = 64;
  std::string_view text = npy_field(header, "shape");
  if (!text.starts_with('(')) fail_npy_header();
  std::vector<int64_t> shape;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of("(, L"), text.size()));
    if (text.starts_with(')')) return shape;
    const auto [stop, error] =
        std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0 || shape.size() > kMostDimensions)
      fail_npy_header();
    text.remove_prefix(stop - text.data());
  }
}

/// Takes the header off the front of `bytes`.
std::string_view take_npy_header(std::string_view& bytes) {
  if (bytes.empty()) fail("the file is empty");
  if (bytes.starts_with("PK")) fail("this is an .npz archive; give it with --inputs");
  if (bytes.starts_with('\x80')) fail("this is a pickle, which is never read; use numpy.save");
  if (!bytes.starts_with(kNpyMagic)) fail("this is not an .npy file");
  if (bytes.size() < 12) fail("the file is cut short, within its header");
  if (bytes[6] < 1 || bytes[6] > 3) fail(".npy version {} is not known", bytes[6] & 0xff);
  const size_t start = bytes[6] == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, start - 8);
  if (length > bytes.size() - start) fail("the file is cut short, within its header");
  const std::string_view header = bytes.substr(start, length);
  bytes.remove_prefix(start + length);
  return header;
}

Tensor read_npy_array(std::string_view bytes) {
  const std::string_view header = take_npy_header(bytes);
  Argument array;
  read_npy_type(header, array);
  const std::vector<int64_t> shape = read_npy_shape(header);
  const bool fortran = npy_field(header, "fortran_order").starts_with("True");
  std::vector<int64_t> strides(shape.size());
  int64_t size = size_of(array.dtype);
  for (size_t i = 0; i < shape.size(); ++i) {
    const size_t axis = fortran ? i : shape.size() - 1 - i;
    strides[axis] = size;
    size = checked_multiply(size, shape[axis]);
  }
  if (size > std::ssize(bytes)) {
    fail("the file is cut short: {} needs {} bytes, but it has {}", type_text(array.dtype, shape),
         size, bytes.size());
  }
  array.data = reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data()));
  array.shape = shape;
  array.strides = strides;
  Tensor tensor = array.to_tensor();
  if (tensor.dtype == DType::Bool) {
    std::replace_if(
        tensor.data, tensor.data + size, [](std::byte b) { return b > std::byte{1}; },
        std::byte{1});
  }
  return tensor;
}

}  // namespace

Tensor parse_npy(std::string_view bytes, const std::string& file) {
  try {
    return read_npy_array(bytes);
  } catch (const Error& error) {
    throw error.at({.file = file});
  }
}

std::string format_npy(const Tensor& tensor) {
  std::string shape;
  for (const int64_t extent : tensor.shape) shape += fmt::format("{}, ", extent);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                                   kNpyTypeCodes.at(static_cast<size_t>(tensor.dtype)), shape);
  constexpr int64_t kPreambleBytes = 10;
  header.resize(round_up(kPreambleBytes + std::ssize(header) + 1, 64) - kPreambleBytes - 1, ' ');
  header += '\n';
  std::string bytes(kNpyMagic);
  bytes += {1, 0, static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  bytes += header;
  return bytes.append(reinterpret_cast<const char*>(tensor.data), tensor.byte_count());
}

}  // namespace insitu::cli
