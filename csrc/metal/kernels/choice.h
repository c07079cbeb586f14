// Which nodes run as our own kernels. Plain C++.
//
// Cutting a graph in two is reported to cost over 50 microseconds, so a node gets a kernel only where that
// saves a pass over a weight or a cache.
#pragma once

#include <functional>
#include <unordered_map>

#include "metal/kernels/kernel.h"

namespace mg::metal {

// Whether a kernel works on this GPU.
using KernelWorks = std::function<bool(const NodeKernel&)>;

struct KernelChoice {
  // It computes what the original does, but may repeat some updates at its end.
  Graph graph;
  // By the node's result. An in-place kernel is a link in a chain of updates and reshapes that leads from an
  // input to an output, and nothing else uses a value that a later link changes.
  std::unordered_map<ValueId, NodeKernel> kernels;
};

KernelChoice choose_kernels(const Graph& graph, const KernelWorks& works);

}  // namespace mg::metal
