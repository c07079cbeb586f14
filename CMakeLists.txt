cmake_minimum_required(VERSION 3.26)

set(CMAKE_OSX_DEPLOYMENT_TARGET 15.0 CACHE STRING "MPSNDArrayIdentity and buffer offsets need macOS 15")
project(mpsgraph VERSION 0.1.0 LANGUAGES CXX)
if(APPLE OR MPSGRAPH_STANDIN)
  enable_language(OBJCXX)
endif()

option(MPSGRAPH_PYTHON "Build the Python extension" ON)
option(MPSGRAPH_WERROR "Treat warnings as errors" OFF)
option(MPSGRAPH_STANDIN "Also build a core library whose Metal device runs on the test stand-in" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
foreach(language CXX OBJCXX)
  set(CMAKE_${language}_STANDARD 20)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  # Only kernels gain from more, and they ask for it themselves.
  string(REPLACE "-O3" "-O2" CMAKE_${language}_FLAGS_RELEASE "${CMAKE_${language}_FLAGS_RELEASE}")
endforeach()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${MPSGRAPH_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # These three misfire on vectors with in-place storage and on std::string in GCC 12.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-maybe-uninitialized$<SEMICOLON>-Wno-uninitialized$<SEMICOLON>-Wno-restrict>)
  # CMake keeps one value of these for all languages, and the stand-in's Clang would replace GCC's.
  set(CMAKE_PCH_EXTENSION .gch)
  set(CMAKE_PCH_PROLOGUE "#pragma GCC system_header")
endif()
if(NOT APPLE)
  add_compile_options(-fno-semantic-interposition)
endif()
include_directories(csrc csrc/include)
find_package(Threads REQUIRED)

# Code that runs while a graph is built or read, not while it runs: a lower level halves its compile time.
set(MPSGRAPH_COLD_OPTIONS $<$<CONFIG:Release>:-O1>)

# Adds every .cpp file below the given folders of csrc/ to a target.
function(mpsgraph_add_folders target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COLD" "" "")
  foreach(folder ${arg_UNPARSED_ARGUMENTS})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    if(arg_COLD)
      set_source_files_properties(${sources} TARGET_DIRECTORY ${target}
                                  PROPERTIES COMPILE_OPTIONS "${MPSGRAPH_COLD_OPTIONS}")
    endif()
  endforeach()
endfunction()

# Parsing the standard library is a third of the work. Clang refuses one header for two optimisation levels.
function(mpsgraph_precompile_standard_headers target)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set(headers algorithm array atomic chrono cmath functional map memory mutex numeric optional set span string
        unordered_map unordered_set variant vector)
    list(TRANSFORM headers REPLACE ".+" "<\\0>")
    target_precompile_headers(${target} PRIVATE ${headers})
  endif()
endfunction()

# pybind11 costs each translation unit ten seconds, so the bindings are compiled as three.
function(mpsgraph_merge_bindings target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source STEM name)
    string(REGEX MATCH "^(graph|data)" group ${name})
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group}_bindings)
  endforeach()
endfunction()

# Everything but the Metal device and the bindings.
add_library(mpsgraph_objects OBJECT)
mpsgraph_add_folders(mpsgraph_objects base memory device schedule runtime)
mpsgraph_add_folders(mpsgraph_objects ir eval passes coreml COLD)
mpsgraph_precompile_standard_headers(mpsgraph_objects)
target_link_libraries(mpsgraph_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_library(mpsgraph SHARED)
target_link_libraries(mpsgraph PRIVATE mpsgraph_objects)
if(NOT APPLE)
  target_link_options(mpsgraph PRIVATE LINKER:-Bsymbolic-functions)
endif()
install(TARGETS mpsgraph EXPORT mpsgraph LIBRARY DESTINATION mpsgraph COMPONENT runtime)
add_subdirectory(csrc/facade)

foreach(device cpu metal cuda)
  if(EXISTS ${PROJECT_SOURCE_DIR}/csrc/${device}/CMakeLists.txt)
    add_subdirectory(csrc/${device})
  endif()
endforeach()

if(MPSGRAPH_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core MODULE NO_EXTRAS)
  mpsgraph_add_folders(_core bindings)
  target_compile_options(_core PRIVATE ${MPSGRAPH_COLD_OPTIONS})
  mpsgraph_merge_bindings(_core)
  target_link_libraries(_core PRIVATE mpsgraph)
  if(APPLE)
    set_target_properties(_core PROPERTIES INSTALL_RPATH @loader_path)
  else()
    # RUNPATH, unlike RPATH, lets LD_LIBRARY_PATH select the stand-in's core library.
    set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
    target_link_options(_core PRIVATE LINKER:--enable-new-dtags)
  endif()
  install(TARGETS _core LIBRARY DESTINATION mpsgraph COMPONENT runtime)
endif()

if(MPSGRAPH_STANDIN)
  add_subdirectory(tests/apple/standin)
endif()
