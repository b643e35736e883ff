# The extension module insitu._core, and an importable package in <build>/python.

if(NOT DEFINED Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
if(NOT DEFINED Python_EXECUTABLE)
  message(STATUS "No .venv and no Python_EXECUTABLE, so the Python module is left out")
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_DIR
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/insitu)
file(GLOB sources CONFIGURE_DEPENDS src/python/*.cpp)
# A wheel for Python 3.12 and later is on the stable ABI. Before that, nanobind has it only through
# a separate package, which would have to share the system's C++ library with this module.
nanobind_add_module(_core STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${sources})
get_target_property(nanobind_library _core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX ^nanobind)
target_compile_options(${nanobind_library} PRIVATE -w)
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD OFF)
target_include_directories(_core PRIVATE src)
target_link_libraries(_core PRIVATE insitu::cli insitu::generation Python::NumPy)
# The pool's threads outlive any import, and nothing of ours may clash with another package's.
target_link_options(_core PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
# See src/python/statics.cpp.
foreach(step acquire release abort)
  target_link_options(_core PRIVATE LINKER:--wrap=__cxa_guard_${step})
endforeach()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/insitu
     python/insitu/*.py python/insitu/*.egg-info)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/insitu/${module} ${package}/${module} SYMBOLIC)
endforeach()

if(SKBUILD)
  # Loading the system's C++ library would break a later import that needs a newer one, as those
  # of Conda do. So the wheel has its own, and {fmt}, inside each module.
  foreach(target _core insitu_backend)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
    install(TARGETS ${target} LIBRARY DESTINATION insitu COMPONENT python)
  endforeach()

  # `make wheel` copies in libzip, with the OpenSSL and bzip2 that it links.
  foreach(name llvm-19-dev libfmt-dev libzip-dev libzstd-dev libxxhash-dev libcli11-dev
               libprotozero-dev nlohmann-json3-dev libssl3 libbz2-1.0)
    install(FILES /usr/share/doc/${name}/copyright DESTINATION insitu/licenses RENAME ${name}.txt
            COMPONENT python OPTIONAL)
  endforeach()
  file(GLOB license ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${license} DESTINATION insitu/licenses RENAME nanobind.txt COMPONENT python)
endif()
