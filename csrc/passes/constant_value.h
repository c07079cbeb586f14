// What importers need to know now: the value of a short tensor that depends on constants alone.
#pragma once

#include <optional>

#include "passes/fold.h"

namespace mg {

// A constant of any size, or a result that this folding would turn into one. The graph is not changed.
std::optional<TensorData> constant_value(const Graph& graph, ValueId value, Folding folding = Folding::Small);

}  // namespace mg
