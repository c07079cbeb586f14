// The passes in order: those that run once for an executable, and those that run for each input signature.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "passes/guard_indices.h"

namespace mg {

using HasFused = std::function<bool(const Graph&, const Node&)>;

// Everything that needs no sizes, in regions too. The inputs and outputs stay as they are. Fused ops that
// stand for a loop are decomposed, unless `has_loop` accepts them; it is asked about symbolic shapes.
Graph optimize(const Graph& graph, std::optional<DType> precision, const HasFused& has_loop = nullptr,
               bool is_host = false);

// One pass alone, for tests. Regions are left to the pass; `masks_to_ranges`, `decompose` and `guard_indices`
// need static shapes.
Graph run_pass(const Graph& graph, std::string_view name);

// For each value of a graph without control flow, whether its elements decide an extent.
std::vector<bool> values_deciding_extents(const Graph& graph);

struct InputBinding {
  Shape shape;
  std::optional<TensorData> value;  // for an input that decides an extent
};

// A static graph for these inputs, with shapes folded, empty tensors removed, indices guarded, and the fused
// ops that the device lacks decomposed. It keeps every input and output.
GuardedGraph specialize(const Graph& graph, const std::vector<bool>& decides_extent,
                        std::span<const InputBinding> inputs, const HasFused& has_fused);

}  // namespace mg
