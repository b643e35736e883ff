#include "session/save.h"

#include <algorithm>
#include <list>
#include <set>

#include "driver/pipeline.h"
#include "runtime/artifact.h"
#include "session/assumptions.h"
#include "support/suggest.h"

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

/// The variants for one CPU, and those of them that only the artifact needs.
class SavedVariants {
 public:
  SavedVariants(const Compiler& compiler, Reading& reading)
      : compiler_(compiler), reading_(reading), ordinary_(compiler, reading) {}

  /// Those that there are already.
  void adopt(CpuVariants programs, std::span<const CompiledImport> imports) {
    variants_ = std::move(programs);
    try {
      for (const auto& [import, program, is_root] : imports) {
        if (is_root && assumes_of_inputs(*program)) ordinary_.add_those_of(*program, import);
      }
    } catch (const Error& error) {
      // The artifact may be all that is left of the model, so it is still written.
      if (error.code() != ErrorCode::SourceGone) throw;
      if (compiler_.options().on_warning) {
        compiler_.options().on_warning(fmt::format(
            "the source of '{}' has changed, so the artifact has only the variants that "
            "were compiled before",
            compiler_.source().name()));
      }
    }
    for (const Program& added : ordinary_.programs()) {
      const auto is_same = [&](const Program* known) { return is_same_variant(*known, added); };
      if (std::ranges::none_of(variants_, is_same)) variants_.push_back(&added);
    }
  }

  /// The counterparts of another CPU's.
  void compile(std::span<const CompiledImport> others) {
    std::vector<CompiledImport> imports;
    CpuVariants programs;
    for (const CompiledImport& other : others) {
      const std::vector<Program>& compiled =
          compiled_.emplace_back(compiler_.compile(other.import, reading_));
      imports.push_back({other.import, compiled.data(), other.is_root});
      std::ranges::copy(addresses_of(compiled), std::back_inserter(programs));
    }
    adopt(std::move(programs), imports);
  }

  const CpuVariants& variants() const { return variants_; }

 private:
  const Compiler& compiler_;
  Reading& reading_;
  OrdinaryVariants ordinary_;
  std::list<std::vector<Program>> compiled_;
  CpuVariants variants_;
};

void require_every_cpu(const Compiler& compiler) {
  const PinnedSource& source = compiler.source();
  if (source.format() == PinnedSource::Format::Artifact && !compiler.options().cpus.empty())
    fail_at({.file = source.name()},
            "code for more CPUs needs the model's source, not an artifact");
  if (source.parts().other_cpus.empty()) return;
  fail_at({.file = source.name()}, ErrorCode::Unsupported,
          "only this machine's code was loaded, so saving would lose that for {}; copy the file "
          "instead",
          list_names(source.parts().other_cpus));
}

}  // namespace

void save_artifact(const Compiler& compiler, std::vector<const Program*> programs,
                   std::span<const CompiledImport> imports, Reading& reading,
                   const std::string& path) {
  require_every_cpu(compiler);
  AtomicFile file(path);
  const Program& own = *programs.at(0);
  std::list<Compiler> compilers;
  std::list<SavedVariants> saved;
  saved.emplace_back(compiler, reading).adopt(std::move(programs), imports);

  // The CPUs stay in the order that they were named in, so the bytes are the same on any machine.
  std::vector<CpuVariants> cpus;
  std::set<std::pair<std::string, std::string>> done;
  for (const std::string& name : compiler.options().cpus) {
    CompileOptions options = compiler.options();
    options.cpu = name;
    const Target target = target_of(options);
    if (!done.emplace(target.cpu, target.features).second) continue;
    if (target.cpu == own.cpu && target.features == own.features) {
      cpus.push_back(saved.front().variants());
      continue;
    }
    saved.emplace_back(compilers.emplace_back(compiler.with(std::move(options))), reading)
        .compile(imports);
    cpus.push_back(saved.back().variants());
  }
  if (cpus.empty()) cpus.push_back(saved.front().variants());
  write_artifact(compiler.source().interface(), cpus,
                 [&](std::string_view piece) { file.write(piece); });
  file.commit();
}

}  // namespace insitu
