#include "driver/options.h"

#include <algorithm>

namespace insitu {

void add_cpu(CompileOptions& options, const std::string& name) {
  std::vector<std::string>& cpus = options.cpus;
  if (!options.cpu.empty()) cpus.push_back(std::exchange(options.cpu, ""));
  if (std::ranges::count(cpus, name) == 0) cpus.push_back(name);
  if (cpus.size() == 1) options.cpu = std::exchange(cpus, {})[0];
}

void check_number_formats(const CompileOptions& options) {
  if (options.precision != "float32" && options.precision != "bfloat16")
    fail("the precision must be float32 or bfloat16, not '{}'", options.precision);
  if (!options.weights.empty() && options.weights != "int8" && options.weights != "int4")
    fail("weights can be rounded to int8 or int4, not to '{}'", options.weights);
}

}  // namespace insitu
