# libFuzzer targets for the graph readers. `scripts/fuzz` builds and runs them.
cmake_minimum_required(VERSION 3.26)
project(mpsgraph_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/../../../csrc)
include_directories(${csrc})
add_compile_options(-gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=fuzzer,address,undefined)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${csrc}/base/*.cpp ${csrc}/memory/*.cpp ${csrc}/ir/*.cpp)
list(FILTER sources EXCLUDE REGEX "decompose")
add_library(readers STATIC ${sources})

foreach(format text mpsg)
  add_executable(fuzz_${format} fuzz_${format}.cpp mutator.cpp)
  target_link_libraries(fuzz_${format} PRIVATE readers)
endforeach()
