#pragma once

#include <string>
#include <string_view>

#include "relax/syntax.h"

namespace insitu::relax {

/// Finds the module in a file's bytes and parses it. The Python around it is passed over.
///
/// Functions outside any class form a module too. Of several modules, the one with the function
/// `entry` is taken, and of several such, the one called Module.
Module parse_module(std::string_view bytes, const std::string& file, const std::string& entry);

}  // namespace insitu::relax
