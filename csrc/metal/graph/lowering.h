// From our graph to an MPSGraph. Call this under `guarded`.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"
#include "metal/apple.h"

namespace mg::metal {

struct LoweredGraph {
  MPSGraph* graph;
  // One placeholder for each used input and each constant that is to be fed, and the value that it stands
  // for.
  NSArray<MPSGraphTensor*>* placeholders;
  std::vector<ValueId> fed;
  // Distinct, and one for each output.
  NSArray<MPSGraphTensor*>* targets;
};

// The graph has been through `apply_workarounds`. Constants of more than `max_constant_bytes` become
// placeholders.
LoweredGraph lower(const Graph& graph, int64_t max_constant_bytes);

}  // namespace mg::metal
