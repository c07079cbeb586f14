#pragma once

#include "ir/graph.h"

namespace mg::cpu {

// Replaces what a static graph computes from constants alone by its value, which the CPU's own steps compute
// now. The passes leave such work to the device if it is a product, needs the input's shape, or makes a large
// table. Weights are not widened, and the constants grow by a few megabytes at most.
GraphPtr precompute_constants(GraphPtr graph, int threads);

}  // namespace mg::cpu
