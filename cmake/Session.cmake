# The layer `session`, with the hash that tells one build's cache entries from another's.

insitu_layer(session USES driver PRIVATE OpenSSL::Crypto)

file(GLOB_RECURSE identity_inputs CONFIGURE_DEPENDS src/*.cpp src/*.h)
set(identity_source ${PROJECT_BINARY_DIR}/build_identity.cpp)
add_custom_command(OUTPUT ${identity_source} DEPENDS ${identity_inputs} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCES=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${identity_source}
          "-DTOOLS=${LLVM_PACKAGE_VERSION} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
          -P ${CMAKE_CURRENT_LIST_DIR}/BuildIdentity.cmake)
target_sources(insitu_layer_session PRIVATE ${identity_source})
set_source_files_properties(${identity_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
