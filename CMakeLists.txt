cmake_minimum_required(VERSION 3.25)
project(insitu VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The time goes into generated code and LLVM, so -O1 costs little and builds much faster.
set(CMAKE_CXX_FLAGS_RELEASE -O1)
# Most of a file's time goes into the standard headers, so several files are compiled as one. Two
# files of a target must therefore not define the same local name.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile several files as one")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)
# Another compiler's new warnings should not stop a user's build.
add_compile_options(-Wall -Wextra $<$<VERSION_LESS:$<CXX_COMPILER_VERSION>,13>:-Werror>
                    -Wno-missing-field-initializers
                    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage> -ffp-contract=off)

set(INSITU_SANITIZERS "" CACHE STRING "What to pass to -fsanitize")
if(INSITU_SANITIZERS)
  add_compile_options(-fsanitize=${INSITU_SANITIZERS} -fno-sanitize-recover=all -g1 -Wno-error)
  add_link_options(-fsanitize=${INSITU_SANITIZERS})
endif()
if(INSITU_SANITIZERS MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Python must preload the sanitizer's library, and the programs that it starts inherit that.
  add_link_options(-shared-libasan)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir OUTPUT_VARIABLE resources
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND CMAKE_BUILD_RPATH ${resources}/lib/linux)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Layer.cmake)

# A call, or a load, spends its own time in these.
set_source_files_properties(src/runtime/sort_keys.cpp src/runtime/suppress_boxes.cpp
  src/runtime/top_k.cpp src/support/checksum.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

# These read every weight, or every logit, so they need vectors.
set_source_files_properties(src/transform/cpu/scale_weights.cpp src/generation/scores.cpp
                            src/generation/sampler.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
set_property(SOURCE src/decoders/encodings.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
set_property(SOURCE src/transform/integer_weights.cpp src/transform/weight_products.cpp
             PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# A compile spends much of its time in these.
set_source_files_properties(src/index/index.cpp src/index/bounds.cpp src/index/counterexample.cpp
                            src/index/divide.cpp src/schedule/cuts.cpp src/schedule/nest.cpp
                            src/schedule/tiling.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

insitu_layer(support USES insitu_fmt Threads::Threads)
insitu_layer(runtime USES support Threads::Threads ${CMAKE_DL_LIBS})
insitu_layer(index USES support)
insitu_layer(kernel USES index runtime)
insitu_layer(graph USES kernel)
insitu_layer(ops USES graph)
insitu_layer(onnx USES ops)
insitu_layer(tape USES ops)
insitu_layer(decoders USES ops)
insitu_layer(tile USES kernel)
insitu_layer(target USES tile)
insitu_layer(schedule USES target)
insitu_layer(transform USES graph schedule)
insitu_layer(plan USES graph tile)
insitu_layer(ragged USES plan schedule)
insitu_layer(report USES plan)
insitu_layer(bytes USES graph)
insitu_layer(memory USES plan bytes)
insitu_layer(partition USES transform memory)
insitu_layer(relax USES ops)
insitu_layer(tvm USES relax bytes)
insitu_layer(check USES plan)
insitu_layer(loops USES plan)
include(cmake/Emit.cmake)
insitu_layer(driver USES tvm onnx tape decoders partition ragged check report emit)
include(cmake/Session.cmake)
insitu_layer(generation USES session)
insitu_layer(narrow USES session)
insitu_layer(cli USES narrow PRIVATE ${LIBZIP})
set_property(SOURCE src/cli/command.cpp PROPERTY COMPILE_DEFINITIONS
             INSITU_VERSION="${PROJECT_VERSION}")
# Parsing flags takes no time, and optimising CLI11 takes long.
set_property(SOURCE src/cli/request.cpp src/cli/bench.cpp PROPERTY COMPILE_OPTIONS -O0)

add_executable(insitu src/cli/main.cpp)
target_link_libraries(insitu PRIVATE insitu::cli)
set_target_properties(insitu PROPERTIES INSTALL_RPATH $ORIGIN/../lib/insitu)
install(TARGETS insitu COMPONENT command)
include(cmake/Runtime.cmake)
option(INSITU_PYTHON "Build the Python module, given an interpreter" ON)
if(INSITU_PYTHON)
  include(cmake/Python.cmake)
endif()

option(INSITU_TESTS "Build the unit tests" ON)
if(INSITU_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
add_subdirectory(bench/memory EXCLUDE_FROM_ALL)
add_subdirectory(bench/scale EXCLUDE_FROM_ALL)
if(INSITU_SANITIZERS MATCHES fuzzer)
  add_subdirectory(tests/fuzz)
endif()
