#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "decoders/file.h"

namespace insitu::decoders {

using Json = nlohmann::json;

/// Throws an Error that names `file` unless the text is a JSON object.
Json parse_object(std::string_view text, const std::string& file);
Json read_object(const File& file);

/// Throws an Error of code Unsupported, which gives exporting as the remedy.
[[noreturn]] void refuse_feature(const std::string& what);

/// Reads the settings in a JSON object. Each function throws an Error that names the setting if
/// that has another type, or if it is missing and there is no default. Null counts as missing.
class Config {
 public:
  /// `prefix` goes before each key that is looked up, as "llama." does in a GGUF file.
  explicit Config(const Json& object, std::string prefix = "")
      : object_(object), prefix_(std::move(prefix)) {}
  explicit Config(Json&& object, std::string prefix = "") = delete;

  const Json& at(const std::string& key) const;
  bool has(const std::string& key) const { return !at(key).is_null(); }

  /// A whole number from `least` to 2^31 - 1.
  int64_t count(const std::string& key, std::optional<int64_t> otherwise = {},
                int64_t least = 1) const;
  /// A finite number over zero.
  double positive(const std::string& key, std::optional<double> otherwise = {}) const;
  /// A list of `length` such numbers.
  std::vector<double> positives(const std::string& key, int64_t length) const;
  bool flag(const std::string& key, bool otherwise = false) const;
  std::string text(const std::string& key, std::optional<std::string> otherwise = {}) const;
  /// These two are empty if the setting is missing.
  const Json& list(const std::string& key) const;
  const Json& object(const std::string& key) const;

  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;
  /// Refuses a setting that would change the result, unless it is missing or has this value.
  void require_default(const std::string& key, const Json& usual) const;

 private:
  const Json& object_;
  std::string prefix_;
};

}  // namespace insitu::decoders
