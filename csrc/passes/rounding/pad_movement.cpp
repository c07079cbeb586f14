// The padded forms of the ops that move or index data.
#include <algorithm>

#include "ir/inference.h"
#include "passes/rounding/padder.h"

namespace mg::rounding {
namespace {

using namespace ops;  // NOLINT(google-build-using-namespace)

Tensor capacity_vector(Padder& padder, const PaddedShape& axes) {
  return constant_ints(padder.graph, capacities(axes));
}

Tensor along(Tensor vector, size_t axis, size_t rank) {
  return along_axis(vector, static_cast<int64_t>(axis), static_cast<int64_t>(rank));
}

// Takes the real elements at the indices, which for the result's padding may be anything.
void take_clipped(Padder& padder, Padded& x, size_t axis, Tensor indices, const PaddedAxis& result) {
  padder.pack(x, axis);
  x.tensor = take(x.tensor, clip(indices, 0, x.axes[axis].capacity() - 1), axis);
  x.axes[axis] = result;
}

// Every element moves, as when [time] becomes [2, time / 2].
Padded reshape_by_gathering(Padder& padder, const Padded& x, const std::vector<Size>& sizes) {
  const PaddedShape axes(sizes.begin(), sizes.end());
  const PaddedAxis source = flattened(x.axes);
  Tensor indices = padder.number({0});
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    indices = indices * padder.number(axes[axis].size()) +
              along(iota(padder.graph, axes[axis].capacity()), axis, axes.size());
  }
  indices = minimum(indices, padder.number({source.extent() - 1, source.origins()}));
  return {take(x.tensor, padder.positions_of(indices, source)), axes};
}

Padded pad_reshape(Padder& padder) {
  const Padded x = padder.operand(0);
  std::vector<Size> sizes;
  for (size_t axis = 0; axis < padder.shape.size(); ++axis) sizes.push_back(padder.outline(1).size(axis));
  const auto open = std::find_if(sizes.begin(), sizes.end(), [](const Size& size) { return size.value < 0; });
  if (open != sizes.end()) *open = {padder.shape[open - sizes.begin()]};
  if (std::optional<PaddedShape> axes = regrouped(x.axes, sizes))
    return {padder.emit({x}, {capacity_vector(padder, *axes)}), *std::move(axes)};
  if (open != sizes.end()) {
    int64_t rest = flattened(x.axes).capacity();
    for (const Size& size : sizes) rest /= &size == &*open ? 1 : PaddedAxis(size).capacity();
    *open = {open->value, origins_of(x.axes), rest};
  }
  return reshape_by_gathering(padder, x, sizes);
}

Padded pad_broadcast(Padder& padder) {
  const Padded x = padder.operand(0);
  const size_t rank = padder.shape.size();
  const auto listed = static_cast<size_t>(padder.outline(1).elements->count());
  PaddedShape axes;
  for (size_t axis = 0; axis < rank; ++axis) {
    const PaddedAxis* own = axis + x.axes.size() >= rank ? &x.axes[axis + x.axes.size() - rank] : nullptr;
    axes.push_back(own && own->extent() == padder.shape[axis]
                       ? *own
                       : PaddedAxis(padder.outline(1).size(axis + listed - rank)));
  }
  return {padder.emit({x}, {capacity_vector(padder, axes)}), axes};
}

Padded pad_transpose(Padder& padder) {
  const Padded x = padder.operand(0);
  PaddedShape axes;
  for (const int64_t axis : padder.node.attrs.ints(Attr::Axes)) axes.push_back(x.axes[axis]);
  return {padder.emit({x}), axes};
}

// Each part is written where the real elements before it end, over their padding.
Padded pad_concat(Padder& padder) {
  const auto joined = static_cast<size_t>(padder.node.attrs.integer(Attr::Axis));
  std::vector<Padded> parts;
  for (size_t i = 0; i < padder.node.operands.size(); ++i) {
    if (padder.outline(i).axes[joined].extent() > 0)
      padder.pack(parts.emplace_back(padder.operand(i)), joined);
  }
  PaddedShape axes = unpadded(padder.shape);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    std::vector<Padder::Place> places;
    for (Padded& part : parts) places.emplace_back(&part, axis);
    if (axis != joined) axes[axis] = padder.align(places);
  }
  std::vector<Size> offsets;
  Size total{0};
  int64_t capacity = 0;
  int64_t reach = 0;
  for (const Padded& part : parts) {
    offsets.push_back(total);
    if (offsets.size() > 1) reach = std::max(reach, total.value + part.axes[joined].capacity());
    total = {total.value + part.axes[joined].extent(), total.origins | part.axes[joined].origins()};
    capacity += part.axes[joined].capacity();
  }
  axes[joined] = {total.value, capacity, total.origins};
  if (!offsets.back().origins) return {padder.emit(parts), axes};

