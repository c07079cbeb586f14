// The casts with which models quantise their activations.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace mg::metal {

// A float between two constants that the integer dtype holds. What a cast makes of NaN is unspecified, so
// MPSGraph's clamp may be used, although it drops NaN.
struct Saturation {
  ValueId value;
  ValueId lowest;
  ValueId highest;
};
std::optional<Saturation> match_saturation(const Graph& graph, const Node& cast);

// The saturating cast of whole numbers that this one turns back into the same floats, or null.
const Node* undone_saturation(const Graph& graph, const Node& cast);

}  // namespace mg::metal
