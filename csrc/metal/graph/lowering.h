// From our graph to an MPSGraph. Call this under `guarded`.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "metal/apple.h"

namespace mg::metal {

struct LoweredGraph {
  MPSGraph* graph;
  // One placeholder for each used input, and that input's position.
  NSArray<MPSGraphTensor*>* placeholders;
  std::vector<size_t> inputs;
  // Distinct, and one for each output.
  NSArray<MPSGraphTensor*>* targets;
};

// The graph has been through `apply_workarounds`.
LoweredGraph lower(const Graph& graph);

}  // namespace mg::metal
