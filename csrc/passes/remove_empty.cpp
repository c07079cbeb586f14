// GPUs have no dependable support for empty tensors, so none reaches a device.
#include <algorithm>
#include <cmath>

#include "passes/simplify.h"

namespace mg {
namespace {

bool is_empty(const Graph& graph, ValueId value) {
  const Dims& dims = graph.type(value).dims;
  return std::find(dims.begin(), dims.end(), Dim(0)) != dims.end();
}

ValueId broadcast_to_result(Pass& pass, const Node& node, ValueId value) {
  Graph& graph = pass.graph();
  return pass.add(Op::Broadcast, {value, graph.add_ints(graph.shape(node.result()))},
                  {{Attr::Mutual, false}});
}

// A product over nothing leaves the bias, which runs along `axis` of the result.
ValueId bias_alone(Pass& pass, const Node& node, size_t axis) {
  const Graph& graph = pass.graph();
  const Shape shape = graph.shape(node.result());
  const ValueId bias = node.operand("bias");
  if (bias == kNoValue) return pass.fill(graph.dtype(node.result()), 0, shape);
  Shape along(shape.size() - axis, 1);
  along[0] = shape[axis];
  return broadcast_to_result(pass, node, pass.reshape(bias, along));
}

ValueId attention_over_nothing(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const DType dtype = graph.dtype(node.result());
  const bool has_no_pages = node.op == Op::CachedAttention && is_empty(graph, node.operand("pages"));
  if (is_empty(graph, node.operands[2]) || has_no_pages)
    return pass.fill(dtype, 0, graph.shape(node.result()));
  // With no features every score is 0, as it is with one feature of zeros.
  ValueIds operands = node.operands;
  for (const size_t i : {0, 1}) {
    Shape shape = graph.shape(operands[i]);
    shape.back() = 1;
    operands[i] = pass.fill(dtype, 0, shape);
  }
  return pass.add(node.op, operands, Attributes(node.attrs).set(Attr::Scale, 1.0));
}

}  // namespace

ValueId remove_empty(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  const std::span<const ValueId> operands = node.data_operands();
  const ValueId result = node.result();
  const auto empty = [&](ValueId value) { return is_empty(graph, value); };
  const auto is_static = [&](ValueId value) { return graph.type(value).is_static(); };
  if (!empty(result) && std::none_of(operands.begin(), operands.end(), empty)) return kNoValue;
  if (!is_static(result) || !std::all_of(operands.begin(), operands.end(), is_static)) return kNoValue;

  const Shape shape = graph.shape(result);
  const DType dtype = graph.dtype(result);
  if (empty(result)) return graph.add_constant(TensorData::allocate(dtype, shape));
  switch (node.op) {
    case Op::Concat: {
      ValueIds kept;
      std::remove_copy_if(operands.begin(), operands.end(), std::back_inserter(kept), empty);
      return pass.add(Op::Concat, kept, node.attrs);
    }
    case Op::Pad:
      return broadcast_to_result(pass, node, operands[1]);
    case Op::Scatter:
    case Op::UpdateSlice:
    case Op::DynamicSlice:
      // Of a rank-0 tensor, `starts` is what is empty.
      return node.op == Op::UpdateSlice && shape.empty() ? operands[1] : operands[0];
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::ReduceMean:
    case Op::ReduceMin:
    case Op::ReduceMax:
      return broadcast_to_result(pass, node, graph.add_constant(reduction_identity(node.op, dtype)));
    case Op::MatMul:
    case Op::IntegerLinear:
    case Op::AvgPool:
    case Op::Fourier:
      return pass.fill(dtype, 0, shape);
    case Op::MaxPool:
      return pass.fill(dtype, -INFINITY, shape);
    case Op::Conv:
    case Op::ConvTranspose:
      return bias_alone(pass, node, 1);
    case Op::Linear:
    case Op::QuantizedLinear:
    case Op::BlockLinear:
      return bias_alone(pass, node, shape.size() - 1);
    case Op::Attention:
    case Op::CachedAttention:
      return attention_over_nothing(pass, node);
    case Op::WeightedGather:
      return empty(operands[1]) ? pass.fill(dtype, 0, shape) : kNoValue;
    case Op::Determinant:
      return pass.fill(dtype, 1, shape);
    case Op::Recurrent:
      return node.operand("state");
    case Op::NonMaxSuppression:
      return pass.fill(dtype, -1, shape);
    default:
      return kNoValue;  // a gather from nothing, which the index guard refuses
  }
}

}  // namespace mg
