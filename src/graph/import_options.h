#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "index/identity.h"
#include "runtime/tensor.h"
#include "support/error.h"

namespace insitu {

/// The message of the requirement that a guessed branch is the one that a call takes.
constexpr const char* kOtherBranch = "the call takes a branch that was not compiled";

/// A branch that a reader chose with nothing to go by.
struct Guess {
  Identity condition;
  bool taken = false;
};

/// What a reader needs besides the model.
struct ImportOptions {
  std::string entry = "main";
  std::map<std::string, int64_t> dims;      ///< Sizes to fix.
  std::map<std::string, int64_t> max_dims;  ///< Sizes to bound.
  /// Inputs to take for constants. They stay in the signature.
  std::map<std::string, Tensor> known_inputs;
  /// A name for each dimension of an ONNX input, which gives its rank. An empty one is as declared.
  std::map<std::string, std::vector<std::string>> input_dims;
  /// The values to assume for sizes that data decides and for conditions. Each call tests them,
  /// so a wrong one never gives a wrong result.
  std::map<Identity, int64_t> assumed;
  /// Whether caches stay in a state, so that one with a window need not be a buffer of fixed size.
  bool has_state = false;
  std::vector<Guess>* guesses = nullptr;  ///< If given, each guess is appended.
};

/// The model's structure depends on the values of these inputs: read it again with them known.
class NeedsInputValues : public Error {
 public:
  NeedsInputValues(std::vector<std::string> names, std::string message, Place place)
      : Error(std::move(message), std::move(place)), inputs(std::move(names)) {}

  std::vector<std::string> inputs;
  bool ranks_suffice = false;  ///< They declare no rank, and belong in `input_dims`.
};

/// "dims={'n': 1} (--dim n=1)". A negative value is left for the user to choose.
std::string spell_dims(const std::map<std::string, int64_t>& dims);

}  // namespace insitu
