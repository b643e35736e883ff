#pragma once

#include <cstdint>

/// The interface between generated code and whatever calls it. Artifacts depend on every field's
/// position, and each field is eight bytes wide. A change, or a new Builtin, needs a new kVersion.
namespace insitu::abi {

/// Version 2 added Builtin::RandomState and a builtin's step, and version 3 the sanitizer's hooks
/// for scratch. Code of each earlier version is called in the same way.
constexpr int64_t kVersion = 3;
constexpr int64_t kArenaAlignment = 64;
constexpr int64_t kBuiltinBits = 8;
constexpr const char* kPrepareSymbol = "insitu_prepare";
constexpr const char* kRunSymbol = "insitu_run";

struct Context;

/// Computes one tile of a kernel. `previous` is the tile that this thread last ran in this launch,
/// or -1: the task keeps what it can of the scratch that it left then.
using Task = void (*)(Context*, const int64_t* arguments, int64_t tile, int64_t previous,
                      int64_t thread);

/// The words of a task's `arguments`. From kFirstTensor on come the address of each operand that it
/// reads, and of its result. Then comes the number of each of those if the sanitizer watches them,
/// or the task of each form if the step has a Program::Join.
enum TaskArgument : uint8_t { kLookupFault, kScratch, kFirstTile, kFirstTensor };

/// What `--sanitize` code reports. `position` counts bytes in the value's own row-major order, and
/// `address` is where the plan put them. Any thread of a launch may call load, store and forward.
struct Sanitizer {
  /// `value` is about to be computed, perhaps once more in a loop.
  void (*define)(Context*, int64_t value, int64_t bytes);
  /// `value` holds these bytes already: an input, a constant or a builtin's result.
  void (*adopt)(Context*, int64_t value, int64_t position, const void* address, int64_t bytes);
  void (*load)(Context*, int64_t value, int64_t position, const void* address, int64_t bytes);
  void (*store)(Context*, int64_t value, int64_t position, const void* address, int64_t bytes);
  /// These bytes of `value` are meant to be those of `source`, with no copy.
  void (*forward)(Context*, int64_t value, int64_t position, int64_t source,
                  int64_t source_position, int64_t bytes);
  /// As load and store, for the stage with this number of the kernel in hand, in a thread's
  /// scratch.
  void (*load_stage)(Context*, int64_t stage, int64_t position, const void* address, int64_t bytes);
  void (*store_stage)(Context*, int64_t stage, int64_t position, const void* address,
                      int64_t bytes);
  /// A window of a stage has slid within the scratch.
  void (*slide)(Context*, const void* to, const void* from, int64_t bytes);
};

struct Context {
  void* const* inputs;  ///< Row-major, but for a carried one, which is its state's storage.
  void** outputs;       ///< Row-major. Generated code fills in those whose size depends on data.
  const void* const* constants;
  void* arena;
  int64_t* sizes;  ///< By symbol. Generated code fills in those that depend on data.
  /// The arena's bytes, then every dimension of every output in order. `prepare` fills it in, with
  /// -1 for a dimension that depends on data; `run` fills in those.
  int64_t* extents;
  int64_t threads;

  /// Zero, or one more than the number of the message of a check that failed. A hook that fails
  /// sets it to -1. Generated code stops after the step in which it was set.
  int64_t fault;
  int64_t fault_left;  ///< The two numbers that the message speaks of.
  int64_t fault_right;

  /// Runs `task` once for each tile in [0, tiles), with `thread` below `threads`, and waits.
  /// Neighbouring tiles should go to one thread in rising order. `step` is for profiles.
  void (*launch)(Context*, Task task, const int64_t* arguments, int64_t tiles, int64_t step);
  /// Gives aligned memory whose size depends on data, in place of what `slot` held before. Slots
  /// below the count of outputs become those outputs; the others are freed when the call ends.
  void* (*allocate)(Context*, int64_t slot, int64_t bytes);
  /// Runs a Builtin on row-major tensors, the result last. Above its low kBuiltinBits, `builtin`
  /// holds one more than its step, or zero.
  void (*builtin)(Context*, int64_t builtin, const int64_t* parameters, void* const* tensors);
  /// Code compiled for tracing shows each value when it is complete. `layout` is its dimensions,
  /// then its strides in bytes.
  void (*observe)(Context*, int64_t value, void* address, const int64_t* layout);
  const Sanitizer* sanitizer;
  void* host;  ///< The caller's own.
};

/// Both return `fault`. `prepare` reads only `sizes` and `threads`, tests the requirements on
/// them, and writes `extents`. `run` may follow it if it returned zero.
using Entry = int64_t (*)(Context*);

}  // namespace insitu::abi
