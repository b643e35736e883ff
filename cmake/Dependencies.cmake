# `make packages` installs all of these on Debian 12.

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
if(SKBUILD AND fmt_VERSION MATCHES "^9")
  add_library(insitu_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt_instances.cpp)
  target_include_directories(insitu_fmt PUBLIC
    $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
  # With the flags of `make`, ccache has the objects already.
  target_compile_definitions(insitu_fmt INTERFACE FMT_SHARED)
elseif(SKBUILD)
  add_library(insitu_fmt ALIAS fmt::fmt-header-only)
else()
  add_library(insitu_fmt ALIAS fmt::fmt)
endif()
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_library(LIBZIP zip REQUIRED)
find_file(DLPACK_HEADER dlpack/dlpack.h REQUIRED)
find_file(XXHASH_HEADER xxhash.h REQUIRED)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19/lib/cmake/llvm)
find_library(LLD_ELF lldELF REQUIRED HINTS ${LLVM_LIBRARY_DIR})
find_library(LLD_COMMON lldCommon REQUIRED HINTS ${LLVM_LIBRARY_DIR})

add_library(insitu_llvm INTERFACE)
target_include_directories(insitu_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(insitu_llvm INTERFACE ${LLD_ELF} ${LLD_COMMON})
# A sanitizer would instrument only the part of LLVM that is in headers, so that must stay apart.
if(NOT INSITU_SANITIZERS)
  include(${CMAKE_CURRENT_LIST_DIR}/StaticLLVM.cmake)
else()
  target_link_libraries(insitu_llvm INTERFACE LLVM z zstd)
endif()

if(EXISTS ${LLVM_TOOLS_BINARY_DIR}/ld.lld)
  add_link_options(-B${LLVM_TOOLS_BINARY_DIR} -fuse-ld=lld)
endif()
