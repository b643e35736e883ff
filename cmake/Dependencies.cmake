# `make packages` installs all of these on Debian 12.

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_library(LIBZIP zip REQUIRED)
find_file(DLPACK_HEADER dlpack/dlpack.h REQUIRED)
find_file(XXHASH_HEADER xxhash.h REQUIRED)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19/lib/cmake/llvm)
find_library(LLD_ELF lldELF REQUIRED HINTS ${LLVM_LIBRARY_DIR})
find_library(LLD_COMMON lldCommon REQUIRED HINTS ${LLVM_LIBRARY_DIR})

add_library(insitu_llvm INTERFACE)
target_include_directories(insitu_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(insitu_llvm INTERFACE ${LLD_ELF} ${LLD_COMMON})
option(INSITU_STATIC_LLVM "Put LLVM inside the binaries" OFF)
if(INSITU_STATIC_LLVM)
  include(${CMAKE_CURRENT_LIST_DIR}/StaticLLVM.cmake)
else()
  target_link_libraries(insitu_llvm INTERFACE LLVM z zstd)
endif()

if(EXISTS ${LLVM_TOOLS_BINARY_DIR}/ld.lld)
  add_link_options(-B${LLVM_TOOLS_BINARY_DIR} -fuse-ld=lld)
endif()
