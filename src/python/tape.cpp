// What the PyTorch back end needs besides a Model.

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "python/bindings.h"
#include "runtime/thread_pool.h"
#include "tape/file_watch.h"

namespace insitu::python {
namespace {

/// Keeps the object alive. Any thread may let go of it.
std::shared_ptr<void> owner_of(nb::handle object) {
  return {object.inc_ref().ptr(), [](void* held) {
            const nb::gil_scoped_acquire gil;
            nb::handle(static_cast<PyObject*>(held)).dec_ref();
          }};
}

/// A tensor over the bytes of a dense NumPy array, which it keeps alive.
Tensor borrow_array(nb::handle array) {
  nb::dict one;
  one["constant"] = array;
  const Arguments arguments(one);
  const Argument& given = arguments.span()[0];
  if (!given.is_native()) return given.to_tensor();
  return Tensor::over(given.dtype, {given.shape.begin(), given.shape.end()}, given.data,
                      owner_of(array));
}

PinnedSource tape_source(const nb::bytes& text, nb::handle name, const nb::list& arrays) {
  PinnedSource::Parts source{PinnedSource::Format::Tape, from_str(name),
                             PinnedFile(Bytes::holding(std::string(text.c_str(), text.size())))};
  for (const nb::handle array : arrays) source.constants.push_back(borrow_array(array));
  return PinnedSource(std::move(source));
}

/// A row-major array over memory that `owner` keeps alive.
nb::object array_at(uintptr_t address, const char* dtype, nb::handle shape, nb::handle owner) {
  static std::max_align_t nowhere;  // NumPy would allocate for a null address.
  std::vector<int64_t> extents;
  for (const nb::handle extent : shape) extents.push_back(nb::cast<int64_t>(extent));
  const std::optional<DType> type = dtype_named(dtype);
  if (!type) fail("insitu has no type {}", dtype);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* data = address != 0 ? reinterpret_cast<void*>(address) : &nowhere;
  return to_array(Tensor::over(*type, std::move(extents), data, owner_of(owner)));
}

/// Tells which of many arrays were rewritten since it was made.
class Watch {
 public:
  explicit Watch(const nb::list& arrays) {
    for (const nb::handle array : arrays) {
      tensors_.push_back(borrow_array(array));
      hashes_.push_back(hash_of(tensors_.back()));
      for (const std::string_view sample : samples_of(tensors_.back())) {
        samples_.push_back({tensors_.size() - 1, sample});
        saved_ += sample;
      }
    }
  }

  /// Reads all of the array.
  bool differs(size_t position) const {
    return hash_of(tensors_.at(position)) != hashes_[position];
  }

  /// Quick, for it compares only samples of a large array.
  nb::list glance() const {
    nb::list positions;
    std::string_view saved = saved_;
    for (const auto& [position, bytes] : samples_) {
      if (!saved.starts_with(bytes)) positions.append(position);
      saved.remove_prefix(bytes.size());
    }
    return positions;
  }

 private:
  static uint64_t hash_of(const Tensor& tensor) {
    return XXH3_64bits(tensor.data, tensor.byte_count());
  }

  static std::vector<std::string_view> samples_of(const Tensor& tensor) {
    constexpr size_t kMostWhole = 4096;
    constexpr size_t kSamples = 8;
    constexpr size_t kWidth = 32;
    const std::string_view all(reinterpret_cast<const char*>(tensor.data), tensor.byte_count());
    if (all.size() <= kMostWhole) return {all};
    std::vector<std::string_view> samples(kSamples);
    for (size_t i = 0; i < kSamples; ++i)
      samples[i] = all.substr((all.size() - kWidth) * i / (kSamples - 1), kWidth);
    return samples;
  }

  struct Sample {
    size_t position = 0;
    std::string_view bytes;
  };

  std::vector<Tensor> tensors_;
  std::vector<uint64_t> hashes_;
  std::vector<Sample> samples_;
  std::string saved_;
};

}  // namespace

void bind_tape(nb::module_& module) {
  module.def("tape_source", tape_source);
  module.def("array_at", array_at);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  module.def("use_team", [](uintptr_t address) { use_team(reinterpret_cast<Team>(address)); });
  nb::class_<Watch>(module, "Watch")
      .def(nb::init<const nb::list&>())
      .def("differs", &Watch::differs)
      .def("glance", &Watch::glance);
  nb::class_<FileWatch>(module, "FileWatch")
      .def(nb::init<>())
      .def("add", &FileWatch::add)
      .def("changed", [](FileWatch& watch) {
        nb::list numbers;
        for (const size_t number : watch.changed()) numbers.append(number);
        return numbers;
      });
}

}  // namespace insitu::python
