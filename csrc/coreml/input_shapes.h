// The shapes that a Core ML model declares for its inputs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace mg::coreml {

inline constexpr int64_t kUnbounded = -1;

struct ExtentRange {
  int64_t lower = 1;
  int64_t upper = kUnbounded;
  int64_t preferred = 1;

  bool is_fixed() const { return lower == upper; }
  bool operator==(const ExtentRange&) const = default;
};

using RangedShape = SmallVector<ExtentRange, 4>;
// One shape, which may hold ranges, or several fixed ones. The first is the default.
using ShapeChoices = std::vector<RangedShape>;
using GivenShapes = std::map<std::string, ShapeChoices>;

// For each input, in order. Raises unless the graph accepts each listed shape, and the preferred ones.
std::vector<ShapeChoices> declared_shapes(const Graph& graph, const GivenShapes& given);

// A copy in which every extent that the choices fix is static, also inside regions. A branch that those
// extents decide is inlined.
Graph with_fixed_extents(const Graph& graph, const std::vector<ShapeChoices>& shapes);

}  // namespace mg::coreml
