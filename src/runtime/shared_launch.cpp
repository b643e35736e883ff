#include "runtime/shared_launch.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "runtime/thread_pool.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

/// With so many rows of its own, a call spends little of its time on reading the weights.
constexpr int64_t kRowsToRunAlone = 128;
/// A copy moves about so many bytes in the time of one operation.
constexpr int64_t kCopiedBytesForStep = 16;

using JoinedTensor = Program::Join::Tensor;

/// A call's rows among those of all.
struct RowSpan {
  const Launch* launch = nullptr;
  std::span<const int64_t> sizes;
  int64_t first = 0;
  int64_t count = 0;
};

int64_t bytes_of_row(const JoinedTensor& tensor) {
  return std::accumulate(tensor.row_shape.begin(), tensor.row_shape.end(), size_of(tensor.dtype),
                         std::multiplies());
}

/// Copies a call's rows of an operand to the joined one, or those of the result back.
void copy_rows(const Program::Join& join, size_t number, const RowSpan& rows, std::byte* joined) {
  const JoinedTensor& tensor = join.tensors[number];
  const bool is_result = number + 1 == join.tensors.size();
  std::byte* own =
      reinterpret_cast<std::byte*>(rows.launch->arguments[abi::kFirstTensor + number]) +
      tensor.offset.evaluate(rows.sizes);
  joined += rows.first * bytes_of_row(tensor);
  if (tensor.strides.empty()) {
    std::memcpy(is_result ? own : joined, is_result ? joined : own,
                rows.count * bytes_of_row(tensor));
    return;
  }
  Tensor strided{.dtype = tensor.dtype, .data = own};
  for (const Formula& extent : join.rows) strided.shape.push_back(extent.evaluate(rows.sizes));
  strided.shape.insert(strided.shape.end(), tensor.row_shape.begin(), tensor.row_shape.end());
  for (const Formula& stride : tensor.strides)
    strided.strides.push_back(stride.evaluate(rows.sizes));
  const Tensor dense = Tensor::over(tensor.dtype, strided.shape, joined);
  copy_elements(is_result ? dense : strided, is_result ? strided : dense);
}

void run_joined_kernel(const Program::Join& join, std::span<const RowSpan> calls, Tensor& buffer) {
  const Launch& first = *calls[0].launch;
  const int64_t threads = first.context->threads;
  std::array<int64_t, 2> sizes = {calls.back().first + calls.back().count, threads};
  const auto form = std::find_if(join.forms.begin(), join.forms.end() - 1,
                                 [&](const auto& each) { return sizes[0] <= each.rows; });

  // The scratch comes first in the buffer, and then the rows of each tensor.
  const size_t tensors = join.tensors.size();
  std::vector<int64_t> starts = {form->scratch_bytes.evaluate(sizes) * threads};
  for (const JoinedTensor& tensor : join.tensors) {
    const int64_t bytes = tensor.is_shared ? 0 : sizes[0] * bytes_of_row(tensor);
    starts.push_back(starts.back() + round_up(bytes, abi::kArenaAlignment));
  }
  if (buffer.data == nullptr || buffer.byte_count() < starts.back())
    buffer = Tensor::allocate(DType::U8, {starts.back()});
  std::vector<int64_t> words(first.arguments, first.arguments + abi::kFirstTensor + tensors);
  words[abi::kScratch] = reinterpret_cast<int64_t>(buffer.data);
  for (size_t i = 0; i < tensors; ++i) {
    if (!join.tensors[i].is_shared)
      words[abi::kFirstTensor + i] = reinterpret_cast<int64_t>(buffer.data + starts[i]);
  }

  const auto copy = [&](size_t from, size_t to) {
    const int64_t steps = (starts[to] - starts[from]) / std::ssize(calls) / kCopiedBytesForStep;
    for_each_row(threads, std::ssize(calls), steps, [&](int64_t call) {
      for (size_t i = from; i < to; ++i) {
        if (!join.tensors[i].is_shared) copy_rows(join, i, calls[call], buffer.data + starts[i]);
      }
    });
  };
  copy(0, tensors - 1);
  abi::Context context{.sizes = sizes.data(), .threads = threads};
  const int64_t task = first.arguments[abi::kFirstTensor + tensors + (form - join.forms.begin())];
  run_tiles(&context, reinterpret_cast<abi::Task>(task), words.data(), form->tiles.evaluate(sizes));
  copy(tensors - 1, tensors);
}

}  // namespace

void launch_side_by_side(std::span<const Launch> launches) {
  if (launches.empty()) return;
  std::vector<int64_t> starts = {0};
  for (const Launch& launch : launches) starts.push_back(starts.back() + launch.tiles);
  const abi::Task task = [](abi::Context* context, const int64_t* firsts, int64_t tile,
                            int64_t previous, int64_t thread) {
    const auto& all = *static_cast<std::span<const Launch>*>(context->host);
    const int64_t* first = std::upper_bound(firsts, firsts + all.size(), tile) - 1;
    const Launch& own = all[first - firsts];
    // Each call has scratch of its own, so another call's tile has left nothing to keep.
    const bool continues = previous >= first[0] && previous < first[1];
    own.task(own.context, own.arguments, tile - *first, continues ? previous - *first : -1, thread);
  };
  abi::Context context{.threads = launches[0].context->threads, .host = &launches};
  run_tiles(&context, task, starts.data(), starts.back());
}

void launch_joined(const Program& program, const Program::Join& join,
                   std::span<const Launch> launches, Tensor& buffer) {
  std::vector<Launch> alone;
  std::vector<RowSpan> waiting;
  int64_t total = 0;
  for (const Launch& launch : launches) {
    RowSpan rows{&launch, {launch.context->sizes, program.sizes.size()}, 0, 1};
    for (const Formula& extent : join.rows) rows.count *= extent.evaluate(rows.sizes);
    if (rows.count >= kRowsToRunAlone) {
      alone.push_back(launch);
    } else {
      waiting.push_back(rows);
      total += rows.count;
    }
  }
  // Groups of about equal size keep the buffer small, and leave none with only a few rows.
  const int64_t share = total == 0 ? 0 : ceil_divide(total, ceil_divide(total, join.most_rows));
  for (auto first = waiting.begin(); first != waiting.end();) {
    auto end = first;
    for (int64_t rows = 0; end != waiting.end() && rows < share; rows += end++->count)
      end->first = rows;
    if (end - first == 1) {
      alone.push_back(*first->launch);
    } else {
      run_joined_kernel(join, {first, end}, buffer);
    }
    first = end;
  }
  launch_side_by_side(alone);
}

}  // namespace insitu
