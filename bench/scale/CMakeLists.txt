add_executable(time_tiles time_tiles.cpp)
target_link_libraries(time_tiles PRIVATE insitu::cli)
