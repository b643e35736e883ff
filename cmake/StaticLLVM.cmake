# Links LLVM statically, so that it loads quickly, a wheel carries it, and no other package's copy
# can interfere.

# lld registers every back end, and Polly, for link-time optimisation, which insitu never asks of
# it. Empty functions in their place keep them out of the binary.
set(stubs "void _Z18getPollyPluginInfov(void) { __builtin_trap(); }\n")
set(unused_targets ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_targets X86 AArch64)
foreach(target IN LISTS unused_targets)
  foreach(part Target TargetInfo TargetMC AsmPrinter AsmParser)
    string(APPEND stubs "void LLVMInitialize${target}${part}(void) {}\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT llvm_stubs.c CONTENT "${stubs}")
add_library(insitu_llvm_stubs OBJECT ${PROJECT_BINARY_DIR}/llvm_stubs.c)

file(GLOB archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
find_library(ZSTD_ARCHIVE libzstd.a REQUIRED)
target_link_libraries(insitu_llvm INTERFACE
  $<TARGET_OBJECTS:insitu_llvm_stubs> -Wl,--start-group ${archives} -Wl,--end-group z ${ZSTD_ARCHIVE})
target_link_options(insitu_llvm INTERFACE LINKER:--gc-sections)
add_dependencies(insitu_llvm insitu_llvm_stubs)
