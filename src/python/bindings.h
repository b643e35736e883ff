#pragma once

#include "driver/options.h"
#include "python/arrays.h"

namespace insitu::python {

/// Reads an `insitu._options.Options`. The compile that it configures stops at Ctrl-C.
CompileOptions options_from(nb::handle options);

/// Each adds its part of `insitu._core`, which python/insitu/_core.pyi describes.
void bind_source(nb::module_& module);
void bind_model(nb::module_& module);
void bind_relax(nb::module_& module);

}  // namespace insitu::python
