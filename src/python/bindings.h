#pragma once

#include "driver/options.h"
#include "python/arrays.h"
#include "runtime/float_mode.h"
#include "support/interruption.h"

namespace insitu::python {

/// Reads an `insitu._options.Options`.
CompileOptions options_from(nb::handle options);

/// Lets other Python threads run meanwhile. Any compiling that `work` does stops at Ctrl-C,
/// and folds its constants in the standard FloatMode.
template <typename Work>
auto without_gil(const Work& work) {
  const Interruptible interruptible([] {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
  const nb::gil_scoped_release released;
  const ScopedFloatMode mode(FloatMode::standard());
  return work();
}

/// Each adds its part of `insitu._core`, which python/insitu/_core.pyi describes.
void bind_source(nb::module_& module);
void bind_model(nb::module_& module);
void bind_relax(nb::module_& module);

}  // namespace insitu::python
