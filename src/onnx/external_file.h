#pragma once

#include <filesystem>
#include <string>

namespace insitu::onnx {

/// The real path of the external data that a model names by `location`. Fails unless that is
/// beneath the model's folder, or in the Hugging Face cache that holds the model. If the model is a
/// link, `target_folder` is the one that it points into.
std::filesystem::path find_external_file(const std::filesystem::path& folder,
                                         const std::filesystem::path& target_folder,
                                         const std::string& location);

}  // namespace insitu::onnx
