#include "emit/codegen.h"

#include <malloc.h>

#include <algorithm>

#include "emit/backend.h"
#include "support/parallel.h"

namespace insitu {
namespace {

/// Functions are compiled in batches, each on any thread. Their sizes are in instructions.
constexpr size_t kSmallestBatch = 1000;
constexpr size_t kLargestBatch = 6000;
constexpr size_t kFewestBatches = 12;

using Batch = std::vector<const loops::Function*>;

std::string compile(const Batch& batch, const loops::Module& module, const Target& target,
                    Backend::Form form, const std::string& prefix = "") {
  return call_backend(&Backend::compile, Backend::Batch{batch, module, target, prefix, form});
}

size_t count_instructions(const loops::Function* function) { return function->instructions.size(); }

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
  Batch functions;
  for (const loops::Function& task : module.tasks) functions.push_back(&task);
  std::ranges::stable_sort(functions, std::greater<>(), count_instructions);
  size_t total = 0;
  for (const loops::Function* function : functions) total += count_instructions(function);
  size_t batch_size = std::clamp(total / kFewestBatches, kSmallestBatch, kLargestBatch);
  std::vector<Batch> batches(1);
  for (const loops::Function& entry : module.entries) batches[0].push_back(&entry);
  size_t filled = batch_size;
  for (const loops::Function* function : functions) {
    if (filled >= batch_size) {
      batches.emplace_back();
      filled = 0;
    }
    batches.back().push_back(function);
    filled += count_instructions(function);
  }
  std::vector<std::string> objects(batches.size());
  in_parallel(batches.size(), 1, [&](size_t i) {
    objects[i] = compile(batches[i], module, target, Backend::Form::Object, prefix);
  });
  return objects;
}

void evict_code_generator(const loops::Module& module) {
  size_t total = 0;
  for (const loops::Function* function : all_functions(module))
    total += count_instructions(function);
  if (total < kLargestBatch) return;
  const ForkGuard guard;
  backend().evict();
  malloc_trim(0);
}

std::string emit_llvm(const loops::Module& module, const Target& target) {
  return compile(all_functions(module), module, target, Backend::Form::LlvmIr);
}

std::string emit_assembly(const loops::Module& module, const Target& target) {
  return compile(all_functions(module), module, target, Backend::Form::Assembly);
}

}  // namespace insitu
