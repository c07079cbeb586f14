// Keeps every reshape to a lower rank away from the operands of matrix products.
#include <map>
#include <optional>

#include "ir/rewrite.h"
#include "metal/workarounds/rules.h"

namespace mg::metal {
namespace {

ValueId before_reshapes(const Graph& graph, ValueId x) {
  while (graph.producer(x) && graph.producer(x)->op == Op::Reshape) x = graph.producer(x)->operands[0];
  return x;
}

// With at most one reshape in the graph, and none for a constant.
ValueId reshape_once(Rewriter& r, ValueId x, const Shape& shape) {
  x = before_reshapes(r.graph, x);
  const TensorData* constant = r.graph.constant(x);
  return constant && r.shape(x) != shape ? r.graph.add_constant(constant->reshaped(shape))
                                         : r.reshape(x, shape);
}

// The shape that an elementwise op's operand needs when the result changes shape, if a reshape can give it.
std::optional<Shape> operand_shape(const Shape& operand, const Shape& result, const Shape& wanted) {
  const int64_t count = element_count(operand);
  if (count == element_count(result)) return wanted;
  if (count == 1) return Shape();
  if (count == operand.back() && count == wanted.back()) return Shape{count};
  return std::nullopt;
}

// An elementwise op can work on flat operands at no cost. Anything else is followed by a copy.
ValueId computed_flat(Rewriter& r, ValueId source, const Shape& shape) {
  const Node* node = r.graph.producer(source);
  if (node && info(node->op).kind == OpKind::Elementwise && !is_view(r.graph, *node)) {
    ValueIds operands;
    for (const ValueId operand : node->operands) {
      const std::optional<Shape> flat = operand_shape(r.shape(operand), r.shape(source), shape);
      if (flat) operands.push_back(reshape_once(r, operand, *flat));
    }
    if (operands.size() == node->operands.size()) return r.add(node->op, operands, node->attrs);
  }
  return r.copy(r.reshape(source, shape));
}

// MPSGraph's reductions keep their axes, so the lowering drops them with a reshape.
size_t lowered_rank(const Graph& graph, ValueId x) {
  const Node* node = graph.producer(x);
  return graph.rank(node && node->attrs.find(Attr::KeepDims) != nullptr ? node->operands[0] : x);
}

}  // namespace

Graph flatten_ahead_of_products(const Graph& graph) {
  // Queries, keys and values share one operand.
  std::map<std::pair<ValueId, std::vector<int64_t>>, ValueId> flattened;
  return rewrite(graph, [&](Graph& target, const Node& node) {
    if (node.op != Op::MatMul) return kNoValue;
    Rewriter r(target, {});
    ValueIds operands = node.operands;
    for (ValueId& x : operands) {
      const Shape shape = r.shape(x);
      const ValueId source = before_reshapes(target, x);
      if (target.constant(source) || lowered_rank(target, source) <= shape.size()) {
        x = reshape_once(r, source, shape);
        continue;
      }
      const auto [entry, added] = flattened.try_emplace({source, {shape.begin(), shape.end()}});
      if (added) entry->second = computed_flat(r, source, shape);
      x = entry->second;
    }
    return operands == node.operands ? kNoValue : r.add(Op::MatMul, operands);
  });
}

}  // namespace mg::metal
