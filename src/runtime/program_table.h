#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/program.h"

namespace insitu {

/// The variants of a model as an artifact has them.
struct EncodedPrograms {
  std::string table;             ///< All but the bytes of the constants.
  std::vector<Bytes> constants;  ///< One that several variants use is here once.
};
EncodedPrograms encode_programs(std::span<const Program* const> programs);

/// The constants in order, each padded with zeros.
void write_weights(std::span<const Bytes> constants,
                   const std::function<void(std::string_view)>& write);

/// The inverse of the two, for a table of this version of the format. `table.owner` keeps `weights`
/// alive too. Throws Error unless every position in the table is in range.
std::vector<Program> decode_programs(const Bytes& table, std::string_view weights,
                                     uint32_t version);

}  // namespace insitu
