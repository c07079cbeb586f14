#include <algorithm>
#include <cmath>

#include "ir/ops/ops.h"

namespace mg::ops {
namespace {

// Each order adds nodes.
constexpr int64_t kMaxDiffOrder = 1024;

Ints sorted_axes(Tensor x, const Axes& axes) {
  Ints sorted = axes ? normalize_axes(*axes, x.rank()) : axis_range(0, x.rank());
  std::sort(sorted.begin(), sorted.end());
  return sorted;
}

void check_not_empty(Tensor x, const Axes& axes) {
  for (const int64_t axis : sorted_axes(x, axes)) {
    if (x.dims()[axis] == 0) fail(ErrorKind::Shape, "axis ", axis, " of ", x, " has no element to choose");
  }
}

// In the dtype that sums and products accumulate in.
Tensor accumulator(Tensor x, OptionalDType dtype) {
  if (dtype || is_float(x.dtype())) return astype(x, dtype.value_or(x.dtype()));
  return astype(x, is_unsigned_integer(x.dtype()) ? DType::UInt64 : DType::Int64);
}

Tensor without_bool(Tensor x) { return x.dtype() == DType::Bool ? astype(x, DType::UInt8) : x; }

Tensor arg_reduce(Op op, Tensor x, OptionalAxis axis, bool keepdims) {
  if (!axis) return reshape(arg_reduce(op, flatten(x), 0, false), repeated(keepdims ? x.rank() : 0, 1));
  check_not_empty(x, Ints{*axis});
  return emit(op, {without_bool(x)}, {{Attr::Axis, x.axis(*axis)}, {Attr::KeepDims, keepdims}});
}

Tensor cumulative(Op op, Tensor x, OptionalAxis axis, OptionalDType dtype, bool include_initial) {
  if (!axis && x.rank() > 1) fail(ErrorKind::Shape, "an axis is required for ", x);
  x = accumulator(with_rank(x, 1), dtype);
  const int64_t position = x.axis(axis.value_or(0));
  Extents before = repeated(x.rank(), 0);
  before[position] = include_initial ? 1 : 0;
  return pad(emit(op, {x}, {{Attr::Axis, position}}), before, repeated(x.rank(), 0), "constant",
             op == Op::CumulativeSum ? 0 : 1);
}

// A power of two that broadcasts against x, and after which squares along the axes neither overflow nor
// vanish. It is 1 for values of ordinary size.
Tensor scale_for_squares(Tensor x, const Axes& axes) {
  if (x.dtype() == DType::Float16) return Operand(1).to(*x.graph, DType::Float32);
  const Tensor peak = reduce(Op::ReduceMax, abs(widen(x)), axes, true);
  // Float64's exponents reach eight times as far as float32's.
  const auto power = [&](int exponent) {
    return Operand(std::ldexp(1.0, peak.dtype() == DType::Float64 ? 8 * exponent : exponent))
        .to(*x.graph, peak.dtype());
  };
  return where(greater(peak, power(48)), power(-80), where(less(peak, power(-32)), power(80), 1));
}

// The variance of x times `scale`, in float32 or float64.
struct ScaledVariance {
  Tensor value;
  Tensor scale;
};

ScaledVariance scaled_variance(Tensor x, const Axes& axes, bool keepdims, double correction) {
  const Tensor scale = scale_for_squares(x, axes);
  const Tensor squares = square(centre(widen(x) * scale, axes));
  Extent count = 1;
  for (const int64_t axis : sorted_axes(x, axes)) count = count * extent(x, axis);
  const Tensor value = correction == 0
                           ? mean(squares, axes, keepdims)
                           : sum(squares, axes, keepdims) /
                                 maximum(count.operand().to(*x.graph, scale.dtype()) - correction, 0);
  return {value, scale.rank() == 0 ? scale : reshape(scale, extents(value))};
}

Tensor top_indices(Tensor x, const Extent& k, int64_t axis, bool largest) {
  return emit(Op::TopK, {without_bool(x), pack(*x.graph, {k})},
              {{Attr::Axis, x.axis(axis)}, {Attr::Largest, largest}});
}

// The positions at which a bool vector holds.
Tensor true_positions(Tensor mask) {
  Graph& graph = *mask.graph;
  const Extent length = extent(mask, 0);
  // Each position moves to its rank among the true ones; the rest land in a spare last slot.
  const Tensor slots = where(mask, cumulative_sum(mask) - 1, length.operand());
  const Tensor packed = scatter_rows(full(graph, {length + 1}, 0), slots, iota(graph, length));
  const Extent count(sum(mask));
  return reshape(slice_axis(packed, 0, 0, count), {count});
}

// A constant mask has a known count, which keeps the result's shape static.
Tensor constant_true_positions(Graph& graph, const TensorData& mask) {
  Ints positions;
  for (int64_t i = 0, count = mask.count(); i < count; ++i) {
    if (mask.address()[i] != std::byte{0}) positions.push_back(i);
  }
  return constant_ints(graph, positions);
}

// The vector whose element order[i] is values[i].
Tensor unsort(Tensor values, Tensor order) { return scatter_rows(values, order, values); }

}  // namespace

Tensor reduce(Op op, Tensor x, const Axes& axes, bool keepdims) {
  const Ints sorted = sorted_axes(x, axes);
  return sorted.empty() ? x : emit(op, {x}, {{Attr::Axes, sorted}, {Attr::KeepDims, keepdims}});
}

Tensor sum(Tensor x, const Axes& axes, bool keepdims, OptionalDType dtype) {
  return reduce(dtype == DType::Bool ? Op::ReduceMax : Op::ReduceSum, accumulator(x, dtype), axes, keepdims);
}

Tensor prod(Tensor x, const Axes& axes, bool keepdims, OptionalDType dtype) {
  return reduce(dtype == DType::Bool ? Op::ReduceMin : Op::ReduceProd, accumulator(x, dtype), axes, keepdims);
}

Tensor mean(Tensor x, const Axes& axes, bool keepdims) {
  return reduce(Op::ReduceMean, to_float(x), axes, keepdims);
}

Tensor min(Tensor x, const Axes& axes, bool keepdims) {
  check_not_empty(x, axes);
  return reduce(Op::ReduceMin, x, axes, keepdims);
}

Tensor max(Tensor x, const Axes& axes, bool keepdims) {
  check_not_empty(x, axes);
  return reduce(Op::ReduceMax, x, axes, keepdims);
}

Tensor all(Tensor x, const Axes& axes, bool keepdims) { return prod(x, axes, keepdims, DType::Bool); }

Tensor any(Tensor x, const Axes& axes, bool keepdims) { return sum(x, axes, keepdims, DType::Bool); }

Tensor count_nonzero(Tensor x, const Axes& axes, bool keepdims) {
  return sum(astype(x, DType::Bool), axes, keepdims);
}

Tensor centre(Tensor x, const Axes& axes) {
  // The second mean is the rounding error of the first, which would be all that is left of a flat row.
  const Tensor rough = x - mean(x, axes, true);
  return rough - mean(rough, axes, true);
}

Tensor variance(Tensor x, const Axes& axes, bool keepdims, double correction) {
  const auto [value, scale] = scaled_variance(x, axes, keepdims, correction);
  return astype(value / scale / scale, to_float(x).dtype());
}

Tensor standard_deviation(Tensor x, const Axes& axes, bool keepdims, double correction) {
  const auto [value, scale] = scaled_variance(x, axes, keepdims, correction);
  return astype(sqrt(value) / scale, to_float(x).dtype());
}

Tensor vector_norm(Tensor x, const Axes& axes, bool keepdims) {
  const Tensor scale = scale_for_squares(x, axes);
  const Tensor length = sqrt(sum(square(widen(x) * scale), axes, true)) / scale;
  return astype(keepdims ? length : squeeze(length, sorted_axes(x, axes)), to_float(x).dtype());
}

Tensor argmin(Tensor x, OptionalAxis axis, bool keepdims) {
  return arg_reduce(Op::ArgMin, x, axis, keepdims);
}

Tensor argmax(Tensor x, OptionalAxis axis, bool keepdims) {
  return arg_reduce(Op::ArgMax, x, axis, keepdims);
}

Tensor cumulative_sum(Tensor x, OptionalAxis axis, OptionalDType dtype, bool include_initial) {
  return cumulative(Op::CumulativeSum, x, axis, dtype, include_initial);
}

Tensor cumulative_prod(Tensor x, OptionalAxis axis, OptionalDType dtype, bool include_initial) {
  return cumulative(Op::CumulativeProd, x, axis, dtype, include_initial);
}

Tensor diff(Tensor x, int64_t axis, int64_t order, const OptionalOperand& prepend,
            const OptionalOperand& append) {
  if (order < 0 || order > kMaxDiffOrder) {
    fail(ErrorKind::Shape, "the order must be from 0 to ", kMaxDiffOrder, ", not ", order);
  }
  Extents edge = extents(x);
  edge[x.axis(axis)] = 1;
  if (order == 0) return x;
  Operands parts{x};
  if (prepend) parts.insert(parts.begin(), *prepend);
  if (append) parts.push_back(*append);
  Operands shaped;
  for (const Tensor& part : promote(parts))
    shaped.emplace_back(part.rank() == 0 ? broadcast_to(part, edge) : part);
  x = concat(shaped, axis);
  for (int64_t i = 0; i < order; ++i) {
    const Tensor later = slice_axis(x, axis, 1, INT64_MAX);
    const Tensor earlier = slice_axis(x, axis, 0, -1);
    x = x.dtype() == DType::Bool ? not_equal(later, earlier) : later - earlier;
  }
  return x;
}

Tensors top_k(Tensor x, const Extent& k, int64_t axis, bool largest) {
  const Tensor indices = top_indices(x, k, axis, largest);
  return {take_along_axis(x, indices, axis), indices};
}

Tensor argsort(Tensor x, int64_t axis, bool descending) {
  return top_indices(x, extent(x, axis), axis, descending);
}

Tensor sort(Tensor x, int64_t axis, bool descending) {
  return top_k(x, extent(x, axis), axis, descending)[0];
}

Tensors nonzero(Tensor x) {
  if (x.rank() == 0) fail(ErrorKind::Shape, x, " has no axis to give positions on");
  const Tensor mask = astype(x, DType::Bool);
  const TensorData* known = x.graph->constant(mask.id);
  Tensor rest = known != nullptr ? constant_true_positions(*x.graph, *known) : true_positions(flatten(mask));
  Tensors coordinates(x.rank());
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const Operand length = extent(x, axis).operand();
    coordinates[axis] = fmod(rest, length);
    rest = trunc_divide(rest, length);
  }
  coordinates[0] = rest;
  return coordinates;
}

