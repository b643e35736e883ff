# The two libraries of the C interface, with their CMake package and pkg-config files.
#
# libinsitu_runtime compiles its sources again, as one unit with {fmt} inside, so that it needs no
# library but the C and C++ ones. libinsitu adds the compiler and the generation engine.

include(CMakePackageConfigHelpers)

file(GLOB sources CONFIGURE_DEPENDS src/support/*.cpp src/runtime/*.cpp src/capi/*.cpp)
list(FILTER sources EXCLUDE REGEX capi/generation.cpp$)
add_library(insitu_runtime SHARED ${sources})
set_target_properties(insitu_runtime PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_NAME runtime VERSION ${PROJECT_VERSION} SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(insitu_runtime PRIVATE src
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_definitions(insitu_runtime PRIVATE INSITU_VERSION="${PROJECT_VERSION}")
target_link_libraries(insitu_runtime PRIVATE fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})
file(CONFIGURE OUTPUT runtime.map CONTENT "{ global: insitu_*; local: *; };")
# The pool's threads outlive any dlclose.
target_link_options(insitu_runtime PRIVATE
  LINKER:-z,nodelete LINKER:--version-script=${PROJECT_BINARY_DIR}/runtime.map)

file(GLOB sources CONFIGURE_DEPENDS src/capi/*.cpp)
add_library(insitu_library SHARED ${sources})
set_target_properties(insitu_library PROPERTIES
  OUTPUT_NAME insitu VERSION ${PROJECT_VERSION} SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH $ORIGIN/insitu)
target_include_directories(insitu_library PRIVATE src include)
target_compile_definitions(insitu_library PRIVATE INSITU_VERSION="${PROJECT_VERSION}")
target_link_libraries(insitu_library PRIVATE insitu::generation)
target_link_options(insitu_library PRIVATE
  LINKER:-z,nodelete LINKER:--version-script=${PROJECT_BINARY_DIR}/runtime.map)
install(TARGETS insitu_library LIBRARY DESTINATION lib COMPONENT command)
set(LIBRARY insitu)
set(DESCRIPTION "Generates text with language models")
configure_file(cmake/insitu.pc.in insitu-generation.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/insitu-generation.pc DESTINATION lib/pkgconfig COMPONENT command)

install(TARGETS insitu_runtime EXPORT insitu LIBRARY DESTINATION lib COMPONENT runtime)
install(DIRECTORY include/insitu DESTINATION include COMPONENT runtime)
install(FILES ${DLPACK_HEADER} DESTINATION include/dlpack COMPONENT runtime)
install(EXPORT insitu NAMESPACE insitu:: FILE insituConfig.cmake DESTINATION lib/cmake/insitu
        COMPONENT runtime)
write_basic_package_version_file(insituConfigVersion.cmake COMPATIBILITY SameMinorVersion)
set(LIBRARY insitu_runtime)
set(DESCRIPTION "Loads and calls models that insitu compiled")
configure_file(cmake/insitu.pc.in insitu.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/insituConfigVersion.cmake DESTINATION lib/cmake/insitu
        COMPONENT runtime)
install(FILES ${PROJECT_BINARY_DIR}/insitu.pc DESTINATION lib/pkgconfig COMPONENT runtime)
