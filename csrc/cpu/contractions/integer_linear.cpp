#include "cpu/contractions/contractions.h"
#include "cpu/contractions/narrow_step.h"

namespace mg::cpu {
namespace {

// The user of a value, if it is this op of it and a ready operand with one number for each column.
const Node* find_by_columns(const Planner& planner, ValueId value, Op op, ResultLayout layout) {
  const Graph& graph = planner.graph();
  const Node* user = planner.sole_user(value);
  if (!user || user->op != op) return nullptr;
  const ValueId other = other_operand(*user, value);
  const Shape shape = graph.shape(value);
  const bool fits =
      (op == Op::Multiply && element_count(graph.shape(other)) == 1) ||
      runs_along(graph.shape(other), shape, layout == ResultLayout::RowMajor ? shape.size() - 1 : 1);
  return fits && planner.is_ready(other) && graph.shape(user->result()) == shape ? user : nullptr;
}

}  // namespace

// It takes in `cast(sums + bias, float32) * scales`, with or without the bias, and what follows that.
void emit_integer_sums(Planner& planner, NarrowStep step, const std::string& name, ValueId sums,
                       ResultLayout layout) {
  const Node* biased = find_by_columns(planner, sums, Op::Add, layout);
  const Node* cast = planner.sole_user(biased ? biased->result() : sums);
  const bool is_cast =
      cast && cast->op == Op::Cast && planner.graph().dtype(cast->result()) == DType::Float32;
  const Node* scaled = is_cast ? find_by_columns(planner, cast->result(), Op::Multiply, layout) : nullptr;
  if (!scaled) return std::move(step).emit(planner, {planner, name, sums, kNoValue, layout});
  const View scales = planner.read_dense(other_operand(*scaled, cast->result()));
  step.scales = scales.ref;
  step.scale_stride = scales.count() > 1 ? 1 : 0;
  absorb_between(planner, sums, scaled->result());
  EpilogueNodes nodes(planner, name + "+scale", scaled->result(),
                      biased ? other_operand(*biased, sums) : kNoValue, layout);
  nodes.absorb_quantized();
  std::move(step).emit(planner, nodes);
}

void plan_integer_linear(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const ValueId weights = node.operands[1];
  NarrowStep step =
      NarrowStep::product(planner, node.operands[0], graph.dtype(weights), graph.shape(weights)[1], false);
  step.zero_point = planner.read(node.operands[2]).ref;
  step.take_weights(planner, weights, node.operands[3]);
  emit_integer_sums(planner, std::move(step), "integer_linear", node.result(), ResultLayout::RowMajor);
}

}  // namespace mg::cpu
