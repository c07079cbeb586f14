// Where a value lives while a program runs.
#pragma once

#include <cstdint>
#include <optional>

#include "base/dtype.h"
#include "base/shape.h"

namespace mg {

// One of a program's blocks of memory: an input, an output, a constant or scratch memory.
using BlockId = uint32_t;
inline constexpr BlockId kNoBlock = UINT32_MAX;

// An address that is known only during a call. The default one resolves to null.
struct Ref {
  BlockId block = kNoBlock;
  int64_t offset = 0;  // bytes

  bool operator==(const Ref&) const = default;
};

// A permutation of axes, from the outermost in memory to the innermost.
using AxisOrder = Ints;

AxisOrder row_major(size_t rank);
// {0, 2, 3, 1} for rank 4.
AxisOrder channels_last(size_t rank);

struct View {
  Ref ref;
  DType dtype = DType::Float32;
  Shape shape;
  Ints strides;  // elements; may be zero or negative, and mean nothing on an axis of extent 1

  static View dense(Ref ref, DType dtype, const Shape& shape, const AxisOrder& order);

  size_t rank() const { return shape.size(); }
  int64_t stride(size_t axis) const { return strides[axis]; }
  int64_t count() const { return element_count(shape); }
  int64_t nbytes() const { return count() * itemsize(dtype); }

  bool is_dense() const;
  bool is_dense(const AxisOrder& order) const;
  // Whether neighbours along the last axis are neighbours in memory.
  bool has_dense_rows() const { return shape.empty() || shape.back() == 1 || strides.back() == 1; }
  // The axes by falling stride. Those that do not move through memory keep their places.
  AxisOrder order() const;

  View transposed(const Ints& axes) const;
  View broadcast(const Shape& target) const;
  View sliced(const Ints& starts, const Shape& extents) const;
  View sliced(size_t axis, int64_t start, int64_t extent) const;
  View with_unit_axis(size_t axis) const;
  // The first position along the axis, which goes away.
  View without_axis(size_t axis) const;
  // Nothing when no strides can express it.
  std::optional<View> reshaped(const Shape& target) const;
};

// values[order[0]], values[order[1]], ...
Ints permuted(const Ints& values, const Ints& order);
// The order of the other axes, numbered as they are once the sorted `axes` are gone.
AxisOrder without_axes(const AxisOrder& order, const Ints& axes);

}  // namespace mg
