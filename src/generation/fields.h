#pragma once

#include <nlohmann/json.hpp>

#include "generation/settings.h"

namespace insitu::generation {

/// Reads each setting from the caller's object, or else from the export's. Its functions throw an
/// Error that names the setting, and says whose it is.
class Fields {
 public:
  using Json = nlohmann::json;

  Fields(int64_t vocabulary, std::string_view exported, std::string_view given);

  bool is_given(const std::string& name) const { return given_.contains(name); }
  /// Null where neither has the setting.
  const Json& at(const std::string& name) const;
  /// Makes it as if the export lacked the setting.
  void drop_exported(const std::string& name) { exported_.erase(name); }

  bool flag(const std::string& name) const;
  std::optional<int64_t> count(const std::string& name) const;
  /// `range` says in words what `accepts` tests.
  double number(const std::string& name, double otherwise, bool (*accepts)(double),
                std::string_view range) const;
  /// `value` is the setting, or a part of it: one token, or a list. Exports name tokens that their
  /// models lack, so those are left out.
  Tokens tokens(const std::string& name, const Json& value) const;
  Tokens tokens(const std::string& name) const { return tokens(name, at(name)); }

  /// "top_p", or "the export's top_p".
  std::string label(const std::string& name) const;
  [[noreturn]] void refuse(const std::string& name, std::string_view expected) const;

 private:
  int64_t vocabulary_;
  Json exported_;
  Json given_;
};

}  // namespace insitu::generation
