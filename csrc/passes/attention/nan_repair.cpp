#include "passes/attention/nan_repair.h"

namespace mg {
namespace {

// Lowering the precision puts these in.
ValueId before_float_cast(const Graph& graph, ValueId value) {
  const Node* cast = graph.producer(value, Op::Cast);
  return cast && is_float(graph.dtype(cast->operands[0])) ? cast->operands[0] : value;
}

// The product of the values and zero, when `value` is its maximum over the keys, for each query head.
const Node* match_zeroed_values(const Graph& graph, ValueId value, const Node& attention) {
  const Shape values = graph.shape(attention.operands[2]);
  const int64_t heads = graph.shape(attention.result())[1];
  value = before_float_cast(graph, value);
  if (graph.shape(value) != Shape{values[0], heads, 1, values[3]}) return nullptr;
  if (heads != values[1]) {
    const Node* merge = graph.producer(value, Op::Reshape);
    const Node* repeat = merge ? graph.producer(merge->operands[0], Op::Broadcast) : nullptr;
    if (!repeat || graph.shape(repeat->result()) != Shape{values[0], values[1], heads / values[1], values[3]})
      return nullptr;
    value = repeat->operands[0];
  }
  const Node* peak = graph.producer(value, Op::ReduceMax);
  const ValueId zeroed = peak ? values_times_zero(graph, *peak) : kNoValue;
  const bool is_values = zeroed != kNoValue &&
                         before_float_cast(graph, zeroed) == before_float_cast(graph, attention.operands[2]);
  return is_values ? graph.producer(peak->operands[0]) : nullptr;
}

}  // namespace

ValueId zero_times_values(Pass& pass, ValueId values, Dim heads) {
  Graph& graph = pass.graph();
  const ValueId zeroed = pass.add(Op::Multiply, {values, graph.add_scalar(graph.dtype(values), 0)});
  ValueId fill = pass.add(Op::ReduceMax, {zeroed}, {{Attr::Axes, Ints{2}}, {Attr::KeepDims, true}});
  if (heads == graph.type(values).dims[1]) return fill;
  const Shape own = graph.shape(fill);
  fill = pass.add(Op::Broadcast, {fill, graph.add_ints({own[0], own[1], heads.value() / own[1], own[3]})},
                  {{Attr::Mutual, false}});
  return pass.reshape(fill, {own[0], heads.value(), 1, own[3]});
}

ValueId values_times_zero(const Graph& graph, const Node& peak) {
  if (peak.attrs.ints(Attr::Axes) != Ints{2} || !peak.attrs.flag(Attr::KeepDims)) return kNoValue;
  const Node* product = graph.producer(peak.operands[0], Op::Multiply);
  return product && graph.rank(product->result()) == 4 && graph.scalar(product->operands[1]) == 0.0
             ? product->operands[0]
             : kNoValue;
}

ValueId add_nan_repair(Pass& pass, ValueId attention, ValueId values) {
  const ValueId fill = zero_times_values(pass, values, pass.graph().type(attention).dims[1]);
  return pass.add(Op::Select, {pass.add(Op::IsNan, {attention}), fill, attention});
}

std::vector<const Node*> find_nan_repair(const Graph& graph, const Node& attention, const UsersOf& users) {
  const ValueId result = attention.result();
  if (users(result).size() != 2) return {};
  const bool tests_first = users(result)[0]->op == Op::IsNan;
  const Node* test = users(result)[tests_first ? 0 : 1];
  const Node* select = users(result)[tests_first ? 1 : 0];
  if (test->op != Op::IsNan || select->op != Op::Select || select->operands[0] != test->result() ||
      select->operands[2] != result || users(test->result()).size() != 1) {
    return {};
  }
  const Node* product = match_zeroed_values(graph, select->operands[1], attention);
  if (!product) return {};
  std::vector<const Node*> nodes{select, test};
  // Another attention on the same values shares these.
  for (ValueId value = select->operands[1]; nodes.back() != product && users(value).size() == 1;) {
    value = nodes.emplace_back(graph.producer(value))->operands[0];
  }
  return nodes;
}

}  // namespace mg
