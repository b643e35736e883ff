#pragma once

#include <filesystem>
#include <string>

namespace insitu::onnx {

/// The real path of the external data that the model at `model` names by `location`. Fails unless
/// that is beneath the model's folder, or in the Hugging Face cache that holds the model.
std::filesystem::path find_external_file(const std::filesystem::path& model,
                                         const std::string& location);

}  // namespace insitu::onnx
