#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/call.h"

namespace insitu {

/// The compiled forms of one model. They have the same inputs and outputs, and share a state.
///
/// A variant's condition is its own signature and the assumptions that its code tests. A call goes
/// to the one that fixes the most of what it gives, and on to the next if it breaks an assumption.
class VariantSet {
 public:
  using Variant = std::shared_ptr<const Executable>;

  /// The first stands for the model wherever one signature or one plan is wanted.
  explicit VariantSet(std::vector<Variant> variants);
  static VariantSet load(std::vector<Program> programs, int64_t threads);

  const std::vector<Variant>& all() const { return variants_; }
  /// As a call tries them.
  const std::vector<Variant>& by_preference() const { return preferred_; }
  /// For an artifact. Valid while this set is.
  std::vector<const Program*> programs() const;

  /// Calls `attempt` on each variant that `fits` until one serves, and gives it, or else null.
  /// Throws BrokenAssumption if an attempt has left the call's inputs unfit for another.
  template <typename Fits, typename Attempt>
  Variant dispatch(CallOptions& options, const Fits& fits, const Attempt& attempt) const {
    for (const Variant& variant : preferred_) {
      const Program& program = variant->program();
      if (!fits(program) || (options.state != nullptr && !options.state->fits(program))) continue;
      try {
        attempt(variant);
        return variant;
      } catch (const BrokenAssumption& broken) {
        if (broken.overwrote_input) throw;
        if (broken.random) options.random_state = broken.random;
      } catch (const SizeConflict&) {
        continue;
      }
    }
    return nullptr;
  }

  /// As `call`, in the variant that serves the arguments. Gives null if there is none.
  Variant run(std::span<const Argument> arguments, std::vector<Tensor>& outputs,
              CallOptions& options) const;

 private:
  std::vector<Variant> variants_;
  std::vector<Variant> preferred_;
};

/// Whether the argument has the rank, the extents and the values that the input was compiled for.
bool fits_input(const Program::Port& input, const Argument& argument);

}  // namespace insitu