  if (padder.has_room(parts[0].axes[joined], reach)) capacity = parts[0].axes[joined].capacity();
  axes[joined] = {total.value, capacity, total.origins};
  Tensor whole = extended(parts[0].tensor, joined, 0, capacity - parts[0].axes[joined].capacity(),
                          padder.scalar(parts[0].tensor.dtype(), 0));
  for (size_t i = 1; i < parts.size(); ++i) {
    Extents starts = repeated(std::ssize(axes), 0);
    starts[joined] = Extent(padder.number(offsets[i]));
    whole = update_slice(whole, parts[i].tensor, starts);
  }
  return {whole, axes};
}

void slice_along(Padder& padder, Padded& x, size_t axis, const Size& start, const Size& end,
                 const Size& step) {
  if (step.origins) throw Objection{step.origins};
  const PaddedAxis from = x.axes[axis];
  const SliceRange range = resolve_slice(from.extent(), start.value, end.value, step.value);
  // What a longer axis would leave as it is does not follow from the extent.
  const SliceRange longer = resolve_slice(2 * from.extent() + 64, start.value, end.value, step.value);
  const Size first{range.start, start.origins | (longer.start == range.start ? 0 : from.origins())};
  Size count{range.count, start.origins | end.origins | (longer.count == range.count ? 0 : from.origins())};
  if (start.at_capacity && end.at_capacity)
    count.at_capacity =
        resolve_slice(from.capacity(), *start.at_capacity, *end.at_capacity, step.value).count;
  const PaddedAxis result(count);
  // A step that is never taken may be large enough to overflow.
  const int64_t stride = range.count > 1 ? step.value : 1;
  if (first.origins) {
    return take_clipped(padder, x, axis,
                        iota(padder.graph, result.capacity()) * stride + padder.number(first), result);
  }
  padder.pack(x, axis);
  const int64_t stop = range.start + result.capacity() * stride;
  x.tensor =
      slice_axis(x.tensor, static_cast<int64_t>(axis), range.start, stop < 0 ? INT64_MIN : stop, stride);
  x.axes[axis] = {range.count, x.tensor.dims()[axis].value(), result.origins()};
}

Padded pad_slice(Padder& padder) {
  Padded x = padder.operand(0);
  const Ints& axes = padder.node.attrs.ints(Attr::Axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    slice_along(padder, x, axes[i], padder.outline(1).size(i), padder.outline(2).size(i),
                padder.outline(3).size(i));
  }
  return x;
}

void pad_along(Padder& padder, Padded& x, size_t axis, const Size& before, const Size& after, Tensor value) {
  const PaddedAxis from = x.axes[axis].packed();
  const bool adds_nothing = before.value == 0 && after.value == 0;
  if (adds_nothing && (!from.varies() || !(before.origins | after.origins))) return;
  padder.pack(x, axis);
  Size total{before.value + from.extent() + after.value, before.origins | from.origins() | after.origins};
  if (before.value == 0 && !before.origins && padder.has_room(from, total.value)) {
    total.at_capacity = from.capacity();
  } else if (before.at_capacity && after.at_capacity) {
    total.at_capacity = std::clamp<int64_t>(*before.at_capacity, 0, kMaxElements) + from.capacity() +
                        std::clamp<int64_t>(*after.at_capacity, 0, kMaxElements);
  }
  const PaddedAxis result(total);
  if (before.origins && from.extent() > 0) {
    const Tensor indices = iota(padder.graph, result.capacity()) - padder.number(before);
    const Tensor is_inside = logical_and(less_equal(0, indices), less(indices, padder.number(from.size())));
    take_clipped(padder, x, axis, indices, result);
    x.tensor = emit(Op::Select, {along(is_inside, axis, x.axes.size()), x.tensor, value});
    return;
  }
  const int64_t offset = from.extent() > 0 ? before.value : 0;
  const int64_t kept = std::min(from.capacity(), result.capacity() - offset);
  padder.fit(x, axis, {from.extent(), kept, from.origins()});
  if (after.value > 0 || after.origins) padder.fill_padding(x, axis, value);
  x.tensor = extended(x.tensor, axis, offset, result.capacity() - offset - kept, value);
  x.axes[axis] = result;
}

