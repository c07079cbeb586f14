// Keeps activations at rank 2 from one product to the next, and merges views and equal nodes.
//
// The portable `simplify` cannot do this job: it would move a broadcast past the copy that packs it.
#include <optional>

#include "metal/workarounds/rules.h"
#include "metal/workarounds/workarounds.h"
#include "passes/pass.h"

namespace mg::metal {
namespace {

// A smaller share of a tensor is not worth transposing all of it.
constexpr int64_t kMaxHeadsPerKey = 10;

// Where a slice starts, if it only takes adjacent columns.
std::optional<int64_t> first_column(const Graph& graph, const Node& slice) {
  const Shape whole = graph.shape(slice.operands[0]);
  const Shape part = graph.shape(slice.result());
  if (whole.empty() || as_rows(whole)[0] != as_rows(part)[0]) return std::nullopt;
  const SliceLayout layout = slice_layout(graph, slice);
  return layout.steps == Ints(whole.size(), 1) ? std::optional(layout.starts.back()) : std::nullopt;
}

ValueId slice(Pass& pass, ValueId x, size_t axis, int64_t begin, int64_t count) {
  Graph& graph = pass.graph();
  return pass.add(Op::Slice,
                  {x, graph.add_ints({begin}), graph.add_ints({begin + count}), graph.add_ints({1})},
                  {{Attr::Axes, Ints{static_cast<int64_t>(axis)}}});
}

// Splitting some columns into heads would copy them. Splitting all of them first does not.
ValueId split_before_slice(Pass& pass, const Node& columns, Shape shape) {
  const Graph& graph = pass.graph();
  const std::optional<int64_t> begin = first_column(graph, columns);
  if (!begin || shape.size() < 3) return kNoValue;
  const size_t axis = shape.size() - 2;
  const int64_t heads = shape[axis];
  const int64_t head = shape.back();
  const int64_t width = graph.shape(columns.operands[0]).back();
  if (heads == 1 || heads * head != graph.shape(columns.result()).back()) return kNoValue;
  if (*begin % head != 0 || width % head != 0) return kNoValue;
  shape[axis] = width / head;
  return slice(pass, pass.reshape(columns.operands[0], shape), axis, *begin / head, heads);
}

ValueId merge_reshape(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  const ValueId x = node.operands[0];
  const Shape shape = graph.shape(node.result());
  if (graph.shape(x) == shape) return x;
  if (const TensorData* constant = graph.constant(x)) return graph.add_constant(constant->reshaped(shape));
  if (const Node* inner = graph.producer(x, Op::Reshape)) return pass.reshape(inner->operands[0], shape);
  const Node* columns = graph.producer(x, Op::Slice);
  return columns ? split_before_slice(pass, *columns, shape) : kNoValue;
}

// Query, key and value then share one transposition of their heads.
ValueId transpose_before_slice(Pass& pass, const Node& heads, const Ints& axes) {
  const Graph& graph = pass.graph();
  const ValueId all = heads.operands[0];
  const Ints& cut = heads.attrs.ints(Attr::Axes);
  if (axes != Ints{0, 2, 1, 3} || cut != Ints{2} || !graph.producer(all, Op::Reshape)) return kNoValue;
  if (graph.shape(heads.result())[2] * kMaxHeadsPerKey < graph.shape(all)[2]) return kNoValue;
  ValueIds operands = heads.operands;
  operands[0] = pass.add(Op::Transpose, {all}, {{Attr::Axes, axes}});
  return pass.add(Op::Slice, operands, {{Attr::Axes, Ints{1}}});
}

ValueId merge_transposition(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const ValueId x = node.operands[0];
  Ints axes = node.attrs.ints(Attr::Axes);
  if (const Node* inner = graph.producer(x, Op::Transpose)) {
    for (int64_t& axis : axes) axis = inner->attrs.ints(Attr::Axes)[axis];
    return pass.add(Op::Transpose, inner->operands, {{Attr::Axes, axes}});
  }
  if (const Node* heads = graph.producer(x, Op::Slice)) {
    if (const ValueId part = transpose_before_slice(pass, *heads, axes); part != kNoValue) return part;
  }
  Ints moved;
  for (const int64_t axis : axes) {
    if (graph.shape(x)[axis] > 1) moved.push_back(axis);
  }
  return std::is_sorted(moved.begin(), moved.end()) ? pass.reshape(x, graph.shape(node.result())) : kNoValue;
}

// Whether the value is a matrix under a higher rank, or is reshaped to [batch, length, features] anyway.
bool is_folded(const Graph& graph, ValueId x) {
  const Node* reshape = graph.producer(x, Op::Reshape);
  if (!reshape || graph.rank(x) < 3) return false;
  return graph.rank(x) == 3 || graph.shape(reshape->operands[0]) == as_rows(graph.shape(x));
}

ValueId flat(Pass& pass, ValueId x) { return pass.reshape(x, as_rows(pass.graph().shape(x))); }

ValueId flat_elementwise(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const Shape shape = graph.shape(node.result());
  const auto leads = [&](ValueId x) { return is_folded(graph, x) && graph.shape(x) == shape; };
  if (std::none_of(node.operands.begin(), node.operands.end(), leads)) return kNoValue;
  ValueIds operands = node.operands;
  for (ValueId& x : operands) {
    const int64_t rows = graph.rank(x) < 2 ? 1 : as_rows(graph.shape(x))[0];
    if (rows != 1 && rows != as_rows(shape)[0]) return kNoValue;
    // Reshaping a strided view would copy it.
    const Node* source = graph.producer(x);
    if (source && source->op != Op::Reshape && info(source->op).kind == OpKind::Layout) return kNoValue;
    if (graph.rank(x) > 2) x = flat(pass, x);
  }
  return pass.add(node.op, operands, node.attrs);
}

// The node's result as a matrix, if it treats all rows alike. Else `kNoValue`.
ValueId on_flat_rows(Pass& pass, const Node& node) {
  if (info(node.op).kind == OpKind::Elementwise) return flat_elementwise(pass, node);
  const Graph& graph = pass.graph();
  ValueIds operands = node.operands;
  if (!is_folded(graph, operands[0])) return kNoValue;
  const size_t rank = graph.rank(operands[0]);
  const auto last = static_cast<int64_t>(rank) - 1;
  operands[0] = flat(pass, operands[0]);
  if (node.op == Op::LayerNorm) return pass.add(node.op, operands, node.attrs);
  if (node.op == Op::Slice) {
    const std::optional<int64_t> begin = first_column(graph, node);
    const bool is_matrix = graph.producer(node.operands[0])->operands[0] == operands[0];
    return begin && is_matrix ? slice(pass, operands[0], 1, *begin, graph.shape(node.result()).back())
                              : kNoValue;
  }
  if (!is_reduction(node.op)) return kNoValue;
  const Ints& axes = node.attrs.ints(Attr::Axes);
  if (axes.size() != rank && axes != Ints{last}) return kNoValue;
  return pass.add(node.op, operands,
                  Attributes(node.attrs).set(Attr::Axes, axes.size() == 1 ? Ints{1} : Ints{0, 1}));
}

// A tensor of codes has a type of its own in MPSGraph, so no other node may share its constant.
ValueId with_own_codes(Graph& graph, const Node& node) {
  ValueIds operands = node.operands;
  operands[0] = graph.add_constant(graph.shared_constant(operands[0]));
  return graph.add(node.op, operands, node.attrs);
}

ValueId tidy(Pass& pass, const Node& node) {
  if (node.op == Op::Reshape) return merge_reshape(pass, node);
  if (node.op == Op::Transpose) return merge_transposition(pass, node);
  if (has_typed_codes(node)) return with_own_codes(pass.graph(), node);
  const ValueId rows = on_flat_rows(pass, node);
  return rows == kNoValue ? kNoValue : pass.reshape(rows, pass.graph().shape(node.result()));
}

}  // namespace

Graph keep_rows_flat(const Graph& graph) { return Pass(graph).run(tidy); }

}  // namespace mg::metal