Tensor searchsorted(const Operand& sorted, const Operand& values, bool right) {
  const Tensors operands = promote({sorted, values});
  const Tensor table = operands[0];
  if (table.rank() != 1) fail(ErrorKind::Shape, "the sorted values must have rank 1, not ", table);
  // After a stable sort of both together, a value's place is the number of table entries before it.
  const Tensor queries = flatten(operands[1]);
  const Tensor order = argsort(right ? concat({table, queries}) : concat({queries, table}));
  const Extent boundary = extent(right ? table : queries, 0);
  const Tensor in_table = right ? less(order, boundary.operand()) : greater_equal(order, boundary.operand());
  const Tensor places = unsort(cumulative_sum(in_table), order);
  return reshape(right ? slice_axis(places, 0, boundary, INT64_MAX) : slice_axis(places, 0, 0, boundary),
                 extents(operands[1]));
}

Tensors unique_all(Tensor x) {
  Graph& graph = *x.graph;
  const Tensor flat = flatten(x);
  const Extent length = extent(flat, 0);
  const Tensor order = argsort(flat);
  const Tensor sorted = take(flat, order);
  const Tensor positions = iota(graph, length);
  const Tensor is_first = logical_or(equal(positions, 0), not_equal(sorted, take(sorted, positions - 1)));
  const Tensor starts = true_positions(is_first);
  const Tensor inverse = unsort(cumulative_sum(is_first) - 1, order);
  return {take(sorted, starts), take(order, starts), reshape(inverse, extents(x)),
          diff(starts, 0, 1, {}, length.operand())};
}

Tensor isin(const Operand& values, const Operand& members) {
  const Tensors operands = promote({values, members});
  const Tensor table = sort(flatten(operands[1]));
  const Tensor is_listed = less(searchsorted(table, operands[0]), searchsorted(table, operands[0], true));
  return logical_and(is_listed, logical_not(isnan(operands[0])));
}

}  // namespace mg::ops
