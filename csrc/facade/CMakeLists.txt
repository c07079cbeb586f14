# The public C++ and C APIs, and what lets `find_package(mpsgraph)` find it inside the installed Python package.
include(CMakePackageConfigHelpers)

mpsgraph_add_folders(mpsgraph_objects facade c_api COLD)
# These are on the path of every run.
set_source_files_properties(executable.cpp ../c_api/executable.cpp TARGET_DIRECTORY mpsgraph_objects PROPERTIES COMPILE_OPTIONS "")

add_library(mpsgraph::mpsgraph ALIAS mpsgraph)
target_compile_features(mpsgraph INTERFACE cxx_std_20)
target_include_directories(mpsgraph INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include> $<INSTALL_INTERFACE:mpsgraph/include>)

set(version_file ${CMAKE_CURRENT_BINARY_DIR}/mpsgraphConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/csrc/include DESTINATION mpsgraph COMPONENT runtime)
install(FILES ${version_file} DESTINATION mpsgraph/cmake COMPONENT runtime)
install(EXPORT mpsgraph NAMESPACE mpsgraph:: FILE mpsgraphConfig.cmake DESTINATION mpsgraph/cmake COMPONENT runtime)
