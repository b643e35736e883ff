#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/advice.h"
#include "runtime/named_call.h"

namespace insitu {

/// The compiled forms of one model. They have the same inputs and outputs, and share a state.
///
/// A variant's condition is its own signature and the assumptions that its code tests. A call goes
/// to the one that fixes the most of what it gives, and on to the next if it breaks an assumption.
class VariantSet {
 public:
  using Variant = std::shared_ptr<const Executable>;
  /// Makes or prepares a call of this variant.
  using Attempt = std::function<void(const Variant&)>;

  /// The first stands for the model wherever one signature or one plan is wanted.
  explicit VariantSet(std::vector<Variant> variants);
  static VariantSet load(std::vector<Program> programs, int64_t threads);

  const std::vector<Variant>& all() const { return variants_; }
  /// As a call tries them.
  const std::vector<Variant>& by_preference() const { return preferred_; }
  /// For an artifact. Valid while this set is.
  std::vector<const Program*> programs() const;

  /// Calls `attempt` on each variant that `fits` until one serves, and gives it, or else null.
  /// Throws Error if an attempt has left the call's inputs unfit for another.
  template <typename Fits, typename Attempt>
  Variant dispatch(CallOptions& options, const Fits& fits, const Attempt& attempt) const {
    Miss ignored;
    return dispatch(options, fits, attempt, ignored);
  }
  /// The same where no more can be compiled. If none serves, it throws an Error that says why, with
  /// the least that would cure it.
  template <typename Fits, typename Attempt>
  Variant serve(CallOptions& options, const Fits& fits, const Attempt& attempt) const {
    Miss miss;
    if (Variant served = dispatch(options, fits, attempt, miss)) return served;
    if (miss.variant) refuse(miss);
    // None takes such arguments, and the first says why.
    attempt(variants_[0]);
    return variants_[0];
  }

  /// `dispatch` and `serve` among the variants that take these arguments.
  Variant dispatch(std::span<const Argument> arguments, CallOptions& options,
                   const Attempt& attempt) const;
  Variant serve(std::span<const Argument> arguments, CallOptions& options,
                const Attempt& attempt) const;

 private:
  /// The first variant that took a call's arguments, and why it did not serve them.
  struct Miss {
    Variant variant;
    std::exception_ptr cause;
  };

  template <typename Fits, typename Attempt>
  Variant dispatch(CallOptions& options, const Fits& fits, const Attempt& attempt,
                   Miss& miss) const {
    for (const Variant& variant : preferred_) {
      const Program& program = variant->program();
      if (!fits(program) || (options.state != nullptr && !options.state->fits(program))) continue;
      try {
        attempt(variant);
        return variant;
      } catch (const BrokenAssumption& broken) {
        if (broken.overwrote_input) refuse_to_start_again(broken);
        if (broken.random) options.random_state = broken.random;
        if (!miss.variant) miss = {variant, std::current_exception()};
      } catch (const SizeConflict&) {
        if (!miss.variant) miss = {variant, std::current_exception()};
      }
    }
    return nullptr;
  }
  [[noreturn]] void refuse(const Miss& miss) const;

  std::vector<Variant> variants_;
  std::vector<Variant> preferred_;
};

/// Whether the argument has the rank, the extents and the values that the input was compiled for.
bool fits_input(const Program::Port& input, const Argument& argument);

}  // namespace insitu
