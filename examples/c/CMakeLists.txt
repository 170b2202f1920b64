cmake_minimum_required(VERSION 3.21)
project(demo C)

add_executable(demo demo.c)
target_link_libraries(demo ibverbs)

enable_testing()
add_test(NAME moves_under_a_region COMMAND demo)
