# Builds standin/libmpsgraph.so, a core library whose unchanged Metal sources run against the stand-in.
# Nothing here is part of the default target or is ever installed. scripts/standin drives it.
set(output ${PROJECT_BINARY_DIR}/standin)
set(shim ${CMAKE_CURRENT_BINARY_DIR}/shim)

# GCC's runtime header needs one cast to compile under ARC, and GNUstep expects a header that Debian lacks.
execute_process(COMMAND gcc -print-file-name=include OUTPUT_VARIABLE gcc_include OUTPUT_STRIP_TRAILING_WHITESPACE)
file(READ ${gcc_include}/objc/runtime.h runtime)
string(REPLACE "return object->class_pointer;" "return *(Class *)(__bridge void *)object;" runtime "${runtime}")
string(REGEX REPLACE "#include \"([^\"]*)\"" "#include <objc/\\1>" runtime "${runtime}")
file(CONFIGURE OUTPUT ${shim}/objc/runtime.h CONTENT "@runtime@" @ONLY)
file(CONFIGURE OUTPUT ${shim}/objc/blocks_runtime.h CONTENT "#include <Block.h>\n")

# GNUstep comes before the frameworks on the include path, so Foundation is GNUstep's.
add_library(standin_flags INTERFACE)
target_compile_options(standin_flags INTERFACE "$<$<COMPILE_LANGUAGE:OBJCXX>:SHELL:-fobjc-arc -fblocks \
  -fobjc-runtime=gnustep-1.7 -Xclang -fobjc-dispatch-method=legacy -fconstant-string-class=NSConstantString \
  -isystem '${shim}' -isystem /usr/include/GNUstep -iframework '${PROJECT_SOURCE_DIR}/tests/apple/sdk' \
  -idirafter '${gcc_include}' -include '${CMAKE_CURRENT_SOURCE_DIR}/prelude.h' \
  -D__MAC_OS_X_VERSION_MAX_ALLOWED=270000 -O0>")

file(GLOB sources CONFIGURE_DEPENDS *.mm)
add_library(apple_standin SHARED EXCLUDE_FROM_ALL arc_shim.cpp threadgroups.cpp traffic.cpp ${sources})
set_source_files_properties(arc_shim.cpp PROPERTIES COMPILE_OPTIONS "-idirafter;${gcc_include};-fno-strict-aliasing")
set_source_files_properties(threadgroups.cpp traffic.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(apple_standin PRIVATE -UNDEBUG -Wno-unused-parameter
  $<$<COMPILE_LANGUAGE:OBJCXX>:-Wno-incomplete-implementation>)
target_compile_definitions(apple_standin PRIVATE STANDIN_COMPILER="${CMAKE_OBJCXX_COMPILER}" STANDIN_KERNELS="${output}"
                           STANDIN_STDLIB="${CMAKE_CURRENT_SOURCE_DIR}/metal_stdlib")
# One translation unit, since parsing Foundation is most of the cost of each.
set_target_properties(apple_standin PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# The shim overrides symbols of the last two, so this order matters.
target_link_libraries(apple_standin PUBLIC standin_flags -Wl,--no-as-needed BlocksRuntime gnustep-base objc)

add_executable(standin_misuse EXCLUDE_FROM_ALL ../misuse.mm)
target_link_libraries(standin_misuse PRIVATE apple_standin)

set_target_properties(apple_standin standin_misuse PROPERTIES
  LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${output} RUNTIME_OUTPUT_DIRECTORY ${output})

get_property(metal_sources GLOBAL PROPERTY MPSGRAPH_METAL_SOURCES)
function(add_core_library target folder)
  add_library(${target} SHARED EXCLUDE_FROM_ALL ${metal_sources} ${ARGN})
  target_link_libraries(${target} PRIVATE apple_standin)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME mpsgraph LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

add_core_library(mpsgraph_standin ${output})
target_link_libraries(mpsgraph_standin PRIVATE mpsgraph_objects mpsgraph_metal_passes)

# For scripts/metal-coverage. Calling the rewrites Objective-C++ gives them to clang, and so to the same report.
get_target_property(rewrites mpsgraph_metal_passes SOURCES)
set_source_files_properties(${rewrites} PROPERTIES LANGUAGE OBJCXX)
add_core_library(mpsgraph_coverage ${output}/coverage ${rewrites})
set_target_properties(mpsgraph_coverage PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(mpsgraph_coverage PRIVATE -fprofile-instr-generate -fcoverage-mapping)
execute_process(COMMAND ${CMAKE_OBJCXX_COMPILER} -print-file-name=libclang_rt.profile-${CMAKE_SYSTEM_PROCESSOR}.a
                OUTPUT_VARIABLE profile_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
target_link_libraries(mpsgraph_coverage PRIVATE mpsgraph_objects -u__llvm_profile_runtime ${profile_runtime})

include(sanitizers.cmake)
