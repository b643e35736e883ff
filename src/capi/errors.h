#pragma once

#include <new>

#include "insitu/runtime.h"
#include "support/error.h"

namespace insitu {

/// Makes this the thread's last error, and gives the status that stands for it.
insitu_status report_error(ErrorCode code, const char* message) noexcept;

template <typename Work>
insitu_status reporting_errors(const Work& work) noexcept {
  try {
    work();
    return INSITU_OK;
  } catch (const Error& error) {
    return report_error(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return report_error(ErrorCode::OutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    return report_error(ErrorCode::Internal, error.what());
  }
}

template <typename T>
T* present(T* pointer, const char* parameter) {
  if (pointer == nullptr) fail(ErrorCode::InvalidArgument, "the argument '{}' is NULL", parameter);
  return pointer;
}

}  // namespace insitu
