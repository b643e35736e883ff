#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace insitu {

/// Where something stands in a user's file: a line and column of text, or a named node.
struct Place {
  std::string file;
  int line = 0;
  int column = 0;
  std::string node;

  bool empty() const { return file.empty() && line == 0 && node.empty(); }
  /// "model.relax:9:19", or "model.onnx: node 'conv1'".
  std::string to_string() const;
};

/// What kind of fault an error reports, for callers that act on it. Artifacts and the C interface
/// depend on the numbers.
enum class ErrorCode : uint8_t {
  Failed = 1,           ///< None of the others, as when a model's shapes do not agree.
  InvalidArgument = 2,  ///< A tensor of the wrong name, type or shape, or an index out of range.
  MissingInput = 3,
  NoSuchFile = 4,
  FileAccess = 5,   ///< The system refuses to read or to write a file.
  InvalidFile = 6,  ///< A file is damaged, cut short or of another format.
  Unsupported = 7,
  SourceGone = 8,    ///< A compile needs bytes that the model's files no longer have.
  NeedsVariant = 9,  ///< A call needs another compile, which cannot be made.
  OutOfMemory = 10,
  Terminated = 11,
  Unsafe = 12,
  Internal = 13,
};

/// "invalid_argument".
std::string_view to_string(ErrorCode code);

/// A fault in a model, an input or a file. `what()` is the whole message, place included.
class Error : public std::runtime_error {
 public:
  explicit Error(std::string message, Place place = {}, ErrorCode code = ErrorCode::Failed);
  const std::string& message() const { return message_; }
  const Place& place() const { return place_; }
  ErrorCode code() const { return code_; }
  /// The same fault, at another place.
  Error at(Place place) const { return Error(message_, std::move(place), code_); }

 private:
  std::string message_;
  Place place_;
  ErrorCode code_;
};

/// The program asks for an in-place write that would damage a value.
class UnsafeError : public Error {
 public:
  explicit UnsafeError(std::string message, Place place = {})
      : Error(std::move(message), std::move(place), ErrorCode::Unsafe) {}
};

/// A fault of insitu's own.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(const std::string& message);
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)));
}

template <typename... Args>
[[noreturn]] void fail_at(const Place& place, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)), place);
}

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)), {}, code);
}

template <typename... Args>
[[noreturn]] void fail_at(const Place& place, ErrorCode code, fmt::format_string<Args...> format,
                          Args&&... args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)), place, code);
}

/// Throws InternalError unless `holds`. `invariant` says what should have been true.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw InternalError(invariant);
}

}  // namespace insitu
