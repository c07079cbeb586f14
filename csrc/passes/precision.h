// `precision=`: a model's products run in a half dtype, and its activations stay half between them.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace mg {

// Narrows float32 weights and activations, and nothing else. Inputs and outputs keep their dtypes.
// - A product narrows its operands, unless a constant among them does not fit or its result must be exact.
// - Other arithmetic follows a half operand only if all its operands are known to fit, it cannot overflow
//   easily, and its result need not be exact.
Graph lower_precision(const Graph& graph, DType half);

// The same for the host, whose products are followed by float32 arithmetic at no cost.
// - A weight that `is_kept` accepts stays behind its cast, to be narrowed as it is packed.
// - With bfloat16's few digits, float32 is also kept for biases, for a sum that has a float32 term, such as a
//   transformer's residual stream, within a leaky ReLU, and for whatever leads to no further product.
using IsKept = std::function<bool(const TensorData&)>;
Graph lower_precision_for_host(const Graph& graph, DType half, const IsKept& is_kept);

// Marks as exact the products with an operand that is computed from integers alone, such as positions or a
// DFT's table. It must run before folding, which makes such an operand look like a weight. The mark is a
// bitcast to int32 and back, which `lower_precision` removes.
Graph mark_exact_products(const Graph& graph);

// The float32 mask that `lower_precision` made this one from, or else the mask itself.
ValueId before_narrowing(const Graph& graph, ValueId mask);

// How far back from a value the arithmetic must stay in float32.
enum class Exactness : uint8_t {
  None,
  UpToProduct,  // the value is ranked, so rounding after the product would only make ties
  WithProduct,  // it becomes an integer or an angle, or its logarithm is taken
};

// For each value, given the exactness of all the graph's outputs.
std::vector<Exactness> needed_exactness(const Graph& graph, Exactness of_outputs);

// The most that any of a node's results needs.
Exactness exactness_of(const Node& node, const std::vector<Exactness>& needs);

bool is_product(Op op);

}  // namespace mg
