// Attention with `where(isnan(p), 0, p)` on its probabilities is the fused op followed by a few primitives.
// They are right on any device, and one whose kernel can zero such rows itself absorbs them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "passes/pass.h"

namespace mg {

// Replaces the NaNs in an attention's result by zero times the values, which is NaN only where they are not
// finite. Grouped heads must have static shapes.
ValueId add_nan_repair(Pass& pass, ValueId attention, ValueId values);

// What the repair puts in place of a NaN, for each of this many query heads.
ValueId zero_times_values(Pass& pass, ValueId values, Dim heads);
// The values, if this `reduce_max` is the one in `zero_times_values`; else `kNoValue`.
ValueId values_times_zero(const Graph& graph, const Node& peak);

// The nodes that take a value, once for each use; none for an output of the graph.
using UsersOf = std::function<std::span<const Node* const>(ValueId)>;

// The repair after an attention node of a static graph, or nothing. The first node gives the repaired result,
// and nothing else needs the others or the attention's own result. To absorb them, a kernel gives zero
// weights to every row whose softmax is NaN, and still multiplies those by the values.
std::vector<const Node*> find_nan_repair(const Graph& graph, const Node& attention, const UsersOf& users);

}  // namespace mg
