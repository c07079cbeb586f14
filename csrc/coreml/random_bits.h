// A graph makes random numbers by hashing a fresh seed in uint32, which Core ML lacks. So Core ML's own
// generator stands in at the point where the hash's top bits become a float.
#pragma once

#include "ir/graph.h"

namespace mg::coreml {

// Whether an operand is a fresh seed, or is made from one in uint32.
bool uses_random_bits(const Graph& graph, const Node& node);

}  // namespace mg::coreml
