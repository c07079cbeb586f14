// Which nodes run as our own kernels. Plain C++.
//
// Cutting a graph in two is reported to cost over 50 microseconds. So we start from the nodes whose kernels
// save a pass over a weight or a cache. What lies between those gets kernels too, wherever that leaves no
// segment there. A graph without such nodes stays whole.
#pragma once

#include <functional>
#include <unordered_map>

#include "metal/kernels/kernel.h"

namespace mg::metal {

// Whether a kernel works on this GPU.
using KernelWorks = std::function<bool(const MetalKernel&)>;

struct KernelChoice {
  // It computes what the original does, but may repeat some updates at its end.
  Graph graph;
  // By the result of the first job, at whose node the kernel runs. A job in place is a link in a chain of
  // updates and reshapes that leads from an input to an output, and nothing else uses a value that a later
  // link changes.
  std::unordered_map<ValueId, MetalKernel> kernels;
  // By value: the nodes that need no step of their own, as kernels compute them or nothing needs them.
  std::vector<bool> is_absorbed;
};

KernelChoice choose_kernels(const Graph& graph, const KernelWorks& works);

}  // namespace mg::metal
