#include "schedule/view.h"

#include <cstdlib>
#include <numeric>

namespace mg {

AxisOrder row_major(size_t rank) {
  AxisOrder order(rank, 0);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last(size_t rank) {
  AxisOrder order = row_major(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Ints permuted(const Ints& values, const Ints& order) {
  Ints result;
  for (const int64_t index : order) result.push_back(values[index]);
  return result;
}

AxisOrder without_axes(const AxisOrder& order, const Ints& axes) {
  AxisOrder rest;
  for (const int64_t axis : order) {
    const int64_t* next = std::lower_bound(axes.begin(), axes.end(), axis);
    if (next == axes.end() || *next != axis) rest.push_back(axis - (next - axes.begin()));
  }
  return rest;
}

View View::dense(Ref ref, DType dtype, const Shape& shape, const AxisOrder& order) {
  View view{ref, dtype, shape, Ints(shape.size(), 0)};
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    view.strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return view;
}

bool View::is_dense() const { return is_dense(row_major(rank())); }

bool View::is_dense(const AxisOrder& order) const {
  int64_t expected = 1;
  for (size_t i = order.size(); i-- > 0;) {
    if (shape[order[i]] != 1 && strides[order[i]] != expected) return false;
    expected *= shape[order[i]];
  }
  return true;
}

AxisOrder View::order() const {
  AxisOrder order = row_major(rank());
  const auto pace = [&](size_t i) { return shape[order[i]] == 1 ? 0 : std::abs(strides[order[i]]); };
  for (size_t i = 0; i < rank(); ++i) {
    if (pace(i) == 0) continue;
    for (size_t j = i + 1; j < rank(); ++j) {
      if (pace(j) > pace(i)) std::swap(order[i], order[j]);
    }
  }
  return order;
}

View View::transposed(const Ints& axes) const {
  return {ref, dtype, permuted(shape, axes), permuted(strides, axes)};
}

View View::broadcast(const Shape& target) const {
  View view{ref, dtype, target, Ints(target.size(), 0)};
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) view.strides[axis + target.size() - rank()] = strides[axis];
  }
  return view;
}

View View::sliced(const Ints& starts, const Shape& extents) const {
  View view{ref, dtype, extents, strides};
  for (size_t axis = 0; axis < rank(); ++axis)
    view.ref.offset += starts[axis] * strides[axis] * itemsize(dtype);
  return view;
}

View View::sliced(size_t axis, int64_t start, int64_t extent) const {
  View view = *this;
  view.shape[axis] = extent;
  view.ref.offset += start * strides[axis] * itemsize(dtype);
  return view;
}

View View::with_unit_axis(size_t axis) const {
  View view = *this;
  view.shape.insert(view.shape.begin() + axis, 1);
  view.strides.insert(view.strides.begin() + axis, axis < rank() ? strides[axis] * shape[axis] : 1);
  return view;
}

View View::without_axis(size_t axis) const {
  View view = *this;
  view.shape.erase(view.shape.begin() + axis);
  view.strides.erase(view.strides.begin() + axis);
  return view;
}

std::optional<View> View::reshaped(const Shape& target) const {
  View view{ref, dtype, target, Ints(target.size(), 0)};
  // From the innermost axis out, each new axis is cut from a run of evenly spaced elements.
  size_t next = rank();
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t axis = target.size(); axis-- > 0;) {
    while (run % target[axis] != 0) {
      --next;
      if (shape[next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= shape[next];
    }
    view.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return view;
}

}  // namespace mg
