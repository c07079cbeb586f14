// Finds the float32 values that are no activations, by where they come from and by what becomes of them.
#include <algorithm>

#include "ir/rewrite.h"
#include "passes/precision.h"

namespace mg {
namespace {

// A region's inputs match the last operands of its node.
template <class Visit>
void for_each_argument(const Node& node, const Graph& region, Visit visit) {
  const size_t count = std::min(node.operands.size(), region.inputs().size());
  for (size_t back = 1; back <= count; ++back)
    visit(node.operands[node.operands.size() - back], region.inputs()[region.inputs().size() - back].value);
}

Exactness needed_of_operands(const Graph& graph, const Node& node, Exactness of_result) {
  switch (node.op) {
    case Op::Cast:
      return is_integer(graph.dtype(node.result())) ? Exactness::WithProduct : of_result;
    case Op::Bitcast:
    case Op::Floor:
    case Op::Ceil:
    case Op::Rint:
    case Op::Modulo:
    case Op::Sin:
    case Op::Cos:
    case Op::Tan:
    case Op::Log:
    case Op::Log2:
    case Op::Log10:
    case Op::Fourier:
      return Exactness::WithProduct;
    case Op::ArgMin:
    case Op::ArgMax:
    case Op::TopK:
    case Op::NonMaxSuppression:
      return Exactness::UpToProduct;
    // What these take is an activation, whatever becomes of their result.
    case Op::Exp:
    case Op::Softmax:
    case Op::LayerNorm:
    case Op::RmsNorm:
      return Exactness::None;
    default:
      return is_product(node.op) ? Exactness::None : of_result;
  }
}

// In rising order: an op's result has the highest origin among its float operands.
enum class Origin : uint8_t { Scalars, Integers, Model };

Origin origin_of(const Graph& graph, const Node& node, const std::vector<Origin>& origins) {
  if (info(node.op).kind == OpKind::Control) return Origin::Model;
  if (const DType from = graph.dtype(node.operands[0]); node.op == Op::Cast && is_integer(from)) {
    // Bytes are pixels, or quantised weights and activations.
    return itemsize(from) == 1 ? Origin::Model : Origin::Integers;
  }
  Origin origin = Origin::Scalars;
  for (const ValueId operand : node.operands) {
    if (is_float(graph.dtype(operand)) && !graph.scalar(operand)) origin = std::max(origin, origins[operand]);
  }
  return origin;
}

Graph with_marks(const Graph& source, std::vector<Origin> origins) {
  Graph graph;
  GraphCopier copier(source, graph);
  copier.copy_inputs();
  for (Node node : source.nodes()) {
    for (GraphPtr& region : node.regions) {
      std::vector<Origin> inner(region->value_count(), Origin::Model);
      for_each_argument(node, *region,
                        [&](ValueId operand, ValueId input) { inner[input] = origins[operand]; });
      region = std::make_shared<Graph>(with_marks(*region, std::move(inner)));
    }
    const Node& copy = copier.copy(node);
    for (const ValueId result : node.results) origins[result] = origin_of(source, node, origins);
    if (!is_product(node.op) || source.dtype(node.result()) != DType::Float32) continue;
    if (origins[node.operands[0]] != Origin::Integers && origins[node.operands[1]] != Origin::Integers)
      continue;
    const ValueId bits = graph.add(Op::Bitcast, {copy.result()}, {{Attr::DType, DType::Int32}});
    copier.bind(node.result(), graph.add(Op::Bitcast, {bits}, {{Attr::DType, DType::Float32}}));
  }
  copier.copy_outputs();
  return graph;
}

}  // namespace

bool is_product(Op op) {
  return op == Op::MatMul || op == Op::Linear || op == Op::Conv || op == Op::ConvTranspose ||
         op == Op::Attention || op == Op::CachedAttention || op == Op::QuantizedLinear ||
         op == Op::BlockLinear;
}

Exactness exactness_of(const Node& node, const std::vector<Exactness>& needs) {
  Exactness most = Exactness::None;
  for (const ValueId result : node.results) most = std::max(most, needs[result]);
  return most;
}

std::vector<Exactness> needed_exactness(const Graph& graph, Exactness of_outputs) {
  std::vector<Exactness> needs(graph.value_count(), Exactness::None);
  const auto require = [&](ValueId value, Exactness need) {
    if (is_float(graph.dtype(value))) needs[value] = std::max(needs[value], need);
  };
  for (const NamedValue& output : graph.outputs()) require(output.value, of_outputs);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const Exactness of_result = exactness_of(*node, needs);
    for (const GraphPtr& region : node->regions) {
      const std::vector<Exactness> inner = needed_exactness(*region, of_result);
      for_each_argument(*node, *region,
                        [&](ValueId operand, ValueId input) { require(operand, inner[input]); });
    }
    if (info(node->op).kind == OpKind::Control) continue;
    for (const ValueId operand : node->operands)
      require(operand, needed_of_operands(graph, *node, of_result));
  }
  return needs;
}

Graph mark_exact_products(const Graph& graph) {
  return with_marks(graph, std::vector<Origin>(graph.value_count(), Origin::Model));
}

}  // namespace mg
