#include "cpu/contractions/contractions.h"

#include "cpu/steps/steps.h"

namespace mg::cpu {

bool has_contraction(const Graph& graph, const Node& node) {
  if (node.op == Op::IntegerLinear) return true;
  const DType dtype = graph.dtype(node.result());
  if (!is_float(dtype) || dtype == DType::Float64) return false;
  return node.op != Op::QuantizedLinear || has_quantized_linear(graph, node);
}

bool plan_contraction(Planner& planner, const Node& node) {
  if (!has_contraction(planner.graph(), node)) return false;
  switch (node.op) {
    case Op::Linear:
      plan_linear(planner, node);
      return true;
    case Op::MatMul:
      plan_matmul(planner, node);
      return true;
    case Op::QuantizedLinear:
      plan_quantized_linear(planner, node);
      return true;
    case Op::IntegerLinear:
      plan_integer_linear(planner, node);
      return true;
    case Op::Attention:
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
