#pragma once

#include "passes/fold.h"
#include "passes/pass.h"

namespace mg {

// The rule that folds constants, removes empty tensors, and drops or merges nodes that change nothing.
ValueId simplify_node(Pass& pass, const Node& node, Folding folding);

// Applies that rule, and reads each symbolic dim from the first tensor that has it.
Graph simplify(const Graph& graph, Folding folding);

// Part of the rule: the node without float64, where float32 gives exactly the same. Else `kNoValue`.
ValueId avoid_float64(Pass& pass, const Node& node);

// Part of the rule: what a static node with an empty operand or result comes to. Else `kNoValue`.
ValueId remove_empty(Pass& pass, const Node& node);

}  // namespace mg
