#include <algorithm>

#include "ir/ops/ops.h"

namespace mg::ops {
namespace {

// More results than this are surely a mistake, and would take long to build.
constexpr int64_t kMaxUnstacked = int64_t{1} << 16;

bool has_shape(Tensor x, const Extents& shape) {
  const std::optional<Ints> values = static_values(shape);
  return values && x.dims() == to_dims(*values);
}

Tensor broadcast(Tensor x, const Extents& shape, bool mutual) {
  if (has_shape(x, shape)) return x;
  return emit(Op::Broadcast, {x, pack(*x.graph, shape)}, {{Attr::Mutual, mutual}});
}

// Repeats an axis as a whole, or each of its elements in turn.
Tensor repeat_axis(Tensor x, int64_t axis, const Extent& count, bool each_element) {
  if (count.is(1)) return x;
  const int64_t position = each_element ? axis + 1 : axis;
  Extents shape = extents(x);
  shape.insert(shape.begin() + position, count);
  return merge_axes(broadcast_to(expand_dims(x, {position}), shape), axis, axis + 2);
}

Extent total_of(Tensor counts) {
  if (counts.graph->constant(counts.id) == nullptr) return Extent(sum(counts));
  Extent total = 0;
  for (const int64_t count : counts.graph->ints(counts.id)) {
    if (count < 0) fail(ErrorKind::Shape, "cannot repeat an element ", count, " times");
    total = total + count;
  }
  return total;
}

void check_pads(Tensor x, const Extents& before, const Extents& after) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    fail(ErrorKind::Shape, "expected padding for each of the ", x.rank(), " axes of ", x);
  }
}

// Where each position of a padded axis reads from.
Tensor padded_positions(Tensor positions, const Extent& length, const std::string& mode) {
  if (mode == "edge") return clip(positions, 0, (length - 1).operand());
  if (mode == "wrap") return remainder(positions, length.operand());
  const bool repeats_edge = mode == "symmetric";
  const Extent period = (repeats_edge ? length : length - 1) * 2;
  const Tensor phase = remainder(positions, period.operand());
  return minimum(phase, (repeats_edge ? period - 1 : period).operand() - phase);
}

}  // namespace

Tensor shape(Tensor x) { return pack(*x.graph, extents(x)); }

Tensor reshape(Tensor x, const Extents& shape) {
  return has_shape(x, shape) ? x : emit(Op::Reshape, {x, pack(*x.graph, shape)});
}

Tensor flatten(Tensor x) { return x.rank() == 1 ? x : reshape(x, {-1}); }

Tensor merge_axes(Tensor x, int64_t first, int64_t end) {
  if (end == first + 1) return x;
  // Not -1, which is ambiguous when another axis is empty.
  return reshape(x,
                 join({extents(x, 0, first), {product(extents(x, first, end))}, extents(x, end, x.rank())}));
}

Tensor along_axis(Tensor vector, int64_t axis, int64_t rank) {
  return rank == 1
             ? vector
             : reshape(vector, join({repeated(axis, 1), extents(vector), repeated(rank - axis - 1, 1)}));
}

Tensor with_rank(Tensor x, int64_t rank) { return expand_dims(x, axis_range(0, rank - x.rank())); }

Tensor require_shape(Tensor x, const Extents& shape, std::string_view role) {
  if (has_shape(x, shape)) return x;
  const auto mismatch = [&](const std::string& expected) {
    fail(ErrorKind::Shape, role, " is ", x, ", but must have ", expected);
  };
  if (x.rank() != std::ssize(shape)) mismatch(str("rank ", shape.size()));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis].is_static() && conflict(x.dims()[axis], shape[axis].value())) {
      mismatch(str("extent ", shape[axis].value(), " on axis ", axis));
    }
  }
  // Only an equal shape passes both: the first refuses another count, the second another order.
  // The ops alternate, because two of a kind in a row would be merged, and the check lost.
  const Tensor arranged = reshape(x, shape);
  return arranged.dims() == x.dims() ? x : reshape(broadcast_to(arranged, extents(x)), shape);
}

Tensor expand_dims(Tensor x, const Ints& axes) {
  if (axes.empty()) return x;
  const int64_t rank = x.rank() + std::ssize(axes);
  const Ints added = normalize_axes(axes, rank);
  Extents shape;
  for (int64_t axis = 0, next = 0; axis < rank; ++axis) {
    shape.push_back(contains(added, axis) ? 1 : extent(x, next++));
  }
  return reshape(x, shape);
}

