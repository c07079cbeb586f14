# NVIDIA's libraries are loaded at run time, so this builds without the CUDA toolkit.
if(APPLE)
  target_sources(mpsgraph_objects PRIVATE absent.cpp)
else()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/absent.cpp$")
  target_sources(mpsgraph_objects PRIVATE ${sources})
  set_source_files_properties(${sources} TARGET_DIRECTORY mpsgraph_objects
                              PROPERTIES COMPILE_OPTIONS "${MPSGRAPH_COLD_OPTIONS}")
endif()