Padded pad_pad(Padder& padder) {
  Padded x = padder.operand(0);
  const Tensor value = padder.operand(1).tensor;
  const size_t rank = x.axes.size();
  for (size_t axis = 0; axis < rank; ++axis)
    pad_along(padder, x, axis, padder.outline(2).size(axis), padder.outline(2).size(rank + axis), value);
  return x;
}

Padded with_zero_padding(Padder& padder, Padded indices) {
  for (size_t axis = 0; axis < indices.axes.size(); ++axis) padder.fill_padding(indices, axis, 0.0);
  return indices;
}

// The positions along an axis that an operand's indices name.
Padded positions_along(Padder& padder, Padded indices, size_t operand, const PaddedAxis& axis) {
  indices = with_zero_padding(padder, std::move(indices));
  if (!axis.varies()) return indices;
  const Outline& known = padder.outline(operand);
  bool are_plain = known.elements && !known.origins_of_elements() && !axis.is_merged();
  for (int64_t i = 0; are_plain && i < known.elements->count(); ++i)
    are_plain = known.size(i).value >= 0 && known.size(i).value < axis.extent();
  if (!are_plain) indices.tensor = padder.positions_of(padder.checked(indices.tensor, axis.size()), axis);
  return indices;
}

Padded pad_check_index(Padder& padder) {
  Padded indices = with_zero_padding(padder, padder.operand(0));
  const Size extent = padder.outline(1).size(0);
  indices.tensor = extent.origins && extent.value > 0
                       ? padder.checked(indices.tensor, extent, {1}, padder.node.attrs.flag(Attr::Wrap))
                       : padder.emit({indices}, {padder.built_in(1)});
  return indices;
}

Padded pad_gather(Padder& padder) {
  std::vector<Padded> operands = padder.data_operands();
  Padded& indices = operands[1];
  const bool is_weighted = padder.node.op == Op::WeightedGather;
  if (is_weighted) {
    for (const size_t i : {1, 2}) Padder::require_exact(operands[i], 0);
    for (size_t axis = 1; axis < indices.axes.size(); ++axis)
      padder.align({{&indices, axis}, {&operands[2], axis}});
  }
  const int64_t axis = padder.node.attrs.integer(Attr::Axis);
  PaddedShape axes = operands[0].axes;
  indices = positions_along(padder, indices, 1, axes[axis]);
  axes.insert(axes.erase(axes.begin() + axis), indices.axes.begin() + (is_weighted ? 1 : 0),
              indices.axes.end());
  return {padder.emit(operands), axes};
}

Padded pad_scatter(Padder& padder) {
  Padded x = padder.operand(0);
  if (padder.outline(1).axes[0].extent() == 0) return x;
  Padded indices = padder.operand(1);
  Padded updates = padder.operand(2);
  padder.align({{&indices, 0}, {&updates, 0}});
  for (size_t axis = 1; axis < x.axes.size(); ++axis) padder.align({{&x, axis}, {&updates, axis}});
  const PaddedAxis rows = x.axes[0];
  if (!indices.axes[0].varies())
    return {padder.emit({x, positions_along(padder, indices, 1, rows), updates}), x.axes};

  // The updates that are padding go to one more row, which is dropped.
  indices = with_zero_padding(padder, indices);
  indices.tensor = padder.positions_of(padder.checked(indices.tensor, rows.size()), rows);
  padder.fill_padding(indices, 0, padder.number({rows.capacity()}));
  x.tensor = extended(x.tensor, 0, 0, 1, padder.scalar(x.tensor.dtype(), 0));
  return {slice_axis(padder.emit({x, indices, updates}), 0, 0, rows.capacity()), x.axes};
}

