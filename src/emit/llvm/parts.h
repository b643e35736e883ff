#pragma once

#include <string>
#include <vector>

#include "emit/backend.h"

namespace llvm {
class Function;
}  // namespace llvm

/// The functions behind Backend's. These may throw.
namespace insitu::llvm_backend {

Target find_target(const std::string& triple, const std::string& cpu);
std::string compile(const Backend::Batch& batch);
std::string link(const std::vector<std::string>& objects, LinkOutput output);

/// Hides from each innermost loop how the indices and addresses from outside it were made. Strength
/// reduction would otherwise spend half of a compile on regrouping their terms.
void isolate_inner_loops(llvm::Function& function);

}  // namespace insitu::llvm_backend
