#pragma once

#include <dlpack/dlpack.h>

#include <list>
#include <vector>

#include "runtime/argument.h"

namespace insitu {

DLDataType to_dlpack(DType dtype);
/// Shares the tensor's owner until the result's deleter is called. The tensor must be row-major.
DLManagedTensor* to_dlpack(Tensor tensor);

/// Makes arguments of DLPack tensors. It allocates only for one that is not row-major.
class DlpackReader {
 public:
  /// Valid while this and the tensor are. Throws Error for a tensor that a call cannot use.
  Argument read(const DLTensor& tensor, std::string_view name);

 private:
  std::list<std::vector<int64_t>> byte_strides_;
};

}  // namespace insitu
