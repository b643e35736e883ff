#pragma once

#include <map>
#include <string>

#include "plan/plan.h"

namespace insitu::check {

/// What ends the check.
struct Fault {
  std::string message;
};

template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw Fault{fmt::vformat(format, fmt::make_format_args(args...))};
}

/// The first and the last step at which a storage matters.
struct Use {
  int64_t first = -1;
  int64_t last = -1;
};

/// Inputs, outputs and constants lie where the caller has them, and each storage is well formed.
void check_interface(const Plan& plan);

/// Two storages whose overlap is proved harmless to the one kernel that runs at some step.
struct Handover {
  StorageId read;
  StorageId written;
};

/// Of any two storages in one arena that are in use together, one lies below the other, unless the
/// only step at which they are has a handover from one to the other.
void check_arena(const Plan& plan, const IdVector<StorageId, Use>& uses,
                 const std::map<int64_t, Handover>& handovers);

}  // namespace insitu::check
