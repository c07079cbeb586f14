// Where the real elements of a padded tensor are.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/shape.h"

namespace mg::rounding {

// One bit for each rounded extent of the feeds that a size follows from. A size without origins is built into
// the program, and one with origins is given to it as data. Either is right, so origins decide only how often
// a program can be used again.
using Origins = uint64_t;

// 16, 32, 48, 64, and then four to each doubling. Fine buckets also have 2, 4 and 8.
int64_t bucket(int64_t extent, bool is_fine = false);

// A number that shape arithmetic gave.
struct Size {
  int64_t value;
  Origins origins = 0;
  // What the same arithmetic gives for the capacities, which is the same throughout a bucket.
  std::optional<int64_t> at_capacity = {};
};

// The first `extent` of `capacity` positions are real. Without origins, all of them are.
struct AxisPart {
  int64_t extent;
  int64_t capacity;
  Origins origins;
};

// An axis is one part, unless a reshape has merged a padded axis into an outer one. It then has the parts of
// both, outermost first, and padding between its real positions.
class PaddedAxis {
 public:
  using Parts = SmallVector<AxisPart, 2>;

  explicit PaddedAxis(int64_t extent) : PaddedAxis(extent, extent, 0) {}
  PaddedAxis(int64_t extent, int64_t capacity, Origins origins) : parts_{{extent, capacity, origins}} {}
  // A new axis of this size.
  explicit PaddedAxis(const Size& size);
  static PaddedAxis merged(const Parts& parts);

  const Parts& parts() const { return parts_; }
  int64_t extent() const;
  int64_t capacity() const;
  Origins origins() const;
  Size size() const { return {extent(), origins(), capacity()}; }
  bool varies() const { return origins() != 0; }
  bool is_merged() const { return parts_.size() > 1; }
  // With the real positions first.
  PaddedAxis packed() const { return {extent(), capacity(), origins()}; }
  bool has_same_positions(const PaddedAxis& other) const;

 private:
  PaddedAxis() = default;

  Parts parts_;
};

using PaddedShape = std::vector<PaddedAxis>;

PaddedShape unpadded(const Shape& shape);
Shape real_shape(const PaddedShape& axes);
Shape capacities(const PaddedShape& axes);
Origins origins_of(const PaddedShape& axes);
// All the axes as one.
PaddedAxis flattened(const PaddedShape& axes);

// The axes of a reshape that moves no element, if there is one. `sizes` are the result's real extents.
std::optional<PaddedShape> regrouped(const PaddedShape& axes, const std::vector<Size>& sizes);

}  // namespace mg::rounding
