#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "runtime/library.h"
#include "runtime/program.h"
#include "runtime/random.h"
#include "runtime/spare_output.h"
#include "runtime/tensor.h"

namespace insitu {

struct Frame;

/// A program loaded into this process. Any number of threads may call it at once: see Call.
class Executable {
 public:
  /// `threads` is how many a call may use; zero means the physical cores that the process has.
  Executable(Program program, int64_t threads);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  const Program& program() const { return program_; }
  int64_t threads() const { return threads_; }
  /// A tensor for the output at this position, for a caller that brings none.
  Tensor allocate_output(size_t output, std::vector<int64_t> shape) const;
  /// Where its calls take their random numbers from, unless CallOptions::random says otherwise.
  RandomSequence& random() const { return random_; }
  /// Gives back the arenas and the outputs' memory that earlier calls left for later ones.
  void release_memory() const;

 private:
  friend class Call;

  /// Takes no lock, so a child of `fork` finds none held.
  std::unique_ptr<Frame> take_frame() const;
  void return_frame(std::unique_ptr<Frame> frame) const;

  Program program_;
  int64_t threads_;
  Library library_;
  std::vector<const void*> constants_;
  std::vector<std::string> value_names_;
  /// Where each output's dimensions start in abi::Context::extents, and then their end.
  std::vector<size_t> extent_starts_;
  std::vector<std::shared_ptr<SpareOutput>> spare_outputs_;
  mutable RandomSequence random_;
  mutable std::array<std::atomic<Frame*>, 64> idle_frames_{};
};

/// Turns zero into the process's physical cores. A count past the pool's is lowered.
int64_t resolve_threads(int64_t threads);

}  // namespace insitu
