# The CPU's arithmetic against plain loops, without the rest of the library, so that it builds quickly for
# another processor. `ctest` runs it on every instruction set that the machine has.
cmake_minimum_required(VERSION 3.20)
project(check_kernels LANGUAGES CXX)

set(BLAS_LIBRARY "" CACHE STRING "A CBLAS to stand in for Accelerate in a second program")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET csrc NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../../csrc)
include_directories(${csrc})
add_compile_options(-O1 -Wall -Wextra -Wno-missing-field-initializers)
find_package(Threads REQUIRED)

file(GLOB linalg ${csrc}/cpu/linalg/*.cpp ${csrc}/cpu/narrow/*.cpp)
list(FILTER linalg EXCLUDE REGEX "/blas.cpp$")
add_library(checks OBJECT ${csrc}/cpu/isa.cpp ${csrc}/cpu/thread_pool.cpp ${linalg} main.cpp products.cpp
            windows.cpp narrow.cpp elements.cpp ${csrc}/base/dtype.cpp ${csrc}/base/element.cpp ${csrc}/base/error.cpp
            ${csrc}/ir/block_formats.cpp)
target_link_libraries(checks PUBLIC Threads::Threads "$<$<PLATFORM_ID:Darwin>:-framework Accelerate>")

include(${csrc}/cpu/kernels/kernels.cmake)
file(GLOB_RECURSE kernels ${csrc}/cpu/kernels/*.cpp)
mpsgraph_add_kernels(checks ${kernels} vector_functions.cpp)
foreach(family bfloat16 bytes)
  add_library(modelled_${family} OBJECT modelled_kernels.cpp)
  target_compile_definitions(modelled_${family} PRIVATE MG_KERNEL_FILE="cpu/kernels/narrow/${family}.cpp")
  target_sources(checks INTERFACE $<TARGET_OBJECTS:modelled_${family}>)
endforeach()

enable_testing()
add_executable(check_kernels ${csrc}/cpu/linalg/blas.cpp)
target_link_libraries(check_kernels checks)
add_test(NAME widest COMMAND check_kernels)
add_test(NAME tile_model COMMAND check_kernels tiles)
if(MPSGRAPH_TARGET_X86_64)
  set(settings baseline avx2 -avx512 -avx512_vnni,-avx512_bf16 -amx)
else()
  set(settings baseline)
endif()
foreach(setting ${settings})
  add_test(NAME isa=${setting} COMMAND check_kernels)
  set_tests_properties(isa=${setting} PROPERTIES ENVIRONMENT MPSGRAPH_CPU_ISA=${setting})
endforeach()

if(BLAS_LIBRARY)
  add_executable(check_blas ${csrc}/cpu/linalg/blas.cpp blas_in_parent_only.cpp)
  target_link_options(check_blas PRIVATE LINKER:--wrap=cblas_sgemm)
  target_compile_definitions(check_blas PRIVATE MG_TEST_CBLAS)
  target_link_libraries(check_blas checks ${BLAS_LIBRARY})
  add_test(NAME blas COMMAND check_blas)
endif()
