// What the CUDA device offers even where there is no GPU.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace mg {

// Where Python's packages are, NVIDIA's libraries among them. Call it before looking for devices.
void set_package_folders(const std::vector<std::string>& folders);

// Generates the kernels of a specialised graph and compiles them with NVRTC alone. Returns their source,
// followed by the arena's size and the steps.
std::string compile_cuda_kernels(const Graph& graph);
// The same for a graph with fixed shapes that no pass has seen, and a GPU such as 90 for Hopper.
std::string compile_cuda_model(const Graph& graph, int architecture);

}  // namespace mg
