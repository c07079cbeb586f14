file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
list(REMOVE_ITEM device_sources ${kernel_sources})
target_sources(mpsgraph_objects PRIVATE ${device_sources})
if(APPLE)
  target_link_libraries(mpsgraph_objects PUBLIC "-framework Accelerate")
endif()

# These loops are a few instructions long, and take twice the time when they are rolled or straddle a fetch block.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(kernels/cast.cpp kernels/elementwise.cpp PROPERTIES COMPILE_OPTIONS
    "-falign-loops=32;-funroll-loops;--param=max-unroll-times=2;--param=vect-epilogues-nomask=0")
endif()

include(kernels/kernels.cmake)
mpsgraph_add_kernels(mpsgraph_objects ${kernel_sources})

# Their loops over channels and pixels have no fixed length, which GCC vectorises only at -O3.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  file(GLOB narrow_sources narrow/*.cpp)
  set_source_files_properties(${narrow_sources} TARGET_DIRECTORY mpsgraph_objects PROPERTIES COMPILE_OPTIONS
    -fvect-cost-model=dynamic)
endif()
