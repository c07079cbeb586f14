# Targets for scripts/sanitize. Only code that owns memory or threads is compiled again; the rest is linked as built.

# Compiles the sources of `original` that match `pattern` into `target`, and adds the other objects unchanged.
function(instrument target original pattern)
  get_target_property(sources ${original} SOURCES)
  list(FILTER sources INCLUDE REGEX "${pattern}")
  target_sources(${target} PRIVATE ${sources})
  # As link items these come last, so that the linker keeps the instrumented copy of each inline function.
  target_link_libraries(${target} PRIVATE "$<FILTER:$<TARGET_OBJECTS:${original}>,EXCLUDE,${pattern}|cmake_pch>")
  get_property(kernels TARGET ${original} PROPERTY INTERFACE_SOURCES)
  target_link_libraries(${target} PRIVATE ${kernels})
  target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:${original},INCLUDE_DIRECTORIES>)
  target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>)
  target_compile_options(${target} PRIVATE -O0 -g1 -w ${ARGN})
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# No runtime is linked: the script preloads clang's, which serves GCC's objects too.
set(address -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
add_core_library(mpsgraph_asan ${output}/asan)
instrument(mpsgraph_asan mpsgraph_objects "csrc/(memory|device|runtime|c_api)/|facade/(data|executable)" ${address})
target_link_libraries(mpsgraph_asan PRIVATE mpsgraph_metal_passes)
if(TARGET _core)
  add_library(core_asan MODULE EXCLUDE_FROM_ALL)
  instrument(core_asan _core "bindings" ${address})
  mpsgraph_merge_bindings(core_asan)
  target_link_libraries(core_asan PRIVATE mpsgraph_asan)
  set_target_properties(core_asan PROPERTIES OUTPUT_NAME _core PREFIX "" CXX_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY ${output}/asan)
endif()

add_executable(shared_executable_tsan EXCLUDE_FROM_ALL ../shared_executable.cpp ${PROJECT_SOURCE_DIR}/csrc/metal/absent.cpp)
instrument(shared_executable_tsan mpsgraph_objects "csrc/(memory|device|runtime|cpu)/" -fsanitize=thread)
target_link_options(shared_executable_tsan PRIVATE -fsanitize=thread)
set_target_properties(shared_executable_tsan PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${output})
