// The small case that settles each assumption. Plain C++.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"
#include "metal/workarounds/system.h"

namespace mg::metal {

struct ProbeCase {
  std::vector<TensorData> operands;
  // Adds nodes that the lowering takes as they are.
  std::function<ValueId(Graph& graph, const ValueIds& operands)> build;

  // MPSGraph is fed the operands, or it might fold them on the host. The evaluator takes them as constants.
  Graph graph(bool fed) const;
};

ProbeCase probe_case(Assumption assumption);

}  // namespace mg::metal
