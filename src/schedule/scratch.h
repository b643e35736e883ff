#pragma once

#include "schedule/schedule.h"

namespace insitu {

/// The strides of a buffer for this window of a stage: row-major, with long rows padded.
Indices buffer_strides(const Stage& stage, const tile::Box& window, const Estimator& estimate);

/// Gives each of a program's buffers its offset, and returns the bytes that they take.
///
/// If `shares`, buffers whose lives do not meet take the same bytes, and so does a stage that reads
/// another for the last time, and only at the element that it writes.
Index place_buffers(tile::Program& program, const Kernel& kernel, const Piece& piece, bool shares,
                    const Estimator& estimate);

}  // namespace insitu
