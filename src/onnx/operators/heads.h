#pragma once

#include "ops/heads.h"

namespace insitu::onnx {

using ops::merge_heads;
using ops::rotate_pairs;
using ops::split_heads;

}  // namespace insitu::onnx
