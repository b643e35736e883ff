#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "runtime/model_interface.h"
#include "runtime/program.h"

namespace insitu {

/// All that an artifact holds.
struct CompiledModel {
  ModelInterface interface;
  std::vector<Program> variants;
};

/// The variants of a model as an artifact has them.
struct EncodedPrograms {
  std::string table;             ///< All but the bytes of the constants.
  std::vector<Bytes> constants;  ///< One that several variants use is here once.
};
EncodedPrograms encode_programs(const ModelInterface& interface,
                                std::span<const Program* const> programs);

/// The constants in order, each padded with zeros.
void write_weights(std::span<const Bytes> constants,
                   const std::function<void(std::string_view)>& write);

/// Reads a table of this version of the format, and asks `next_constant` for each of its constants
/// in turn. Nothing points into the table afterwards. Throws Error unless every position in it is
/// in range.
CompiledModel decode_programs(std::string_view table, uint32_t version,
                              const std::function<Bytes(int64_t size)>& next_constant);

}  // namespace insitu
