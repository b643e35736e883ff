#pragma once

#include <string>
#include <string_view>

#include "driver/source.h"

/// Telling what a file is, from its first bytes and its name.
namespace insitu {

constexpr int64_t kTellingBytes = 1024;

/// By the contents, and then by the extension. Throws an Error that names what the file is, if that
/// is plainly something else, such as a web page or another engine's model.
ModelSource::Format format_of(std::string_view start, const std::string& name);

/// For a file that cannot be read as ONNX: throws such an Error if its extension is another
/// engine's.
void refuse_by_extension(const std::string& name);

}  // namespace insitu
