#include "generation/fields.h"

#include "support/error.h"

namespace insitu::generation {

Fields::Fields(int64_t vocabulary, std::string_view exported, std::string_view given)
    : vocabulary_(vocabulary), exported_(Json::parse(exported)), given_(Json::parse(given)) {}

const Fields::Json& Fields::at(const std::string& name) const {
  static const Json absent;
  const Json& object = is_given(name) ? given_ : exported_;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

bool Fields::flag(const std::string& name) const {
  const Json& value = at(name);
  if (!value.is_null() && !value.is_boolean()) refuse(name, "true or false");
  return value == true;
}

std::optional<int64_t> Fields::count(const std::string& name) const {
  const Json& value = at(name);
  if (value.is_null()) return std::nullopt;
  if (!value.is_number_unsigned() || value.get<int64_t>() < 0)
    refuse(name, "a whole number of zero or more");
  return value.get<int64_t>();
}

double Fields::number(const std::string& name, double otherwise, bool (*accepts)(double),
                      std::string_view range) const {
  const Json& value = at(name);
  if (value.is_null()) return otherwise;
  if (!value.is_number() || !accepts(value.get<double>())) refuse(name, range);
  return value.get<double>();
}

Tokens Fields::tokens(const std::string& name, const Json& value) const {
  Tokens found;
  if (value.is_object()) refuse(name, "a list of token ids");
  // The library goes through a single value as through a list of one, and through null as none.
  for (const Json& item : value) {
    if (!item.is_number_integer()) refuse(name, "a list of token ids");
    const auto token = item.get<Token>();
    if (token >= 0 && token < vocabulary_) {
      found.push_back(token);
    } else if (is_given(name)) {
      fail(ErrorCode::InvalidArgument,
           "token {}, at position {} of {}, is out of range: the vocabulary has {} tokens",
           item.dump(), found.size(), name, vocabulary_);
    }
  }
  return found;
}

std::string Fields::label(const std::string& name) const {
  return is_given(name) ? name : "the export's " + name;
}

void Fields::refuse(const std::string& name, std::string_view expected) const {
  fail(is_given(name) ? ErrorCode::InvalidArgument : ErrorCode::InvalidFile,
       "{} must be {}, not {:.60}", label(name), expected, at(name).dump(-1, ' ', true));
}

}  // namespace insitu::generation
