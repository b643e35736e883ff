add_executable(packing_bench packing.cpp)
target_link_libraries(packing_bench PRIVATE insitu::memory)
