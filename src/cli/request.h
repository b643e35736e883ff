#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "driver/options.h"
#include "session/cache_folder.h"

namespace insitu::cli {

/// The command line is wrong.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A command line, parsed.
struct Request {
  std::string command;
  std::string model;
  CompileOptions options;
  std::vector<std::string> compile_flags;  ///< Those given that only a compile can honour.
  std::optional<double> max_error;
  std::vector<std::string> sample_files;
  std::map<std::string, int64_t> at;
  CacheUse cache_use = CacheUse::Default;
  std::string cache_folder;
  bool mmap = false;

  std::vector<std::string> input_archives;
  std::vector<std::string> input_files;  ///< NAME=FILE.
  bool random_inputs = false;
  std::optional<uint64_t> seed;

  std::string output;
  std::string bundle;
  std::string name;
  std::string html;
  std::string emit = "relax";
  std::vector<std::string> passes;
  std::vector<std::string> print_after;
  int64_t repeat = 0;  ///< Zero if it was not given.
  double seconds = 2;
  bool strict = true;
  bool json = false;
  bool profile = false;
  bool poison = false;
  bool flush_subnormals = false;
  bool verbose = false;
};

/// Gives nothing if it has printed the help or the version. Throws UsageError.
std::optional<Request> parse_request(const std::vector<std::string>& arguments);

/// Reads the flags that stand before a program which is to run with insitu in the place of ONNX
/// Runtime, and gives how many words they are. Throws UsageError.
size_t parse_launch_flags(const std::vector<std::string>& words, Request& request);

}  // namespace insitu::cli
