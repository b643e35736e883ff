// Times each tile of one call on one core, and the whole call on two. It prints JSON, which
// bench/scaling.py replays on more cores.
//
//   time_tiles MODEL INPUTS.npz ROUNDS

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/npy.h"
#include "runtime/library.h"
#include "runtime/thread_pool.h"
#include "session/session.h"
#include "support/pages.h"

namespace insitu {
namespace {

using Samples = std::vector<double>;

double seconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(Samples samples) {
  std::ranges::sort(samples);
  return samples.empty() ? 0 : samples[(samples.size() - 1) / 2];
}

void evict_private_caches() {
  static std::vector<char> filler(2 * std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 1L << 19), 1);
  for (size_t i = 0; i < filler.size(); i += 64) *static_cast<volatile char*>(&filler[i]);
}

/// Waking one worker and waiting for it: two tiles that do nothing but meet.
double seconds_of_launch() {
  const abi::Task meet = [](abi::Context* context, const int64_t*, int64_t, int64_t, int64_t) {
    auto& started = *static_cast<std::atomic<int>*>(context->host);
    for (++started; started < 2;) {
    }
  };
  const ScopedCaller caller;
  Samples samples;
  for (int round = 0; round < 1000; ++round) {
    std::atomic<int> started = 0;
    abi::Context context{.threads = 2, .host = &started};
    samples.push_back(seconds_of([&] { run_tiles(&context, meet, nullptr, 2); }));
  }
  return median(samples);
}

/// Calls a program's code directly, so that it can put a launch of its own under it.
class Recorder {
 public:
  Recorder(const Executable& executable, const cli::NamedTensors& given)
      : program_(executable.program()), library_(load_library(program_.code.view)) {
    if (!program_.carries.empty()) fail("a model with a state cannot be timed");
    const CallOptions options;
    Call sizing(executable, options);
    inputs_.resize(program_.signature.inputs.size());
    for (const auto& [name, tensor] : given) {
      const size_t input = find_port(program_.signature.inputs, name, "input");
      sizing.bind(input, Argument::of(name, tensor));
      inputs_[input] = tensor.data;
    }
    sizing.prepare();
    sizes_.assign(sizing.sizes().begin(), sizing.sizes().end());
    arena_bytes_ = sizing.workspace_bytes();
    arena_ = allocate_pages(arena_bytes_, true);
    for (size_t i = 0; i < program_.signature.outputs.size(); ++i) {
      if (!sizing.wants_buffer(i)) fail("an output whose shape depends on data cannot be timed");
      const std::span<const int64_t> shape = sizing.output_shape(i);
      results_.push_back(executable.allocate_output(i, {shape.begin(), shape.end()}));
      outputs_.push_back(results_.back().data);
      extents_.resize(extents_.size() + shape.size());
    }
    slots_.resize(program_.allocation_slots);
    for (const Bytes& constant : program_.constants) constants_.push_back(constant.view.data());
  }

  nlohmann::json measure(int rounds) {
    Samples on_two;
    Samples between;
    call(2, launch_on_pool);
    for (int round = 0; round < rounds; ++round) {
      in_launches_ = 0;
      between.push_back(call(1, time_each_tile));
      between.back() -= in_launches_;
      // The first call after a pause must wake its worker, and fill that one's caches.
      call(2, launch_on_pool);
      on_two.push_back(call(2, launch_on_pool));
    }
    call(1, time_fresh_starts);

    nlohmann::json report = {{"seconds_on_two", median(on_two)},
                             {"seconds_between_launches", median(between)},
                             {"seconds_of_launch", seconds_of_launch()},
                             {"arena_bytes", arena_bytes_}};
    for (const Launch& launch : launches_) {
      Samples tiles;
      std::ranges::transform(launch.tiles, std::back_inserter(tiles), median);
      const Program::Step& step = program_.steps.at(launch.step);
      report["launches"].push_back({{"step", step.name},
                                    {"bytes", step.bytes.evaluate(sizes_)},
                                    {"tiles", tiles},
                                    {"fresh_start", std::max(median(launch.fresh_starts), 0.0)}});
    }
    return report;
  }

