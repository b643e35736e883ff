#pragma once

#include "driver/options.h"
#include "python/arrays.h"
#include "python/progress.h"
#include "runtime/float_mode.h"
#include "support/interruption.h"

namespace insitu::python {

/// Reads an `insitu._options.Options`.
CompileOptions options_from(nb::handle options);

/// Throws at Ctrl-C, and shows the progress of a compile.
void attend_to_user();

/// Lets other Python threads run meanwhile. `work` stops at Ctrl-C, and any compiling that it does
/// folds its constants in the standard FloatMode.
template <typename Work>
auto without_gil(const Work& work) {
  const Interruptible interruptible(attend_to_user);
  const ProgressScope progress;
  const nb::gil_scoped_release released;
  const ScopedFloatMode mode(FloatMode::standard());
  return work();
}

/// Each adds its part of `insitu._core`, which python/insitu/_core.pyi describes.
void bind_source(nb::module_& module);
void bind_model(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_relax(nb::module_& module);
void bind_tape(nb::module_& module);

}  // namespace insitu::python
