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
  const bool has_integers = options.precision == "int16" || options.precision == "int8";
  if (options.precision != "float32" && options.precision != "bfloat16" && !has_integers)
    fail("the precision must be float32, bfloat16, int16 or int8, not '{}'", options.precision);
  if (has_integers && !options.weights.empty()) {
    fail("the precision {} rounds the weights itself, so it cannot go with weights of {}",
         options.precision, options.weights);
  }
  if (!options.weights.empty() && options.weights != "int8" && options.weights != "int4")
    fail("weights can be rounded to int8 or int4, not to '{}'", options.weights);
}

}  // namespace insitu
