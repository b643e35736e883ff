#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/program.h"

namespace insitu {

/// All of a program but the bytes of its constants.
std::string encode_program(const Program& program);

/// The constants in order, each padded with zeros.
void write_weights(const Program& program, const std::function<void(std::string_view)>& write);

/// The inverse of the two, for a table of this version of the format. `table.owner` keeps `weights`
/// alive too. Throws Error unless every position in the table is in range.
Program decode_program(const Bytes& table, std::string_view weights, uint32_t version);

}  // namespace insitu
