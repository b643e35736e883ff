#include <fcntl.h>
#include <lld/Common/CommonLinkerContext.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <future>
#include <mutex>
#include <new>
#include <optional>

#include "emit/llvm/parts.h"
#include "support/error.h"
#include "support/file.h"
#include "support/residency.h"

LLD_HAS_DRIVER(elf)

namespace insitu::llvm_backend {
namespace {

/// More than lld takes, beside a few copies of the objects. It could not recover from a shortage.
constexpr size_t kBytesToLink = size_t{32} << 20;
/// More than the headers, tables and padding that lld adds to the objects.
constexpr size_t kMostAddedBytes = size_t{256} << 10;

/// Collects lld's output in memory. lld would make a temporary file beside any regular one, but
/// writes straight into a pipe.
class OutputPipe {
 public:
  /// The output will have at most so many bytes.
  explicit OutputPipe(size_t most_bytes) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot link: {}", std::strerror(errno));
    read_end_.emplace(ends[0]);
    write_end_.emplace(ends[1]);
    try {
      contents_ = std::async(std::launch::async, drain, ends[0]);
    } catch (const std::system_error& error) {
      // With no thread to drain it, the pipe must have room for all.
      if (most_bytes > INT_MAX || fcntl(ends[1], F_SETPIPE_SZ, static_cast<int>(most_bytes)) < 0)
        fail("cannot start a thread to link with: {}", error.what());
      contents_ = std::async(std::launch::deferred, drain, ends[0]);
    }
  }

  std::string path() const { return fmt::format("/proc/self/fd/{}", write_end_->number); }

  std::string finish() {
    write_end_.reset();
    return contents_.get();
  }

 private:
  static std::string drain(int descriptor) {
    std::string contents;
    std::array<char, 1 << 16> buffer{};
    bool is_whole = true;
    while (const ssize_t count = read(descriptor, buffer.data(), buffer.size())) {
      try {
        if (count > 0) contents.append(buffer.data(), count);
      } catch (const std::bad_alloc&) {
        is_whole = false;  // lld would wait for ever if nothing read the rest.
      }
    }
    if (!is_whole) throw std::bad_alloc();
    return contents;
  }

  // The write end closes first, which ends the thread that the future then waits for.
  std::optional<Descriptor> read_end_;
  std::future<std::string> contents_;
  std::optional<Descriptor> write_end_;
};

/// lld ends the process after some errors, once it has printed them. So the first one throws.
class ThrowingStream : public llvm::raw_ostream {
 public:
  ThrowingStream() : raw_ostream(/*unbuffered=*/true) {}

 private:
  void write_impl(const char* start, size_t size) override {
    const std::string_view text(start, size);
    if (text.find("error: ") != std::string_view::npos)
      throw InternalError(fmt::format("linking failed: {}", text));
  }
  uint64_t current_pos() const override { return 0; }
};

void run_lld(const std::vector<std::string>& arguments) {
  std::vector<const char*> argv;
  argv.reserve(arguments.size());
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  ThrowingStream stream;

  static std::mutex lld_has_global_state;
  const std::lock_guard lock(lld_has_global_state);
  try {
    ensure(lld::lldMain(argv, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0,
           "lld says why it fails");
  } catch (const InternalError&) {
    lld::CommonLinkerContext::destroy();
    throw;
  }
}

}  // namespace

std::string link(const std::vector<std::string>& objects, LinkOutput output) {
  size_t bytes = 0;
  for (const std::string& object : objects) bytes += object.size();
  if (!has_address_space(kBytesToLink + 4 * bytes)) throw std::bad_alloc();
  OutputPipe pipe(2 * bytes + kMostAddedBytes);
  // With one thread lld starts none, so the process can still fork.
  std::vector<std::string> arguments = {"ld.lld", "--threads=1", "--no-mmap-output-file", "-o",
                                        pipe.path()};
  if (output == LinkOutput::SharedObject) {
    arguments.insert(arguments.end(), {"-shared", "-Bsymbolic", "-z", "now", "-z", "noexecstack"});
  } else {
    arguments.emplace_back("--relocatable");
  }
  std::vector<Descriptor> files;
  for (const std::string& object : objects) {
    const int file = files.emplace_back(memfd_create("object", MFD_CLOEXEC)).number;
    if (file < 0 || !write_all(file, object)) fail("cannot link: {}", std::strerror(errno));
    arguments.push_back(fmt::format("/proc/self/fd/{}", file));
  }
  run_lld(arguments);
  return pipe.finish();
}

}  // namespace insitu::llvm_backend
