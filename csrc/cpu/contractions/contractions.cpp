#include "cpu/contractions/contractions.h"

#include "cpu/steps/steps.h"

namespace mg::cpu {

bool has_contraction(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.result());
  const bool fits_float32 = is_float(dtype) && dtype != DType::Float64;
  switch (node.op) {
    case Op::Linear:
    case Op::MatMul:
    case Op::Attention:
    case Op::Conv:
    case Op::ConvTranspose:
      return fits_float32;
    case Op::CachedAttention:
      return fits_float32 ||
             (graph.dtype(node.operand("keys")) == dtype && graph.dtype(node.operand("values")) == dtype);
    case Op::BlockLinear:
      return fits_float32 && has_block_linear(graph, node);
    case Op::IntegerLinear:
      return true;
    default:
      return false;
  }
}

bool plan_contraction(Planner& planner, const Node& node) {
  if (!has_contraction(planner.graph(), node)) return false;
  if (plan_half_contraction(planner, node)) return true;
  switch (node.op) {
    case Op::Linear:
      plan_linear(planner, node);
      return true;
    case Op::MatMul:
      plan_matmul(planner, node);
      return true;
    case Op::BlockLinear:
      plan_block_linear(planner, node);
      return true;
    case Op::IntegerLinear:
      plan_integer_linear(planner, node);
      return true;
    case Op::Attention:
    case Op::CachedAttention:
      plan_attention(planner, node);
      return true;
    case Op::Conv:
    case Op::ConvTranspose:
      plan_conv(planner, node);
      return true;
    default:
      return false;
  }
}

}  // namespace mg::cpu
