# libFuzzer targets for the readers. `make fuzz` builds and runs them.

function(insitu_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;USES")
  add_executable(fuzz_${name} ${name}.cpp ${ARG_SOURCES})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzz_${name} PRIVATE ${ARG_USES})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -static-libsan)
endfunction()

insitu_fuzzer(artifact USES insitu::runtime)
insitu_fuzzer(checkpoint USES insitu::driver)
insitu_fuzzer(gguf USES insitu::driver)
insitu_fuzzer(npy SOURCES ../../src/cli/npy.cpp ../../src/cli/npz.cpp USES insitu::runtime ${LIBZIP})
insitu_fuzzer(onnx USES insitu::driver)
insitu_fuzzer(relax USES insitu::driver)
