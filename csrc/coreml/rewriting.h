// Rewrites an optimised graph, within its own op table, until each node has a counterpart in Core ML.
#pragma once

#include "ir/ops/tensor.h"
#include "ir/rewrite.h"

namespace mg::coreml {

// Regions too. A node that has no other form stays, for the lowering to refuse.
Graph rewrite_for_coreml(const Graph& graph);

// Each rule gives the node's result in other ops, or nothing to keep the node.
using Rewritten = std::optional<ops::Tensor>;

Rewritten rewrite_fused(const Node& node, const ops::Tensors& operands);
// These two run once, as they would apply to their own results again.
Rewritten rewrite_attention(const Node& node, const ops::Tensors& operands);
Rewritten rewrite_sort(const Node& node, const ops::Tensors& operands);
Rewritten rewrite_primitive(const Node& node, const ops::Tensors& operands);
// Leaves a tensor of more than 5 axes only between two reshapes, which then merge.
Rewritten rewrite_high_rank(const Node& node, const ops::Tensors& operands);

}  // namespace mg::coreml
