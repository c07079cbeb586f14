// Computing on the host, with the plain evaluator, what depends on constants alone.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace mg {

enum class Folding : uint8_t {
  Small,    // only short results: cheap enough for every specialisation
  Weights,  // also large ones, unless they would take more memory than their operands
  Always,   // the value is needed now, so errors are raised too
};

// The value, when type inference has followed all of its elements.
std::optional<TensorData> from_known_elements(const Graph& graph, ValueId value);

// The node's result as a constant, or `kNoValue`.
ValueId fold(Graph& graph, const Node& node, Folding folding);

// What a reduction gives over no elements, with rank 0.
TensorData reduction_identity(Op reduction, DType dtype);

// Runs a whole graph as it stands, with no optimisation, on host-visible feeds of the inputs' dtypes.
std::vector<TensorData> interpret(const Graph& graph, std::span<const TensorData> feeds);

// What the `random_seed` op gives.
TensorData fresh_random_seed();

}  // namespace mg
