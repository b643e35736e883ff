#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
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

/// A fault in a model, an input or a file. `what()` is the whole message, place included.
class Error : public std::runtime_error {
 public:
  explicit Error(std::string message, Place place = {});
  const std::string& message() const { return message_; }
  const Place& place() const { return place_; }

 private:
  std::string message_;
  Place place_;
};

/// The program asks for an in-place write that would damage a value.
class UnsafeError : public Error {
 public:
  using Error::Error;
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

/// Throws InternalError unless `holds`. `invariant` says what should have been true.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw InternalError(invariant);
}

}  // namespace insitu