Tensor checked_start(Padder& padder, Tensor starts, size_t axis, const PaddedAxis& whole, const Size& block) {
  const auto position = static_cast<int64_t>(axis);
  return padder.checked(reshape(slice_axis(starts, 0, position, position + 1), {}), whole.size(), block);
}

Padded pad_dynamic_slice(Padder& padder) {
  Padded x = padder.operand(0);
  const Tensor given = padder.operand(1).tensor;
  Extents starts;
  Extents sizes;
  for (size_t axis = 0; axis < x.axes.size(); ++axis) {
    const Size size = padder.outline(2).size(axis);
    const PaddedAxis block(size);
    padder.pack(x, axis);
    Tensor start = checked_start(padder, given, axis, x.axes[axis], size);
    // With its padding, the block may reach past the end.
    if (block.varies()) {
      take_clipped(padder, x, axis, iota(padder.graph, block.capacity()) + start, block);
      start = minimum(start, 0);
    }
    x.axes[axis] = block;
    starts.emplace_back(start);
    sizes.emplace_back(block.capacity());
  }
  return {dynamic_slice(x.tensor, starts, sizes), x.axes};
}

// The block that is written has the update's capacity. Where it has no real element, it has x's own.
Padded pad_update_slice(Padder& padder) {
  Padded x = padder.operand(0);
  if (element_count(real_shape(padder.outline(1).axes)) == 0) return x;
  Padded update = padder.operand(1);
  const Tensor given = padder.operand(2).tensor;
  const size_t rank = x.axes.size();
  Extents starts;
  std::optional<Tensor> is_new;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Size block = update.axes[axis].size();
    Tensor start = checked_start(padder, given, axis, x.axes[axis], block);
    if (block.value == x.axes[axis].extent()) {
      padder.align({{&x, axis}, {&update, axis}});
      starts.emplace_back(start);
      continue;
    }
    padder.pack(x, axis);
    if (block.origins) {
      const int64_t capacity = std::min(update.axes[axis].capacity(), x.axes[axis].capacity());
      const Tensor moved = minimum(start, x.axes[axis].capacity() - capacity);
      const Tensor indices = iota(padder.graph, capacity) + (moved - start);
      const Tensor is_inside =
          along(logical_and(less_equal(0, indices), less(indices, padder.number(block))), axis, rank);
      take_clipped(padder, update, axis, indices, {block.value, capacity, block.origins});
      is_new = is_new ? logical_and(*is_new, is_inside) : is_inside;
      start = moved;
    }
    starts.emplace_back(start);
  }
  if (is_new)
    update.tensor = where(*is_new, update.tensor, dynamic_slice(x.tensor, starts, extents(update.tensor)));
  return {update_slice(x.tensor, update.tensor, starts), x.axes};
}

}  // namespace

Padded pad_layout(Padder& padder) {
  switch (padder.node.op) {
    case Op::Iota: {
      const PaddedAxis axis(padder.outline(0).size(0));
      return {iota(padder.graph, axis.capacity()), {axis}};
    }
    case Op::Reshape:
      return pad_reshape(padder);
    case Op::Broadcast:
      return pad_broadcast(padder);
    case Op::Transpose:
      return pad_transpose(padder);
    case Op::Concat:
      return pad_concat(padder);
    case Op::Slice:
      return pad_slice(padder);
    case Op::Pad:
      return pad_pad(padder);
    default:
      return keep_exact(padder);
  }
}

Padded pad_indexing(Padder& padder) {
  switch (padder.node.op) {
    case Op::CheckIndex:
      return pad_check_index(padder);
    case Op::Gather:
    case Op::WeightedGather:
      return pad_gather(padder);
    case Op::Scatter:
      return pad_scatter(padder);
    case Op::DynamicSlice:
      return pad_dynamic_slice(padder);
    case Op::UpdateSlice:
      return pad_update_slice(padder);
    default:
      return keep_exact(padder);
  }
}

}  // namespace mg::rounding
