#include "emit/target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "emit/llvm/parts.h"
#include "runtime/host.h"
#include "support/error.h"
#include "support/suggest.h"

namespace insitu::llvm_backend {
namespace {

using FeatureSet = std::map<std::string, bool>;

llvm::Triple linux_triple(const std::string& given) {
  const llvm::Triple parsed(
      llvm::Triple::normalize(given.empty() ? llvm::sys::getProcessTriple() : given));
  const bool known =
      parsed.getArch() == llvm::Triple::x86_64 || parsed.getArch() == llvm::Triple::aarch64;
  if (!known || !(parsed.isOSLinux() || parsed.getOS() == llvm::Triple::UnknownOS)) {
    fail("cannot compile for '{}'; the targets are x86_64-linux-gnu and aarch64-linux-gnu", given);
  }
  return llvm::Triple(llvm::Triple::getArchTypeName(parsed.getArch()) + "-unknown-linux-gnu");
}

std::unique_ptr<llvm::MCSubtargetInfo> subtarget(const std::string& triple,
                                                 const std::string& cpu) {
  std::string problem;
  const llvm::Target* back_end = llvm::TargetRegistry::lookupTarget(triple, problem);
  ensure(back_end != nullptr, "the target is registered");
  return std::unique_ptr<llvm::MCSubtargetInfo>(back_end->createMCSubtargetInfo(triple, cpu, ""));
}

/// This machine's, unless only the other architecture has a CPU of this name.
llvm::Triple triple_of_cpu(const std::string& cpu) {
  const auto has_cpu = [&](const llvm::Triple& triple) {
    return subtarget(triple.str(), "")->isCPUStringValid(cpu);
  };
  const llvm::Triple own = linux_triple("");
  const llvm::Triple other = linux_triple(own.isX86() ? "aarch64" : "x86_64");
  return !has_cpu(own) && has_cpu(other) ? other : own;
}

FeatureSet features_of_cpu(const std::string& triple, const std::string& cpu) {
  std::vector<std::string> names;
  const auto baseline = subtarget(triple, "");
  for (const auto& known : baseline->getAllProcessorDescriptions()) names.emplace_back(known.Key);
  if (!baseline->isCPUStringValid(cpu)) {
    fail("there is no CPU named '{}' for {}{}", cpu, triple, did_you_mean(cpu, names));
  }
  FeatureSet features;
  for (const auto& feature : subtarget(triple, cpu)->getEnabledProcessorFeatures()) {
    features[feature.Key] = true;
  }
  if (triple.starts_with("x86_64") && !features.contains("64bit")) {
    fail("the CPU '{}' cannot run 64-bit code", cpu);
  }
  return features;
}

/// A virtual machine may hide features that its CPU's name implies, so absent ones are listed too.
FeatureSet features_of_host() {
  if (linux_triple("").isAArch64())
    return aarch64_features(getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
  FeatureSet features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features[feature.getKey().str()] = feature.getValue();
  }
  return features;
}

}  // namespace

Target find_target(const std::string& triple, const std::string& cpu) {
  const bool unnamed = cpu.empty() || cpu == "native";
  const llvm::Triple parsed =
      triple.empty() && !unnamed ? triple_of_cpu(cpu) : linux_triple(triple);
  const bool host = unnamed && parsed == linux_triple("");
  const char* baseline = parsed.isX86() ? "x86-64" : "generic";

  Target target{.triple = parsed.str(), .cpu = unnamed ? baseline : cpu};
  if (host && llvm::sys::getHostCPUName() != "generic") target.cpu = llvm::sys::getHostCPUName();
  FeatureSet features = host ? features_of_host() : features_of_cpu(target.triple, target.cpu);
  target.features = spell_features(features);
  machine::describe_cpu(target);
  if (host) {
    if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
    if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
  }
  // This is how bench/hardware/fit.py tries other costs.
  if (const char* settings = std::getenv("INSITU_COSTS")) target.costs.change(settings);
  return target;
}

}  // namespace insitu::llvm_backend
