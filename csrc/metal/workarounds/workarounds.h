// What MPSGraph can be given, and how a graph is brought into that form. Plain C++.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "metal/workarounds/system.h"

namespace mg::metal {

// Whether one MPSNDArray may be this large.
bool fits_array(int64_t count, DType dtype);

// As `Device::why_unsupported` and `Device::has_fused`.
std::string why_unsupported(const Graph& graph, const Node& node);
bool has_fused(const Graph& graph, const Node& node);

// An equivalent static graph that avoids the system's known faults. Unlike the original's, its inputs may be
// unused, and a kernel of its own writes each output. Raises an unsupported error if an intermediate grows
// too large.
Graph apply_workarounds(const Graph& graph, const System& system);

// For each value, whether it reaches a gather as it is, and so must start its buffer.
std::vector<bool> needs_byte_zero(const Graph& graph);

// For each value, whether it may be bound as a strided view. Matrix products and convolutions are known to
// misread one, and only elementwise kernels and reductions are known not to.
std::vector<bool> tolerates_strides(const Graph& graph);

}  // namespace mg::metal
