#pragma once

#include <string>
#include <vector>

namespace insitu::cli {

const char* version();

/// The `insitu` command, given its arguments without the program's name. Returns the exit status.
int run_command(const std::vector<std::string>& arguments);

}  // namespace insitu::cli