Tensor squeeze(Tensor x, const Axes& axes) {
  if (!axes && !x.graph->type(x.id).is_static()) {
    fail(ErrorKind::Shape, "name the axes to remove, since the shape of ", x, " is not fixed");
  }
  const Ints removed = normalize_axes(axes.value_or(Ints{}), x.rank());
  Extents shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes ? !contains(removed, axis) : x.dims()[axis] != 1) {
      shape.push_back(extent(x, axis));
    } else if (conflict(x.dims()[axis], 1)) {
      fail(ErrorKind::Shape, "axis ", axis, " of ", x, " does not have extent 1");
    }
  }
  return std::ssize(shape) == x.rank() ? x : reshape(x, shape);
}

Tensor broadcast_to(Tensor x, const Extents& shape) { return broadcast(x, shape, false); }

Tensor expand(Tensor x, const Extents& shape) { return broadcast(x, shape, true); }

Tensors broadcast_arrays(const Tensors& tensors) {
  if (tensors.empty()) return {};
  Tensor widest = tensors[0];
  for (const Tensor& x : tensors) {
    if (x.dims() != widest.dims()) widest = expand(widest, extents(x));
  }
  Tensors results;
  for (const Tensor& x : tensors) {
    results.push_back(x.dims() == widest.dims() ? x : broadcast_to(x, extents(widest)));
  }
  return results;
}

Tensor permute_dims(Tensor x, const Ints& axes) {
  if (std::ssize(axes) != x.rank()) fail(ErrorKind::Shape, axes, " is not an order of the axes of ", x);
  const Ints order = normalize_axes(axes, x.rank());
  return std::is_sorted(order.begin(), order.end()) ? x : emit(Op::Transpose, {x}, {{Attr::Axes, order}});
}

Tensor moveaxis(Tensor x, const Ints& source, const Ints& destination) {
  if (source.size() != destination.size()) {
    fail(ErrorKind::Shape, "cannot move axes ", source, " to ", destination);
  }
  const Ints from = normalize_axes(source, x.rank());
  const Ints to = normalize_axes(destination, x.rank());
  Ints order(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!contains(from, axis)) *std::find(order.begin(), order.end(), -1) = axis;
  }
  return permute_dims(x, order);
}

Tensor matrix_transpose(Tensor x) {
  if (x.rank() < 2) fail(ErrorKind::Shape, "expected matrices, not ", x);
  return moveaxis(x, {-1}, {-2});
}

Tensor concat(const Operands& operands, OptionalAxis axis) {
  if (operands.empty()) fail(ErrorKind::Shape, "there is nothing to join");
  Tensors parts = promote(operands);
  if (!axis) std::transform(parts.begin(), parts.end(), parts.begin(), flatten);
  const int64_t position = parts[0].axis(axis.value_or(0));
  return parts.size() == 1 ? parts[0] : emit(Op::Concat, parts, {{Attr::Axis, position}});
}

Tensor stack(const Operands& operands, int64_t axis) {
  Operands parts;
  if (!operands.empty()) {
    for (const Tensor& x : promote(operands)) parts.emplace_back(expand_dims(x, {axis}));
  }
  return concat(parts, axis);
}

Tensors unstack(Tensor x, int64_t axis) {
  const Extent count = extent(x, axis);
  if (!count.is_static() || count.value() > kMaxUnstacked) {
    fail(ErrorKind::Shape, "axis ", axis, " of ", x, " needs a fixed extent of at most ", kMaxUnstacked);
  }
  Tensors parts;
  for (int64_t i = 0; i < count.value(); ++i)
    parts.push_back(squeeze(slice_axis(x, axis, i, i + 1), Ints{axis}));
  return parts;
}

Tensor flip(Tensor x, const Axes& axes) {
  const Ints flipped = axes.value_or(axis_range(0, x.rank()));
  const int64_t count = std::ssize(flipped);
  return slice(x, flipped, repeated(count, -1), repeated(count, INT64_MIN), repeated(count, -1));
}

