// What MPSGraph can be given, and how a graph is brought into that form. Plain C++.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "metal/workarounds/system.h"

namespace mg::metal {

// Weights on a coarser boundary than their element size are bound where they lie; MPS's kernels favour it.
inline constexpr int64_t kWeightAlignment = 16;

// Whether one MPSNDArray may be this large.
bool fits_array(int64_t count, DType dtype);

// As `Device::why_unsupported` and `Device::has_fused`.
std::string why_unsupported(const Graph& graph, const Node& node);
bool has_fused(const Graph& graph, const Node& node);

// An equivalent static graph that avoids the system's known faults. Unlike the original's, its inputs may be
// unused, and a kernel of its own writes each output. Raises an unsupported error if an intermediate grows
// too large.
Graph apply_workarounds(const Graph& graph, const System& system);

// For each value, whether it reaches a gather or a scatter as it is, and so must start its buffer.
std::vector<bool> needs_byte_zero(const Graph& graph);

// Whether the node dequantises `u4`, `i4` or `i8`. Its bytes are then a weight that nothing else uses, and
// MPSGraph takes that as a tensor of codes.
bool has_typed_codes(const Node& node);
// For each value, the format of such codes, or nothing.
std::vector<std::string_view> code_formats(const Graph& graph);

// Transpositions between NCHW and NHWC.
inline const Ints kToChannelsLast{0, 2, 3, 1};
inline const Ints kToChannelsFirst{0, 3, 1, 2};
// Whether the node is a convolution that MPSGraph runs on NHWC.
bool wants_channels_last(const Graph& graph, const Node& node);
// The NHWC value that x is a transposition of, or `kNoValue`.
ValueId before_channels_first(const Graph& graph, ValueId x);

// For each value, whether it may be bound as a strided view. Matrix products and convolutions are known to
// misread one, and only elementwise kernels and reductions are known not to.
std::vector<bool> tolerates_strides(const Graph& graph);

}  // namespace mg::metal