 private:
  struct Launch {
    int64_t step = 0;
    std::vector<Samples> tiles;
    /// What a tile takes beyond its usual time, where the thread has kept nothing for it.
    Samples fresh_starts;
  };

  static Recorder& of(abi::Context* context) { return *static_cast<Recorder*>(context->host); }

  double call(int64_t threads, decltype(abi::Context::launch) launch) {
    abi::Context context{.inputs = inputs_.data(),
                         .outputs = outputs_.data(),
                         .constants = constants_.data(),
                         .arena = arena_.get(),
                         .sizes = sizes_.data(),
                         .extents = extents_.data(),
                         .threads = threads,
                         .launch = launch,
                         .allocate =
                             [](abi::Context* own, int64_t slot, int64_t bytes) {
                               return (of(own).slots_.at(slot) = allocate_bytes(bytes)).get();
                             },
                         .builtin =
                             [](abi::Context* own, int64_t builtin, const int64_t* parameters,
                                void* const* tensors) {
                               run_builtin(static_cast<Builtin>(builtin % (1 << abi::kBuiltinBits)),
                                           parameters, tensors, {.threads = own->threads});
                             },
                         .host = this};
    position_ = 0;
    return seconds_of([&] {
      const ScopedCaller caller;
      if (library_.prepare(&context) != 0 || library_.run(&context) != 0) fail("the call failed");
    });
  }

  static void launch_on_pool(abi::Context* context, abi::Task task, const int64_t* arguments,
                             int64_t tiles, int64_t /*step*/) {
    run_tiles(context, task, arguments, tiles);
  }

  static void time_each_tile(abi::Context* context, abi::Task task, const int64_t* arguments,
                             int64_t tiles, int64_t step) {
    Recorder& self = of(context);
    self.in_launches_ += seconds_of([&] {
      if (self.position_ == self.launches_.size())
        self.launches_.push_back({step, std::vector<Samples>(tiles)});
      Launch& launch = self.launches_[self.position_++];
      for (int64_t tile = 0; tile < tiles; ++tile) {
        launch.tiles.at(tile).push_back(
            seconds_of([&] { task(context, arguments, tile, tile - 1, 0); }));
      }
    });
  }

  /// A few tiles start as a thread's first does: with nothing in its scratch or its caches.
  static void time_fresh_starts(abi::Context* context, abi::Task task, const int64_t* arguments,
                                int64_t tiles, int64_t /*step*/) {
    constexpr int64_t kSamples = 5;
    Launch& launch = of(context).launches_.at(of(context).position_++);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      if (tile == 0 || tile % ceil_divide(tiles - 1, kSamples) != 0) {
        task(context, arguments, tile, tile - 1, 0);
        continue;
      }
      evict_private_caches();
      launch.fresh_starts.push_back(seconds_of([&] { task(context, arguments, tile, -1, 0); }) -
                                    median(launch.tiles[tile]));
    }
  }

  const Program& program_;
  Library library_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  std::vector<const void*> constants_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> extents_ = {0};
  std::vector<Tensor> results_;
  std::vector<std::shared_ptr<void>> slots_;
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = 0;
  std::vector<Launch> launches_;
  size_t position_ = 0;  ///< Of the next launch of the call in hand.
  double in_launches_ = 0;
};

}  // namespace
}  // namespace insitu

int main(int count, char** arguments) try {
  using namespace insitu;
  if (count != 4) fail("usage: time_tiles MODEL INPUTS.npz ROUNDS");
  const Session session(PinnedSource::open(arguments[1]), {.threads = 2});
  if (session.executable()->threads() != 2) fail("the process needs two cores");
  const cli::NamedTensors inputs =
      cli::parse_npz(InputFile(arguments[2]).read().view, arguments[2]);
  std::cout << Recorder(*session.executable(), inputs).measure(std::stoi(arguments[3])) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
