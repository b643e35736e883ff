#include "session/save.h"

#include <algorithm>
#include <list>
#include <set>

#include "runtime/artifact.h"
#include "session/assumptions.h"

namespace insitu {
namespace {

/// Each costs a compile.
constexpr size_t kMostOrdinaryVariants = 8;

using InputSizes = std::map<std::string, int64_t>;
using SizeNames = std::set<std::string>;

/// The sets of sizes that an ordinary call may have at 1, the likeliest first: those at one axis of
/// the inputs, as the batches are; each that the model names; and all. An unnamed size most likely
/// equals its like in another input, so it is never 1 alone.
std::vector<SizeNames> sizes_that_may_be_one(const Program& program, const PinnedSource& source) {
  std::vector<SizeNames> sets;
  SizeNames all;
  for (const Program::Port& input : program.signature.inputs) {
    sets.resize(std::max(sets.size(), input.shape.size()));
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis].size < 0) continue;
      sets[axis].insert(input.shape[axis].text);
      all.insert(input.shape[axis].text);
    }
  }
  SizeNames named;
  for (const ModelInterface::Value& input : source.interface().inputs) {
    for (const ModelInterface::Dimension& dimension : input.shape) named.insert(dimension.name);
  }
  for (const std::string& name : all) {
    if (named.contains(name) || source.format() != PinnedSource::Format::Onnx)
      sets.push_back({name});
  }
  sets.push_back(all);
  return sets;
}

/// Two guesses at a call that has no size of 1. Sizes that must be equal are so in the first, and
/// a branch that was guessed from the typical sizes is taken in the second.
std::array<InputSizes, 2> usual_sizes(const Program& program) {
  constexpr int64_t kAnySize = 8;
  std::array<InputSizes, 2> usual;
  for (const Program::Size& size : program.sizes) {
    if (!size.from_input) continue;
    usual[0][size.name] = kAnySize;
    usual[1][size.name] = std::max<int64_t>(size.typical, 2);
  }
  return usual;
}

class OrdinaryVariants {
 public:
  OrdinaryVariants(const Compiler& compiler, Reading& reading)
      : compiler_(compiler), reading_(reading) {}

  void add_those_of(const Program& program, const ImportOptions& import) {
    const std::array<InputSizes, 2> guesses = usual_sizes(program);
    for (const SizeNames& ones : sizes_that_may_be_one(program, compiler_.source())) {
      for (const InputSizes& usual : guesses) {
        if (ones.empty() || tried_.size() == kMostOrdinaryVariants) continue;
        InputSizes sizes = usual;
        for (const std::string& name : ones) sizes[name] = 1;
        try {
          add_for(import, usual, sizes);
        } catch (const Error& error) {
          // Any such fault means that the model is not valid at these sizes.
          if (error.code() != ErrorCode::Failed && error.code() != ErrorCode::Unsupported) throw;
        }
      }
    }
  }

  const std::list<Program>& programs() const { return programs_; }

 private:
  /// Follows the revisions that a call of these sizes would lead to.
  void add_for(const ImportOptions& start, const InputSizes& usual, const InputSizes& sizes) {
    ImportOptions import = start;
    while (const std::optional<BrokenAssumption> broken =
               assumptions_of(import).first_broken(usual, sizes)) {
      std::optional<ImportOptions> revised = assumptions_of(import).revise(import, *broken);
      if (!revised) return;
      import = std::move(*revised);
    }
    const std::string key = variant_key(import);
    if (key == variant_key(start) || !tried_.insert(key).second) return;
    for (Program& program : compiler_.compile(import, reading_))
      programs_.push_back(std::move(program));
  }

  const Assumptions& assumptions_of(const ImportOptions& import) {
    const std::string key = variant_key(import);
    if (!assumptions_.contains(key)) assumptions_.emplace(key, compiler_.read(import, reading_));
    return assumptions_.at(key);
  }

  const Compiler& compiler_;
  Reading& reading_;
  std::map<std::string, Assumptions> assumptions_;
  std::set<std::string> tried_;
  std::list<Program> programs_;
};

bool assumes_of_inputs(const Program& program) {
  return std::ranges::any_of(program.faults, [&](const Program::Fault& fault) {
    return fault.assumed && std::ranges::all_of(fault.sizes, [&](int64_t size) {
             return program.sizes[size].from_input;
           });
  });
}

bool is_same_variant(const Program& a, const Program& b) {
  const auto same_input = [](const Program::Port& x, const Program::Port& y) {
    return type_text(x) == type_text(y) && x.known_bytes == y.known_bytes;
  };
  return a.code.view == b.code.view &&
         std::ranges::equal(a.signature.inputs, b.signature.inputs, same_input);
}

}  // namespace

void save_artifact(const Compiler& compiler, std::vector<const Program*> programs,
                   std::span<const CompiledImport> roots, Reading& reading,
                   const std::string& path) {
  AtomicFile file(path);
  OrdinaryVariants ordinary(compiler, reading);
  try {
    for (const auto& [import, program] : roots) {
      if (assumes_of_inputs(*program)) ordinary.add_those_of(*program, import);
    }
  } catch (const Error& error) {
    // The artifact may be all that is left of the model, so it is still written.
    if (error.code() != ErrorCode::SourceGone) throw;
    if (compiler.options().on_warning) {
      compiler.options().on_warning(
          fmt::format("the source of '{}' has changed, so the artifact has only the variants that "
                      "were compiled before",
                      compiler.source().name()));
    }
  }
  for (const Program& added : ordinary.programs()) {
    const auto is_same = [&](const Program* known) { return is_same_variant(*known, added); };
    if (std::ranges::none_of(programs, is_same)) programs.push_back(&added);
  }
  write_artifact(compiler.source().interface(), programs,
                 [&](std::string_view piece) { file.write(piece); });
  file.commit();
}

}  // namespace insitu
