#pragma once

#include <atomic>
#include <csetjmp>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "runtime/abi.h"
#include "runtime/argument.h"
#include "runtime/builtin.h"
#include "runtime/executable.h"
#include "runtime/sanitizer.h"
#include "runtime/state.h"

namespace insitu {

/// A call breaks something that the compiler assumed. The model may still be valid for it.
class BrokenAssumption : public Error {
 public:
  using Error::Error;

  std::map<std::string, int64_t> sizes;  ///< By name. One that was not bound yet is 0.
  std::vector<std::string> tested;       ///< The sizes in the assumption, if the code tells.
  bool has_run = false;                  ///< Kernels ran first, and may have written.
  bool overwrote_input = false;          ///< They may have written a donated argument.
  std::optional<RandomState> random;     ///< What those kernels drew from.
};

/// A call gives different extents to dimensions of one name.
class SizeConflict : public Error {
 public:
  using Error::Error;
};

class Call;

struct StepProfile {
  double seconds = 0;
  int64_t runs = 0;
  int64_t launches = 0;  ///< The runs that had several tiles. The calling thread runs any other.
};

struct CallOptions {
  /// Holds the carried inputs, which are then no arguments, and is updated if the call succeeds.
  State* state = nullptr;
  /// Fills the arena and the outputs with NaN first, so that bytes which nothing wrote show.
  bool poison = false;
  /// By step. The call adds to it.
  std::vector<StepProfile>* profile = nullptr;
  /// Code compiled for tracing shows it each value, in place, as soon as it is complete.
  std::function<void(const std::string& name, const Tensor& value)> observer;
  /// Subnormal operands and results count as zero. The caller's own FloatMode never matters.
  bool flush_subnormals = false;
  /// Lets several executables of one model continue one sequence.
  RandomSequence* random = nullptr;
  /// Any thread may set it, and the call then fails before its next kernel. See Call::run.
  const std::atomic<bool>* terminate = nullptr;
  /// Lets a call that starts again draw the same numbers.
  std::optional<RandomState> random_state;
  /// Receives the value of each of the program's sizes, those that data decides included.
  std::vector<int64_t>* sizes = nullptr;
  /// Even a donated or mutated argument is not written before the call has succeeded.
  bool keeps_arguments = false;
  /// A prepared call on the same state. This one takes the state as that one will leave it, and may
  /// only run in lockstep behind it.
  const Call* follows = nullptr;
};

/// One call of an Executable, in the order of its methods. It allocates only to copy an argument
/// that is not row-major, for sizes that depend on data, and for an arena that has to grow.
class Call {
 public:
  Call(const Executable& executable, const CallOptions& options);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// The argument's shape and strides must stay valid until `run` returns.
  void bind(size_t input, const Argument& argument);
  /// For asking about sizes with no arguments at hand.
  void bind_size(size_t size, int64_t value);
  /// Tests the sizes, and works out the arena and the outputs' shapes.
  void prepare();

  std::span<const int64_t> sizes() const;
  int64_t workspace_bytes() const;
  /// A dimension that depends on data is -1 until `run` returns.
  std::span<const int64_t> output_shape(size_t output) const;
  /// Whether the caller must `set_output`: it is not carried, and its size is known.
  bool wants_buffer(size_t output) const;
  void set_output(size_t output, void* data);

  /// Throws Error if an output or the workspace overlaps another buffer of the call.
  void check_buffers_are_apart(std::span<const std::byte> workspace) const;

  /// `workspace` has `workspace_bytes`, aligned to 64. If it is null, an arena is supplied.
  /// `terminate` and the thread's Interruptible stop it between kernels, while the state is whole.
  void run(void* workspace = nullptr);
  /// Whether the call allocated this output itself, and if so the tensor.
  bool allocated(size_t output) const;
  Tensor take_output(size_t output);

  // The parts of `run`, for one who runs several calls together.
  const Program& program() const { return program_; }
  const CallOptions& options() const { return options_; }
  Frame& frame() { return *frame_; }
  /// An arena that lasts as long as this call, and is kept for later ones.
  void* take_arena(int64_t bytes);
  /// Places the inputs, and gives the context to call `entry` with.
  const abi::Context& start(void* workspace);
  abi::Entry entry() const { return executable_.library_.run; }
  void run_builtin(int64_t builtin, const int64_t* parameters, void* const* tensors);
  /// Given the context as the code has left it, throws its fault or updates the state.
  void finish(const abi::Context& context);

 private:
  void bind_dimension(size_t size, int64_t extent, int64_t input);
  void bind_state();
  void bind_state_after(const Call& earlier);
  void* address_of_input(size_t input);
  std::span<const std::byte> output_bytes(size_t output) const;
  void run_code();
  void throw_if_stopped() const;
  void leave_code_if_stopped();
  void commit_state();
  void poison(void* data, int64_t bytes) const;
  [[noreturn]] void throw_fault(bool preparing) const;

  static void launch(abi::Context* context, abi::Task task, const int64_t* arguments, int64_t tiles,
                     int64_t step);
  static void* allocate(abi::Context* context, int64_t slot, int64_t bytes);
  static void builtin(abi::Context* context, int64_t builtin, const int64_t* parameters,
                      void* const* tensors);
  static void observe(abi::Context* context, int64_t value, void* address, const int64_t* layout);

  const Executable& executable_;
  const Program& program_;
  const CallOptions& options_;
  State* state_;
  State::Claim claim_;
  std::unique_ptr<Frame> frame_;
  abi::Context context_{};
  BuiltinContext builtin_context_;
  std::optional<ShadowMemory> shadow_;
  bool uses_arena_ = false;
  std::exception_ptr hook_failure_;
  std::jmp_buf code_exit_;
};

}  // namespace insitu
