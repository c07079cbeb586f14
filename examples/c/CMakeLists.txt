# cmake -S examples/c -B build/tour -Dmpsgraph_DIR="$(mpsgraph config --cmake-dir)"
cmake_minimum_required(VERSION 3.20)
project(tour LANGUAGES C)

find_package(mpsgraph REQUIRED)
add_executable(tour tour.c)
set_target_properties(tour PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(tour PRIVATE mpsgraph::mpsgraph)
