#include "runtime/executable.h"

#include <algorithm>

#include "runtime/frame.h"
#include "runtime/host.h"
#include "runtime/thread_pool.h"
#include "support/cores.h"

namespace insitu {

Executable::Executable(Program program, int64_t threads)
    : program_(std::move(program)), threads_(resolve_threads(threads)), extent_starts_{1} {
  check_host_can_run(program_);
  library_ = load_library(program_.code.view);
  for (const Bytes& constant : program_.constants) constants_.push_back(constant.view.data());
  for (const Program::Value& value : program_.values) value_names_.push_back(value.name);
  for (const Program::Port& output : program_.signature.outputs) {
    extent_starts_.push_back(extent_starts_.back() + output.shape.size());
    spare_outputs_.push_back(std::make_shared<SpareOutput>());
  }
  const int64_t cores = available_cores();
  threads_ = std::min({threads_, cores, program_.most_threads});
  // Now, so that even the first call allocates nothing.
  reserve_threads(threads_, cores);
  return_frame(take_frame());
}

Executable::~Executable() { release_memory(); }

void Executable::release_memory() const {
  for (std::atomic<Frame*>& idle : idle_frames_) delete idle.exchange(nullptr);
  for (const std::shared_ptr<SpareOutput>& spare : spare_outputs_) spare->release();
}

Tensor Executable::allocate_output(size_t output, std::vector<int64_t> shape) const {
  Tensor tensor = Tensor::over(program_.signature.outputs[output].dtype, std::move(shape), nullptr);
  tensor.owner = spare_outputs_[output]->allocate(tensor.byte_count());
  tensor.data = static_cast<std::byte*>(tensor.owner.get());
  return tensor;
}

std::unique_ptr<Frame> Executable::take_frame() const {
  for (std::atomic<Frame*>& idle : idle_frames_) {
    if (idle.load(std::memory_order_relaxed) == nullptr) continue;
    if (Frame* frame = idle.exchange(nullptr)) return std::unique_ptr<Frame>(frame);
  }
  auto frame = std::make_unique<Frame>();
  frame->arguments.resize(program_.signature.inputs.size());
  frame->inputs.resize(program_.signature.inputs.size());
  frame->outputs.resize(program_.signature.outputs.size());
  frame->sizes.resize(program_.sizes.size());
  frame->binders.resize(program_.sizes.size());
  frame->extents.resize(extent_starts_.back());
  frame->slots.resize(std::max<size_t>(program_.allocation_slots, frame->outputs.size()));
  return frame;
}

void Executable::return_frame(std::unique_ptr<Frame> frame) const {
  Frame* returned = frame.release();
  for (std::atomic<Frame*>& idle : idle_frames_) {
    Frame* none = nullptr;
    if (idle.compare_exchange_strong(none, returned)) return;
  }
  delete returned;
}

int64_t resolve_threads(int64_t threads) {
  if (threads < 0) fail(ErrorCode::InvalidArgument, "cannot use {} threads", threads);
  return std::min(threads > 0 ? threads : available_physical_cores(), kMostThreads);
}

}  // namespace insitu
