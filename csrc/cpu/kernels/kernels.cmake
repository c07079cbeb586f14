# The compiler knows its target, where CMAKE_SYSTEM_PROCESSOR may describe the host.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" MPSGRAPH_TARGET_X86_64)
if(NOT MPSGRAPH_TARGET_X86_64)
  check_cxx_symbol_exists(__aarch64__ "" MPSGRAPH_TARGET_ARM64)
endif()

# The variants of a kernel file for this architecture: one for each width, and those that its header lists.
function(mpsgraph_kernel_variants source result)
  set(variants baseline avx2 avx512)
  cmake_path(REPLACE_EXTENSION source .h OUTPUT_VARIABLE header)
  if(EXISTS ${header})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(READ ${header} text)
    if(text MATCHES "MG_DECLARE_KERNELS\\([^,)]+,[^,)]+,([^)]+)\\)")
      string(REGEX MATCHALL "[a-z0-9_]+" listed "${CMAKE_MATCH_1}")
      list(APPEND variants ${listed})
    endif()
  endif()
  if(MPSGRAPH_TARGET_X86_64)
    list(FILTER variants INCLUDE REGEX "^(baseline|avx|amx)")
  elseif(MPSGRAPH_TARGET_ARM64)
    list(FILTER variants EXCLUDE REGEX "^(avx|amx)")
  else()
    set(variants baseline)
  endif()
  set(${result} ${variants} PARENT_SCOPE)
endfunction()

# Compiles each variant of the sources, for whatever links the library `owner`.
# cpu/isa.h says how one variant is chosen.
function(mpsgraph_add_kernels owner)
  add_library(mpsgraph_kernels OBJECT)
  # Optimised in debug builds too: an inline function left out of line could be the copy that the
  # linker keeps for baseline callers.
  target_compile_options(mpsgraph_kernels PRIVATE -O2 -ffp-contract=fast -fno-math-errno -fno-trapping-math
                         -fopenmp-simd)
  set_target_properties(mpsgraph_kernels PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_sources(${owner} INTERFACE $<TARGET_OBJECTS:mpsgraph_kernels>)
  foreach(source ${ARGN})
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source STEM name)
    # From csrc/, so that a compiler cache can serve every checkout.
    file(RELATIVE_PATH path ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../.. ${source})
    get_property(options SOURCE ${source} PROPERTY COMPILE_OPTIONS)
    mpsgraph_kernel_variants(${source} variants)
    foreach(variant ${variants})
      set(unit ${CMAKE_CURRENT_BINARY_DIR}/variants/${name}.${variant}.cxx)
      file(CONFIGURE OUTPUT ${unit} @ONLY CONTENT [[
#define MG_ISA @variant@
#define MG_VARIANT_@variant@
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "@path@"
MG_END_VARIANT
]])
      target_sources(mpsgraph_kernels PRIVATE ${unit})
      set_source_files_properties(${unit} PROPERTIES COMPILE_OPTIONS "${options}")
    endforeach()
  endforeach()
endfunction()