Tensor roll(Tensor x, const Extents& shifts, const Axes& axes) {
  if (!axes) return reshape(roll(flatten(x), shifts, Ints(shifts.size(), 0)), extents(x));
  if (shifts.size() != 1 && shifts.size() != axes->size()) {
    fail(ErrorKind::Shape, "there are ", shifts.size(), " shifts for axes ", *axes);
  }
  for (size_t i = 0; i < axes->size(); ++i) {
    const int64_t axis = (*axes)[i];
    const Extent& shift = shifts[shifts.size() == 1 ? 0 : i];
    const Extent length = extent(x, axis);
    if (!shift.is_static() || !length.is_static()) {
      x = take(x, remainder(iota(*x.graph, length) - shift.operand(), length.operand()), axis);
    } else if (length.value() != 0 && shift.value() % length.value() != 0) {
      const int64_t cut = -(shift.value() % length.value());
      x = concat({slice_axis(x, axis, cut, length), slice_axis(x, axis, 0, cut)}, axis);
    }
  }
  return x;
}

Tensor tile(Tensor x, const Extents& repetitions) {
  const int64_t count = std::ssize(repetitions);
  x = with_rank(x, count);
  for (int64_t i = 0; i < count; ++i) x = repeat_axis(x, x.rank() - count + i, repetitions[i], false);
  return x;
}

Tensor repeat(Tensor x, const Operand& repeats, OptionalAxis axis) {
  const Tensor given = repeats.to(*x.graph);
  if (!axis) x = flatten(x);
  const int64_t position = x.axis(axis.value_or(0));
  if (given.rank() > 1) fail(ErrorKind::Shape, "the repeats must have rank 0 or 1, not ", given);
  if (given.rank() == 0 || given.dims()[0] == 1) return repeat_axis(x, position, Extent(given), true);
  const Tensor counts = broadcast_to(to_index(given), {extent(x, position)});
  const Extent total = total_of(counts);
  // Each element marks where its copies end; the marks up to a position count the elements before it.
  const Tensor ends = cumulative_sum(check_index(counts, kMaxElements, false));
  const Tensor marks = scatter_rows(full(*x.graph, {total + 1}, 0), ends, full_like(ends, 1), "add");
  return take(x, slice_axis(cumulative_sum(marks), 0, 0, total), position);
}

Tensor pad(Tensor x, const Extents& before, const Extents& after, const std::string& mode,
           const Operand& value) {
  check_pads(x, before, after);
  Graph& graph = *x.graph;
  const Extents pads = join({before, after});
  for (const Extent& amount : pads) {
    if (amount.is_static() && amount.value() < 0) fail(ErrorKind::Shape, "cannot pad by ", amount.value());
  }
  if (mode == "constant") {
    if (static_values(pads) == Ints(pads.size(), 0)) return x;
    return emit(Op::Pad, {x, reshape(value.to(graph, x.dtype()), {}), pack(graph, pads)});
  }
  if (mode != "edge" && mode != "reflect" && mode != "symmetric" && mode != "wrap") {
    fail(ErrorKind::Unsupported, "the mode must be constant, edge, reflect, symmetric or wrap, not '", mode,
         "'");
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (before[axis].is(0) && after[axis].is(0)) continue;
    const Extent length = extent(x, axis);
    if (length.is(0))
      fail(ErrorKind::Shape, "cannot extend empty axis ", axis, " of ", x, " by '", mode, "'");
    const Tensor positions = iota(graph, length + (before[axis] + after[axis])) - before[axis].operand();
    x = take(x, padded_positions(positions, length, mode), axis);
  }
  return x;
}

Tensor pad_or_crop(Tensor x, const Extents& before, const Extents& after, const std::string& mode,
                   const Operand& value) {
  check_pads(x, before, after);
  Extents added_before;
  Extents added_after;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (before[axis].is_size() && after[axis].is_size()) {
      added_before.push_back(before[axis]);
      added_after.push_back(after[axis]);
      continue;
    }
    // A crop that is longer than the axis goes on into the other side's padding.
    added_before.push_back(larger(before[axis] + smaller(extent(x, axis) + after[axis], 0), 0));
    added_after.push_back(larger(after[axis] + smaller(extent(x, axis) + before[axis], 0), 0));
    const Extent end = larger(extent(x, axis) + smaller(after[axis], 0), 0);
    x = slice_axis(x, axis, larger(0 - before[axis], 0), end);
  }
  return pad(x, added_before, added_after, mode, value);
}

}  // namespace mg::ops
