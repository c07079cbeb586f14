# The Metal sources go into the library itself, not `mpsgraph_objects`, so that the stand-in build can link the same
# portable objects with its own build of them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.mm)
set_property(GLOBAL PROPERTY MPSGRAPH_METAL_SOURCES ${sources})

add_library(mpsgraph_metal_passes OBJECT EXCLUDE_FROM_ALL)
mpsgraph_add_folders(mpsgraph_metal_passes metal/kernels metal/workarounds COLD)
target_sources(mpsgraph_metal_passes PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/planner.cpp)
mpsgraph_precompile_standard_headers(mpsgraph_metal_passes)

if(APPLE)
  target_sources(mpsgraph PRIVATE ${sources})
  target_compile_options(mpsgraph PRIVATE $<$<COMPILE_LANGUAGE:OBJCXX>:-fobjc-arc>)
  target_link_libraries(mpsgraph PRIVATE mpsgraph_metal_passes "-framework Foundation" "-framework Metal"
                        "-framework MetalPerformanceShaders" "-framework MetalPerformanceShadersGraph")
else()
  target_sources(mpsgraph PRIVATE absent.cpp)
endif()

# For the tests that run the kernels under sanitizers and on an NVIDIA GPU. A source archive may lack it.
set(plan_writer ${PROJECT_SOURCE_DIR}/tests/metal_kernels/write_plan.cpp)
if(NOT APPLE AND EXISTS ${plan_writer})
  add_executable(write_metal_plan EXCLUDE_FROM_ALL ${plan_writer})
  target_link_libraries(write_metal_plan PRIVATE mpsgraph_metal_passes mpsgraph)
  set_target_properties(write_metal_plan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
