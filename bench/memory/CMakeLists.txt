add_executable(packing_bench packing.cpp)
target_link_libraries(packing_bench PRIVATE insitu::memory)

add_executable(scaling_bench scaling.cpp)
target_link_libraries(scaling_bench PRIVATE insitu::driver)
