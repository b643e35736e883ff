#include "emit/codegen.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>

#include <algorithm>

#include "emit/target.h"
#include "emit/translate.h"
#include "support/parallel.h"

namespace insitu {
namespace {

/// Functions are compiled in batches, each on any thread. Their sizes are in instructions.
constexpr size_t kSmallestBatch = 1000;
constexpr size_t kLargestBatch = 6000;
constexpr size_t kFewestBatches = 12;

using Batch = std::vector<const loops::Function*>;

/// One LLVM module, with the machine that it is for.
class Unit {
 public:
  Unit(const Batch& batch, const loops::Module& source, const Target& target,
       const std::string& prefix)
      : module_("insitu", context_) {
    register_llvm_targets();
    std::string problem;
    const llvm::Target* kind = llvm::TargetRegistry::lookupTarget(target.triple, problem);
    if (kind == nullptr) fail("cannot make code for {}: {}", target.triple, problem);
    machine_.reset(kind->createTargetMachine(target.triple, target.cpu, target.features, {},
                                             llvm::Reloc::PIC_));
    module_.setTargetTriple(target.triple);
    module_.setDataLayout(machine_->createDataLayout());
    for (const loops::Function* function : batch) {
      llvm::Function* made = translate(*function, source, target, prefix, module_);
      made->setDoesNotThrow();
      made->addFnAttr("prefer-vector-width", std::to_string(8 * target.vector_bytes));
      made->addFnAttr("min-legal-vector-width", std::to_string(8 * target.vector_bytes));
      // An entry is one long list of calls, which LLVM would be slow to improve, and to no gain.
      if (function->parameters.size() == 1) {
        made->addFnAttr(llvm::Attribute::OptimizeNone);
        made->addFnAttr(llvm::Attribute::NoInline);
      }
    }
    llvm::raw_string_ostream report(problem);
    if (llvm::verifyModule(module_, &report)) throw InternalError("invalid LLVM IR: " + problem);
    // The loops arrive tiled, vectorised and hoisted, so little is left but to make registers.
    llvm::legacy::PassManager passes;
    passes.add(llvm::createSROAPass());
    passes.add(llvm::createEarlyCSEPass());
    passes.add(llvm::createCFGSimplificationPass());
    passes.add(llvm::createDeadCodeEliminationPass());
    passes.run(module_);
  }

  std::string text() const {
    std::string text;
    llvm::raw_string_ostream(text) << module_;
    return text;
  }

  std::string compile(llvm::CodeGenFileType type) {
    llvm::SmallString<0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    llvm::legacy::PassManager passes;
    ensure(!machine_->addPassesToEmitFile(passes, stream, nullptr, type),
           "LLVM can emit for the target");
    passes.run(module_);
    return std::string(bytes);
  }

 private:
  llvm::LLVMContext context_;
  llvm::Module module_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

Batch all_functions(const loops::Module& module) {
  Batch batch;
  for (const auto* functions : {&module.entries, &module.tasks}) {
    for (const loops::Function& function : *functions) batch.push_back(&function);
  }
  return batch;
}

}  // namespace

std::vector<std::string> emit_objects(const loops::Module& module, const Target& target,
                                      const std::string& prefix) {
  // The largest go first and small modules are cut finer, so that threads finish together.
  Batch functions = all_functions(module);
  auto size_of = [](const loops::Function* function) { return function->instructions.size(); };
  std::ranges::stable_sort(functions, std::greater<>(), size_of);
  size_t total = 0;
  for (const loops::Function* function : functions) total += size_of(function);
  size_t batch_size = std::clamp(total / kFewestBatches, kSmallestBatch, kLargestBatch);
  std::vector<Batch> batches;
  size_t filled = batch_size;
  for (const loops::Function* function : functions) {
    if (filled >= batch_size) {
      batches.emplace_back();
      filled = 0;
    }
    batches.back().push_back(function);
    filled += size_of(function);
  }
  std::vector<std::string> objects(batches.size());
  in_parallel(batches.size(), 1, [&](size_t i) {
    objects[i] =
        Unit(batches[i], module, target, prefix).compile(llvm::CodeGenFileType::ObjectFile);
  });
  return objects;
}

std::string emit_llvm(const loops::Module& module, const Target& target) {
  return Unit(all_functions(module), module, target, "").text();
}

std::string emit_assembly(const loops::Module& module, const Target& target) {
  return Unit(all_functions(module), module, target, "")
      .compile(llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace insitu
