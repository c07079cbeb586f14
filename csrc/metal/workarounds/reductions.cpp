// Reductions and the other ops along an axis: their dtypes and their rank.
#include <limits>

#include "metal/workarounds/rules.h"

namespace mg::metal {
namespace {

bool is_extreme(Op op) { return op == Op::ReduceMin || op == Op::ReduceMax; }

bool is_cumulative(Op op) { return op == Op::CumulativeSum || op == Op::CumulativeProd; }

}  // namespace

bool is_reduction(Op op) {
  return is_extreme(op) || op == Op::ReduceSum || op == Op::ReduceProd || op == Op::ReduceMean;
}

// Only float32, int32 and int64 accumulate dependably.
ValueId widen_reduction(Rewriter& r, const Node& node) {
  if (!is_reduction(node.op) && !is_cumulative(node.op) && node.op != Op::LayerNorm) return kNoValue;
  const DType dtype = r.dtype(node.result());
  if (itemsize(dtype) < 4) {
    ValueIds operands = node.operands;
    for (ValueId& x : operands) x = r.cast(x, is_float(dtype) ? DType::Float32 : DType::Int32);
    return r.cast(r.add(node.op, operands, node.attrs), dtype);
  }
  if (!is_unsigned_integer(dtype)) return kNoValue;
  // Sums and products have the same bits either way; the order is the same once the top bit is flipped.
  const auto in_signed_order = [&](ValueId x) {
    const int64_t top_bit = std::numeric_limits<int64_t>::min() >> (64 - bit_count(dtype));
    return is_extreme(node.op) ? r.with(Op::Xor, x, top_bit) : x;
  };
  const ValueId x = in_signed_order(r.bitcast(node.operands[0], signed_like(dtype)));
  return r.bitcast(in_signed_order(r.add(node.op, {x}, node.attrs)), dtype);
}

// Some reductions abort above rank 4.
ValueId merge_reduced_axes(Rewriter& r, const Node& node) {
  if (!is_reduction(node.op) || r.graph.rank(node.operands[0]) <= kMaxKernelRank) return kNoValue;
  const Ints& axes = node.attrs.ints(Attr::Axes);
  ValueId x = node.operands[0];
  const size_t rank = r.graph.rank(x);
  size_t first = axes.front();
  if (axes.back() - first + 1 != axes.size()) {
    Ints order;
    for (int64_t axis = 0; axis < static_cast<int64_t>(rank); ++axis) {
      if (!std::binary_search(axes.begin(), axes.end(), axis)) order.push_back(axis);
    }
    first = order.size();
    for (const int64_t axis : axes) order.push_back(axis);
    x = r.transpose(x, order);
  }
  x = r.reshape(x, merge_around(r.shape(x), first, first + axes.size() - 1));
  return r.reshape(r.reduce(node.op, x, 1, true), r.shape(node.result()));
}

// Cumulative ops abort on an axis outside the last four. The others here share kernels with reductions or
// with padding, which fail above rank 4 too.
ValueId merge_other_axes(Rewriter& r, const Node& node) {
  if (r.graph.rank(node.result()) <= kMaxKernelRank) return kNoValue;
  const Shape shape = r.shape(node.result());
  ValueIds operands = node.operands;
  if (node.op == Op::LayerNorm) {
    operands[0] = r.reshape(operands[0], as_rows(shape));
    return r.reshape(r.add(node.op, operands, node.attrs), shape);
  }
  if (!is_cumulative(node.op) && node.op != Op::Softmax && node.op != Op::Concat) return kNoValue;
  const size_t axis = node.attrs.integer(Attr::Axis);
  for (ValueId& x : operands) x = r.reshape(x, merge_around(r.shape(x), axis, axis));
  return r.reshape(r.add(node.op, operands, {{Attr::Axis, int64_t{1}}}), shape);
}

}  // namespace mg::metal
