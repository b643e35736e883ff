#include "driver/options.h"

namespace insitu {

void check_number_formats(const CompileOptions& options) {
  if (options.precision != "float32" && options.precision != "bfloat16")
    fail("the precision must be float32 or bfloat16, not '{}'", options.precision);
  if (!options.weights.empty() && options.weights != "int8" && options.weights != "int4")
    fail("weights can be rounded to int8 or int4, not to '{}'", options.weights);
}

}  // namespace insitu
