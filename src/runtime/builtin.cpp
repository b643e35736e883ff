#include "runtime/builtin.h"

#include <cstring>

#include "runtime/suppress_boxes.h"
#include "runtime/top_k.h"
#include "support/error.h"

namespace insitu {

void run_builtin(Builtin builtin, const int64_t* parameters, void* const* tensors,
                 const BuiltinContext& context) {
  if (builtin == Builtin::RandomState) {
    std::memcpy(tensors[0], &context.random, sizeof context.random);
    return;
  }
  if (builtin == Builtin::SuppressBoxes)
    return suppress_boxes(parameters, tensors, context.threads);
  ensure(builtin == Builtin::ArgSort || builtin == Builtin::TopK, "the builtin is known");
  top_k(parameters, parameters[builtin == Builtin::TopK ? 4 : 2],
        static_cast<const std::byte*>(tensors[0]), static_cast<int64_t*>(tensors[1]),
        context.threads);
}

}  // namespace insitu
