#include "metal/kernels/kernel.h"

namespace mg::metal {

std::optional<NodeKernel> kernel_for(const Graph& graph, const Node& node) {
  switch (node.op) {
    case Op::BlockLinear:
      return block_linear_kernel(graph, node);
    case Op::UpdateSlice:
    case Op::Scatter:
      return update_kernel(graph, node);
    default:
      return std::nullopt;
  }
}

}  // namespace mg::metal
