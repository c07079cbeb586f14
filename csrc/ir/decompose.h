#pragma once

#include "ir/graph.h"

namespace mg {

// Appends nodes that compute a fused node of a static graph, and returns their result. They may include other
// fused ops, but never, directly or through those, the same one.
ValueId decompose(Graph& graph, const Node& node);

// Such a decomposition works on symbolic shapes. It is needed before a graph is cut into stages.
inline bool decomposes_into_loop(Op op) {
  return op == Op::Determinant || op == Op::Recurrent || op == Op::NonMaxSuppression;
}

}  // namespace mg
