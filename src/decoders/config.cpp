#include "decoders/config.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace insitu::decoders {
namespace {

constexpr int kDeepestJson = 32;
constexpr int64_t kMostJsonBytes = 100 << 20;

/// The library copies and prints by recursion, so a deeper value could exhaust the stack.
bool is_within_depth(const Json& value, int depth) {
  return !value.is_structured() ||
         (depth > 0 && std::all_of(value.begin(), value.end(), [&](const Json& part) {
            return is_within_depth(part, depth - 1);
          }));
}

bool is_positive(const Json& value) {
  return value.is_number() && value.get<double>() > 0 && std::isfinite(value.get<double>());
}

std::string spelt(const Json& value) {
  return fmt::format("{:.60}", value.dump(-1, ' ', true, Json::error_handler_t::replace));
}

}  // namespace

Json parse_object(std::string_view text, const std::string& file) {
  Json value;
  try {
    value = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    fail_at({.file = file}, ErrorCode::InvalidFile, "its JSON cannot be read: {:.200}",
            what.substr(what.find(' ') + 1));
  }
  if (!value.is_object() || !is_within_depth(value, kDeepestJson)) {
    fail_at({.file = file}, ErrorCode::InvalidFile,
            "its JSON must be an object that is at most {} levels deep", kDeepestJson);
  }
  return value;
}

Json read_object(const File& file) {
  if (file.size > kMostJsonBytes) {
    fail_at({.file = file.name}, ErrorCode::InvalidFile,
            "it has {} bytes, over the limit of {} for JSON", file.size, kMostJsonBytes);
  }
  return parse_object(file.read(0, file.size).view, file.name);
}

void refuse_feature(const std::string& what) {
  fail(ErrorCode::Unsupported, "{} is not supported; export the model to ONNX", what);
}

const Json& Config::at(const std::string& key) const {
  static const Json absent;
  const auto found = object_.find(prefix_ + key);
  return found == object_.end() ? absent : *found;
}

int64_t Config::count(const std::string& key, std::optional<int64_t> otherwise,
                      int64_t least) const {
  const Json& value = at(key);
  if (value.is_null() && otherwise) return *otherwise;
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(least) || number > INT32_MAX)
    refuse(key, fmt::format("a whole number from {} to {}", least, INT32_MAX));
  return static_cast<int64_t>(number);
}

double Config::positive(const std::string& key, std::optional<double> otherwise) const {
  if (!has(key) && otherwise) return *otherwise;
  if (!is_positive(at(key))) refuse(key, "a number over 0");
  return at(key).get<double>();
}

std::vector<double> Config::positives(const std::string& key, int64_t length) const {
  const Json& values = list(key);
  if (std::ssize(values) != length || !std::all_of(values.begin(), values.end(), is_positive))
    refuse(key, fmt::format("a list of {} numbers over 0", length));
  return values.get<std::vector<double>>();
}

bool Config::flag(const std::string& key, bool otherwise) const {
  if (!has(key)) return otherwise;
  if (!at(key).is_boolean()) refuse(key, "true or false");
  return at(key).get<bool>();
}

std::string Config::text(const std::string& key, std::optional<std::string> otherwise) const {
  if (!has(key) && otherwise) return *otherwise;
  if (!at(key).is_string()) refuse(key, "a string");
  return at(key).get<std::string>();
}

const Json& Config::list(const std::string& key) const {
  if (has(key) && !at(key).is_array()) refuse(key, "a list");
  return at(key);
}

const Json& Config::object(const std::string& key) const {
  static const Json empty = Json::object();
  if (has(key) && !at(key).is_object()) refuse(key, "an object");
  return has(key) ? at(key) : empty;
}

void Config::refuse(const std::string& key, std::string_view expected) const {
  if (!has(key)) fail(ErrorCode::InvalidFile, "the setting '{}{}' is missing", prefix_, key);
  fail(ErrorCode::InvalidFile, "the setting '{}{}' must be {}, not {}", prefix_, key, expected,
       spelt(at(key)));
}

void Config::require_default(const std::string& key, const Json& usual) const {
  if (has(key) && at(key) != usual)
    refuse_feature(fmt::format("the setting {}{}={}", prefix_, key, spelt(at(key))));
}

}  // namespace insitu::decoders
