#include "passes/rounding/padded_axis.h"

#include <algorithm>
#include <bit>

namespace mg::rounding {
namespace {

constexpr int64_t kBucketStep = 16;
// Arithmetic that gives more than this many buckets for the capacities does not grow with them.
constexpr int64_t kMostBuckets = 64;

}  // namespace

int64_t bucket(int64_t extent, bool is_fine) {
  const auto count = static_cast<uint64_t>(extent);
  if (is_fine && extent < kBucketStep) return static_cast<int64_t>(std::bit_ceil(count));
  const int64_t step = std::max(kBucketStep, static_cast<int64_t>(std::bit_floor(count) / 4));
  return (extent + step - 1) / step * step;
}

PaddedAxis::PaddedAxis(const Size& size) : PaddedAxis(size.value) {
  if (!size.origins || size.value <= 1) return;
  const int64_t natural = size.at_capacity.value_or(0);
  const bool is_usable = natural >= size.value && natural / kMostBuckets <= bucket(size.value);
  parts_ = {{size.value, is_usable ? natural : bucket(size.value), size.origins}};
}

PaddedAxis PaddedAxis::merged(const Parts& parts) {
  PaddedAxis axis;
  for (const AxisPart& part : parts) {
    if (part.capacity == 1 && !part.origins) continue;
    if (axis.parts_.empty() || part.origins) {
      axis.parts_.push_back(part);
    } else {
      axis.parts_.back().extent *= part.extent;
      axis.parts_.back().capacity *= part.capacity;
    }
  }
  return axis.parts_.empty() ? PaddedAxis(1) : axis;
}

int64_t PaddedAxis::extent() const {
  int64_t product = 1;
  for (const AxisPart& part : parts_) product *= part.extent;
  return product;
}

int64_t PaddedAxis::capacity() const {
  int64_t product = 1;
  for (const AxisPart& part : parts_) product *= part.capacity;
  return product;
}

Origins PaddedAxis::origins() const {
  Origins all = 0;
  for (const AxisPart& part : parts_) all |= part.origins;
  return all;
}

bool PaddedAxis::has_same_positions(const PaddedAxis& other) const {
  return std::equal(
      parts_.begin(), parts_.end(), other.parts_.begin(), other.parts_.end(),
      [](const AxisPart& a, const AxisPart& b) { return a.extent == b.extent && a.capacity == b.capacity; });
}

PaddedShape unpadded(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape real_shape(const PaddedShape& axes) {
  Shape shape;
  for (const PaddedAxis& axis : axes) shape.push_back(axis.extent());
  return shape;
}

Shape capacities(const PaddedShape& axes) {
  Shape shape;
  for (const PaddedAxis& axis : axes) shape.push_back(axis.capacity());
  return shape;
}

Origins origins_of(const PaddedShape& axes) {
  Origins all = 0;
  for (const PaddedAxis& axis : axes) all |= axis.origins();
  return all;
}

PaddedAxis flattened(const PaddedShape& axes) {
  PaddedAxis::Parts parts;
  for (const PaddedAxis& axis : axes) {
    for (const AxisPart& part : axis.parts()) parts.push_back(part);
  }
  return PaddedAxis::merged(parts);
}

std::optional<PaddedShape> regrouped(const PaddedShape& axes, const std::vector<Size>& sizes) {
  PaddedAxis::Parts left = flattened(axes).parts();
  PaddedShape result;
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    PaddedAxis::Parts taken;
    for (int64_t wanted = size->value; wanted > 1; wanted /= taken.front().extent) {
      AxisPart& inner = left.back();
      if (wanted % inner.extent == 0) {
        taken.insert(taken.begin(), inner);
        left.pop_back();
        continue;
      }
      // Only a fixed part can be split off. One that varies may divide the capacity by chance.
      const bool stays_fixed = size->at_capacity == size->value && inner.capacity > inner.extent;
      const bool varies = taken.empty() && inner.origins && size->origins && !stays_fixed;
      if (varies || inner.extent % wanted != 0 || inner.capacity % wanted != 0) return std::nullopt;
      taken.insert(taken.begin(), {wanted, wanted, 0});
      inner.extent /= wanted;
      inner.capacity /= wanted;
    }
    result.insert(result.begin(), PaddedAxis::merged(taken));
  }
  return result;
}

}  // namespace mg::rounding
