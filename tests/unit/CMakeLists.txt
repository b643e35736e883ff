find_package(GTest REQUIRED)

# Makes <name>_test from the folder <name>, if it has any source.
function(insitu_unit_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  if(sources)
    add_executable(${name}_test ${sources})
    target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main)
    add_test(NAME ${name} COMMAND ${name}_test)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT INSITU_VERIFY_PASSES=1)
  endif()
endfunction()

insitu_unit_test(index insitu::index)

insitu_unit_test(runtime insitu::runtime)

insitu_unit_test(ops insitu::ops)

insitu_unit_test(relax insitu::relax)

insitu_unit_test(schedule insitu::driver)
target_sources(schedule_test PRIVATE memory/harness.cpp memory/byte_machine.cpp)

insitu_unit_test(transform insitu::driver)
target_sources(transform_test PRIVATE memory/harness.cpp memory/byte_machine.cpp
                                      memory/random_graph.cpp)

insitu_unit_test(memory insitu::driver)
target_compile_definitions(memory_test PRIVATE INSITU_CASES="${PROJECT_SOURCE_DIR}/tests/cases")
