// Attention with a mask that is made from positions becomes `cached_attention` over ranges of keys, so that
// the mask is never stored with an element for each query and key.
#pragma once

#include "passes/pipeline.h"

namespace mg {

// For a static graph. It changes only attention that the device has a kernel for, before and after.
Graph masks_to_ranges(Graph graph, const HasFused& has_fused);

}  // namespace mg
