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

// merged_products.cpp
Graph merge_products(const Graph& graph);

// integer_products.cpp
// For the cast of a layer's sums, and so runs before the layer is expanded.
ValueId keep_integer_sums_float(Rewriter& r, const Node& node);
ValueId expand_integer_linear(Rewriter& r, const Node& node);

// coded_products.cpp
bool multiplies_codes(Rewriter& r, const Node& node);
ValueId dequantize_into_product(Rewriter& r, const Node& node);

// channels_last.cpp
// Runs before the workarounds that pack views, since it adds some.
Graph keep_channels_last(Graph graph);

// flat_rows.cpp
Graph keep_rows_flat(const Graph& graph);

// packed_weights.cpp
// Of the ops on packed weights, this leaves only those that suit MPSGraph's dequantisation.
Graph expand_packed_weights(Graph graph, const System& system);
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
ValueId gather_from_whole_pages(Rewriter& r, const Node& node);
ValueId flatten_indexing(Rewriter& r, const Node& node);
ValueId pad_by_concat(Rewriter& r, const Node& node);

// reductions.cpp
bool is_reduction(Op op);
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

// MPSGraph's dequantisation is not known to take other blocks than multiples of this.
inline constexpr int64_t kBlockMultiple = 16;
// Convolutions go wrong when the output has more channels, or a spatial axis more elements.
inline constexpr int64_t kMaxConvolutionExtent = 65536;
// Convolutions, and matrix products with a bias, count their batch in 16 bits.
inline constexpr int64_t kMaxBatch = 65535;
// On M1 and M2, matrix products read past their operands when the inner axis is longer.
inline constexpr int64_t kMaxInnerExtent = 32766;

}  // namespace mg::metal
