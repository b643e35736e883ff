#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>

#include <algorithm>
#include <memory>
#include <new>

#include "emit/llvm/parts.h"
#include "emit/translate.h"
#include "support/error.h"
#include "support/residency.h"

namespace insitu::llvm_backend {
namespace {

/// More than LLVM takes for a batch, and for each of its instructions.
constexpr size_t kBytesForBatch = size_t{16} << 20;
constexpr size_t kBytesForInstruction = 2048;

/// By default LLVM prints an error and ends the process.
void throw_if_error(const llvm::DiagnosticInfo* diagnostic, void* /*unused*/) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  std::string text = "LLVM failed: ";
  llvm::raw_string_ostream stream(text);
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
  throw InternalError(text);
}

/// One LLVM module, with the machine that it is for.
class Unit {
 public:
  void build(const Backend::Batch& batch) {
    context_.setDiagnosticHandlerCallBack(throw_if_error);
    const Target& target = batch.target;
    std::string problem;
    const llvm::Target* kind = llvm::TargetRegistry::lookupTarget(target.triple, problem);
    if (kind == nullptr) fail("cannot make code for {}: {}", target.triple, problem);
    // An entry is one long list of calls, which LLVM would be slow to improve, and to no gain.
    const bool has_only_entries = std::ranges::all_of(
        batch.functions, [](const loops::Function* each) { return each->parameters.size() == 1; });
    // For the loops, the default level adds only a second scheduling, which gains them nothing.
    machine_.reset(kind->createTargetMachine(
        target.triple, target.cpu, target.features, {}, llvm::Reloc::PIC_, std::nullopt,
        has_only_entries ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Less));
    module_.setTargetTriple(target.triple);
    module_.setDataLayout(machine_->createDataLayout());
    for (const loops::Function* function : batch.functions) {
      llvm::Function* made = translate(*function, batch.module, target, batch.prefix, module_);
      made->setDoesNotThrow();
      made->addFnAttr("prefer-vector-width", std::to_string(8 * target.vector_bytes));
      made->addFnAttr("min-legal-vector-width", std::to_string(8 * target.vector_bytes));
    }
    llvm::raw_string_ostream report(problem);
    if (llvm::verifyModule(module_, &report)) throw InternalError("invalid LLVM IR: " + problem);
    // The loops arrive tiled, vectorised and hoisted, so little is left but to make registers.
    cleanup_.add(llvm::createSROAPass());
    cleanup_.add(llvm::createEarlyCSEPass());
    cleanup_.add(llvm::createCFGSimplificationPass());
    cleanup_.add(llvm::createDeadCodeEliminationPass());
    cleanup_.run(module_);
    for (llvm::Function& function : module_) {
      if (!function.isDeclaration()) isolate_inner_loops(function);
    }
  }

  std::string text() const {
    std::string text;
    llvm::raw_string_ostream(text) << module_;
    return text;
  }

  std::string compile(llvm::CodeGenFileType type) {
    ensure(!machine_->addPassesToEmitFile(emission_, stream_, nullptr, type),
           "LLVM can emit for the target");
    emission_.run(module_);
    return std::string(bytes_);
  }

 private:
  llvm::LLVMContext context_;
  llvm::Module module_{"insitu", context_};
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::SmallString<0> bytes_;
  llvm::raw_svector_ostream stream_{bytes_};
  llvm::legacy::PassManager cleanup_;
  llvm::legacy::PassManager emission_;
};

}  // namespace

std::string compile(const Backend::Batch& batch) {
  size_t bytes = kBytesForBatch;
  for (const loops::Function* function : batch.functions)
    bytes += kBytesForInstruction * function->instructions.size();
  if (!has_address_space(bytes)) throw std::bad_alloc();

  auto unit = std::make_unique<Unit>();
  try {
    unit->build(batch);
    if (batch.form == Backend::Form::LlvmIr) return unit->text();
    return unit->compile(batch.form == Backend::Form::Object ? llvm::CodeGenFileType::ObjectFile
                                                             : llvm::CodeGenFileType::AssemblyFile);
  } catch (...) {
    // LLVM does not clean up as an exception passes, so what it was changing cannot be destroyed.
    [[maybe_unused]] const Unit* abandoned = unit.release();
    throw;
  }
}

}  // namespace insitu::llvm_backend
