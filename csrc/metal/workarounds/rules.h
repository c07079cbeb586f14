// The workarounds, by family. faults.def gives the fault behind each, and tests/metal/ provokes it.
#pragma once

#include "metal/workarounds/rewriter.h"

namespace mg::metal {

// layers.cpp
// Runs over the whole graph before the workarounds, which then see all that it adds.
ValueId add_safeguards(Graph& graph, const Node& node);
ValueId keep_softmax_unfused(Rewriter& r, const Node& node);
ValueId expand_attention(Rewriter& r, const Node& node);
ValueId expand_linear(Rewriter& r, const Node& node);
ValueId expand_integer_linear(Rewriter& r, const Node& node);

// packed_weights.cpp
// Runs first. Of the ops on packed weights, it leaves only each `dequantize` that suits MPSGraph's.
Graph expand_packed_weights(Graph graph);
ValueId dequantize_whole_bytes(Rewriter& r, const Node& node);

// windows.cpp
ValueId pool_in_two_dimensions(Rewriter& r, const Node& node);
ValueId lift_convolution(Rewriter& r, const Node& node);
ValueId pad_after_transposed_convolution(Rewriter& r, const Node& node);
ValueId spread_transposed_convolution(Rewriter& r, const Node& node);
ValueId tile_convolution(Rewriter& r, const Node& node);
ValueId pack_convolution(Rewriter& r, const Node& node);

// matmul.cpp
ValueId flatten_matmul(Rewriter& r, const Node& node);
ValueId multiply_integer_matrices(Rewriter& r, const Node& node);
ValueId widen_batched_halves(Rewriter& r, const Node& node);
ValueId split_inner_axis(Rewriter& r, const Node& node);
ValueId pack_matrices(Rewriter& r, const Node& node);

// flattening.cpp
// Runs last, since the workarounds add both products and reshapes.
Graph flatten_ahead_of_products(const Graph& graph);

// ordering.cpp
ValueId find_first_extreme(Rewriter& r, const Node& node);
ValueId sort_by_unique_keys(Rewriter& r, const Node& node);

// indexing.cpp
ValueId gather_dynamic_slice(Rewriter& r, const Node& node);
ValueId select_updated_slice(Rewriter& r, const Node& node);
ValueId combine_before_scatter(Rewriter& r, const Node& node);
ValueId flatten_indexing(Rewriter& r, const Node& node);
ValueId pad_by_concat(Rewriter& r, const Node& node);

// reductions.cpp
ValueId widen_reduction(Rewriter& r, const Node& node);
ValueId merge_reduced_axes(Rewriter& r, const Node& node);
ValueId merge_other_axes(Rewriter& r, const Node& node);

// elementwise.cpp
ValueId multiply_out_integer_power(Rewriter& r, const Node& node);
ValueId guard_integer_division(Rewriter& r, const Node& node);
ValueId take_modulo_of_magnitudes(Rewriter& r, const Node& node);
ValueId guard_shift(Rewriter& r, const Node& node);
ValueId compare_for_sign(Rewriter& r, const Node& node);
ValueId reduce_angle(Rewriter& r, const Node& node);
ValueId round_from_nearest(Rewriter& r, const Node& node);

// Convolutions go wrong when the output has more channels, or a spatial axis more elements.
inline constexpr int64_t kMaxConvolutionExtent = 65536;
// Convolutions, and matrix products with a bias, count their batch in 16 bits.
inline constexpr int64_t kMaxBatch = 65535;
// On M1 and M2, matrix products read past their operands when the inner axis is longer.
inline constexpr int64_t kMaxInnerExtent = 32766;

}  // namespace mg::metal
