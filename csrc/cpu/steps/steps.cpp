#include "cpu/steps/steps.h"

#include "cpu/steps/layers.h"
#include "eval/eval.h"

namespace mg::cpu {
namespace {

void plan_evaluator(Planner& planner, const Node& node) {
  std::vector<View> operands;
  for (const ValueId value : node.data_operands()) operands.push_back(planner.read_dense(value));
  planner.emit(
      std::string(info(node.op).name) + " (plain)",
      [&graph = planner.graph(), &node, operands, result = planner.write(node.result())](const Frame& frame) {
        const auto tensor = [&](const View& view) {
          return TensorData::dense(wrap_host(frame.at(view), view.nbytes(), false, nullptr), view.dtype,
                                   view.shape);
        };
        std::vector<TensorData> tensors;
        tensors.reserve(operands.size());
        for (const View& operand : operands) tensors.push_back(tensor(operand));
        evaluate_into(graph, node, tensors, tensor(result));
      });
}

}  // namespace

void plan_step(Planner& planner, const Node& node) {
  if (is_elementwise(node)) return plan_elementwise(planner, node);
  // clang-format off
  switch (node.op) {
    case Op::Iota: return plan_iota(planner, node);
    case Op::Concat: return plan_concat(planner, node);
    case Op::Pad: return plan_pad(planner, node);
    case Op::Gather: return plan_gather(planner, node);
    case Op::Scatter: return plan_scatter(planner, node);
    case Op::DynamicSlice: return plan_dynamic_slice(planner, node);
    case Op::UpdateSlice: return plan_update_slice(planner, node);
    case Op::ReduceSum: case Op::ReduceProd: case Op::ReduceMean:
    case Op::ReduceMin: case Op::ReduceMax: return plan_reduction(planner, node);
    case Op::ArgMin: case Op::ArgMax: return plan_arg_reduction(planner, node);
    case Op::CumulativeSum: case Op::CumulativeProd: return plan_cumulative(planner, node);
    case Op::TopK: return plan_top_k(planner, node);
    case Op::MaxPool: case Op::AvgPool: return plan_plane_pool(planner, node) ? void() : plan_pool(planner, node);
    case Op::Softmax: return plan_softmax(planner, node);
    case Op::LayerNorm: case Op::RmsNorm: return plan_norm(planner, node);
    case Op::WeightedGather: return plan_weighted_gather(planner, node);
    case Op::Fourier: return plan_fourier(planner, node);
    case Op::Determinant: return plan_determinant(planner, node);
    case Op::Recurrent: return plan_recurrent(planner, node);
    case Op::NonMaxSuppression: return plan_non_max_suppression(planner, node);
    default: break;
  }
  // clang-format on
  if (plan_contraction(planner, node)) return;
  node.op == Op::MatMul ? plan_wide_matmul(planner, node) : plan_evaluator(planner, node);
}

bool has_fused_step(const Graph& graph, const Node& node) {
  const bool fits_float32 = graph.dtype(node.operands[0]) != DType::Float64;
  // clang-format off
  switch (node.op) {
    case Op::Gelu: case Op::Softmax: case Op::LayerNorm: case Op::RmsNorm:
    case Op::WeightedGather: case Op::Recurrent: case Op::NonMaxSuppression: return fits_float32;
    case Op::Fourier: return fits_float32 && has_fourier_step(graph, node);
    case Op::Determinant: return true;
    default: return has_contraction(graph, node);
  }
  // clang-format on
}

}  // namespace mg::cpu
