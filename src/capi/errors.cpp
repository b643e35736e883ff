#include "capi/errors.h"

#include <array>
#include <cstdio>

namespace insitu {
namespace {

/// Fixed in size, so that running out of memory can be reported.
thread_local std::array<char, 1024> last_error;
thread_local insitu_error_code last_error_code = INSITU_CODE_NONE;

}  // namespace

insitu_status report_error(ErrorCode code, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  last_error_code = static_cast<insitu_error_code>(code);
  return code == ErrorCode::Internal ? INSITU_INTERNAL_ERROR : INSITU_ERROR;
}

}  // namespace insitu

const char* insitu_last_error() { return insitu::last_error.data(); }

insitu_error_code insitu_last_error_code() { return insitu::last_error_code; }
