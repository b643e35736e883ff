#pragma once

#include <string>
#include <vector>

#include "emit/backend.h"

/// The functions behind Backend's. These may throw.
namespace insitu::llvm_backend {

Target find_target(const std::string& triple, const std::string& cpu);
std::string compile(const Backend::Batch& batch);
std::string link(const std::vector<std::string>& objects, LinkOutput output);

}  // namespace insitu::llvm_backend
