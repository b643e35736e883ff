cmake_minimum_required(VERSION 3.20)
project(workspace_example C)

find_package(insitu 0.1 REQUIRED)
add_executable(workspace workspace.c)
target_link_libraries(workspace PRIVATE insitu::runtime)
add_executable(decode decode.c)
target_link_libraries(decode PRIVATE insitu::runtime)
