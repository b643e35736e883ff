# The layer `emit`, and the module with LLVM and lld that it loads at the first compile.

file(GLOB llvm_sources CONFIGURE_DEPENDS src/emit/llvm/*.cpp src/emit/translate.cpp)
insitu_layer(emit USES loops target EXCEPT ${llvm_sources})

add_library(insitu_backend MODULE ${llvm_sources})
set_target_properties(insitu_backend PROPERTIES OUTPUT_NAME insitu_backend-${PROJECT_VERSION}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(insitu_backend PRIVATE ${PROJECT_BINARY_DIR}/layers/emit)
target_link_libraries(insitu_backend PRIVATE insitu::loops insitu::target insitu_llvm)
target_link_options(insitu_backend PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS insitu_backend LIBRARY DESTINATION lib/insitu COMPONENT command)

add_dependencies(insitu_layer_emit insitu_backend)
target_compile_definitions(insitu_layer_emit PRIVATE
                           INSITU_BACKEND_FILE="$<TARGET_FILE_NAME:insitu_backend>")
list(APPEND CMAKE_BUILD_RPATH ${PROJECT_BINARY_DIR}/lib)
# Unlike the newer kind of run path, this one serves a `dlopen` that a sanitizer intercepts.
target_link_options(insitu_layer_emit INTERFACE LINKER:--disable-new-dtags)
