#pragma once

#include "driver/options.h"
#include "python/arrays.h"
#include "python/gil.h"
#include "session/source.h"

namespace insitu::python {

/// Reads an `insitu._options.Options`.
CompileOptions options_from(nb::handle options);

/// Reads an `insitu._interface.Feed`.
OnnxFeed feed_from(nb::handle rows);

nb::object artifact_bytes(const ModelInterface& interface,
                          std::span<const Program* const> variants);

/// Each adds its part of `insitu._core`, which python/insitu/_core.pyi describes.
void bind_source(nb::module_& module);
void bind_session(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_narrow(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_relax(nb::module_& module);
void bind_tape(nb::module_& module);

}  // namespace insitu::python
