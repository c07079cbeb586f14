// Models widen a half for a norm or a softmax. Those ops compute in float32 anyway, so the casts can go.
#include <algorithm>
#include <cmath>

#include "base/element.h"
#include "ir/safeguards.h"
#include "passes/fuse.h"

namespace mg {
namespace {

constexpr int kMostScoreSteps = 10;

// The half that has the same elements as this float32 value, or `kNoValue`.
ValueId as_half(Pass& pass, ValueId value, DType half) {
  Graph& graph = pass.graph();
  if (const Node* widen = graph.producer(value, Op::Cast))
    return graph.dtype(widen->operands[0]) == half ? widen->operands[0] : kNoValue;
  const TensorData* data = graph.constant(value);
  if (!data || data->rank() != 1) return kNoValue;
  const TensorData narrow = TensorData::allocate(half, data->shape);
  for (int64_t i = 0; i < data->count(); ++i) {
    store_double(half, narrow.address() + i * itemsize(half), number_at(*data, i));
    if (number_at(narrow, i) != number_at(*data, i)) return kNoValue;
  }
  return graph.add_constant(narrow);
}

// Whether the value is a sum of products, perhaps scaled or rearranged, and so has no mask in it yet.
bool is_unmasked(const Graph& graph, ValueId value, int steps) {
  const Node* node = steps > 0 ? graph.producer(value) : nullptr;
  if (!node) return false;
  const auto operand_is = [&](size_t i) { return is_unmasked(graph, node->operands[i], steps - 1); };
  switch (node->op) {
    case Op::MatMul:
      return true;
    case Op::Reshape:
    case Op::Transpose:
    case Op::Gather:
      return operand_is(0);
    case Op::Multiply:
    case Op::Divide:
      return graph.scalar(node->operands[1]) && operand_is(0);
    case Op::Add:
      return (graph.scalar(node->operands[1]) == 0.0 || operand_is(1)) && operand_is(0);
    default:
      return false;
  }
}

// The same for scores. Where some are filled with a number that hides them, the lowest half does so too,
// unless an earlier mask has made others as low.
ValueId as_half_scores(Pass& pass, ValueId value, DType half) {
  Graph& graph = pass.graph();
  const Node* select = graph.producer(value, Op::Select);
  if (!select) return as_half(pass, value, half);
  for (const size_t place : {1, 2}) {
    const std::optional<double> fill = graph.scalar(select->operands[place]);
    if (!fill || !(*fill <= hiding_mask(DType::Float32)) || !pass.has_one_use(value)) continue;
    ValueIds operands = select->operands;
    operands[3 - place] = as_half(pass, operands[3 - place], half);
    if (operands[3 - place] == kNoValue) continue;
    if (!std::isinf(*fill) && !is_unmasked(graph, operands[3 - place], kMostScoreSteps)) continue;
    const double lowest = half == DType::Float16 ? -0x1.ffcp15 : -0x1.fep127;
    operands[place] = graph.add_scalar(half, std::isinf(*fill) ? *fill : std::max(*fill, lowest));
    const ValueId scores = pass.add(Op::Select, operands);
    return graph.type(scores).dims == graph.type(value).dims ? scores : kNoValue;
  }
  return kNoValue;
}

}  // namespace

ValueId narrow_norm(Pass& pass, const Node& cast) {
  const Graph& graph = pass.graph();
  const DType half = graph.dtype(cast.result());
  const ValueId wide = before_rounding(graph, cast.result());
  if (wide == cast.result() || !pass.has_one_use(wide)) return kNoValue;
  const Node* reshape = graph.producer(wide, Op::Reshape);
  const Node* norm = graph.producer(reshape ? reshape->operands[0] : wide);
  if (!norm || !pass.has_one_use(norm->result())) return kNoValue;
  if (norm->op != Op::Softmax && norm->op != Op::LayerNorm && norm->op != Op::RmsNorm) return kNoValue;
  ValueIds operands = norm->operands;
  for (ValueId& operand : operands) {
    operand = (norm->op == Op::Softmax ? as_half_scores : as_half)(pass, operand, half);
    if (operand == kNoValue) return kNoValue;
  }
  const ValueId narrow = pass.add(norm->op, operands, norm->attrs);
  return reshape ? pass.add(Op::Reshape, {narrow, reshape->operands[1]}) : narrow;
}

}  // namespace mg
