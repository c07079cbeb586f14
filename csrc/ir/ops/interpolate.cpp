#include <cmath>

#include "ir/ops/nn.h"

namespace mg::ops {
namespace {

// The cubic convolution kernel at a distance, for the free parameter `a`.
Tensor cubic_weight(Tensor distance, double a) {
  const Tensor d = abs(distance);
  const Tensor inner = ((a + 2) * d - (a + 3)) * d * d + 1;
  const Tensor outer = (((d - 5) * d + 8) * d - 4) * a;
  return where(less_equal(d, 1), inner, where(less(d, 2), outer, 0));
}

// Resizes one axis. Coordinates are computed in float32, or float64 for float64 data, as PyTorch's are.
class AxisResizer {
 public:
  AxisResizer(Tensor x, int64_t axis, const Extent& size, std::optional<double> factor, bool align_corners)
      : x_(x), axis_(axis), length_(extent(x, axis)), size_(size), align_corners_(align_corners) {
    if (align_corners) {
      step_ = real(length_ - 1) / real(larger(size - 1, 1)) * real(smaller(size - 1, 1));
    } else {
      step_ = factor ? Operand(1 / *factor).to(*x.graph, coordinate_dtype()) : real(length_) / real(size);
    }
  }

  // PyTorch's linear and antialiased modes copy an axis that a factor leaves as long as it was.
  void copy_if_unchanged() { step_ = where(equal(real(size_), real(length_)), 1, step_); }

  // PyTorch rounds this coordinate to float32 for float64 data too, which settles its ties.
  Tensor nearest(bool exact) const {
    return sample(floor(astype((exact ? outputs() + 0.5 : outputs()) * step_, DType::Float32)));
  }

  Tensor linear() const {
    const Tensor source = maximum(sources(), 0);
    const Tensor left = floor(source);
    const Tensor weight = spread(source - left);
    return sample(left) * (1 - weight) + sample(left + 1) * weight;
  }

  Tensor cubic() const {
    const Tensor source = sources();
    std::optional<Tensor> total;
    for (int tap = -1; tap <= 2; ++tap) {
      const Tensor position = floor(source) + tap;
      const Tensor term = sample(position) * spread(cubic_weight(source - position, -0.75));
      total = total ? *total + term : term;
    }
    return *total;
  }

  // The mean of the inputs that each output's cell touches.
  Tensor area() const {
    const Tensor cells = iota(*x_.graph, size_);
    const Tensor first = trunc_divide(cells * length_.operand(), size_.operand());
    const Tensor end = trunc_divide((cells + 1) * length_.operand() + (size_ - 1).operand(), size_.operand());
    const Tensor positions = neighbours(first, length_ / size_ + 2);
    return weighted(positions, astype(less(positions, expand_dims(end, {1})), x_.dtype()));
  }

  // The kernel widens with the step, so that every input contributes when shrinking.
  Tensor antialiased(bool is_cubic) const {
    const Tensor width = maximum(step_, 1);
    const Tensor support = width * (is_cubic ? 2 : 1);
    const Tensor centres = (outputs() + 0.5) * step_;
    const Tensor first = astype(maximum(centres - support + 0.5, 0), DType::Int64);
    // The kernel spans twice its support, and the width is at most this ratio.
    const Extent cells = align_corners_ ? larger(size_ - 1, 1) : size_;
    const Tensor positions = neighbours(first, larger(length_, size_) * (is_cubic ? 4 : 2) / cells + 2);
    const Tensor distances = (positions - expand_dims(centres, {1}) + 0.5) / width;
    const Tensor weights = is_cubic ? cubic_weight(distances, -0.5) : maximum(1 - abs(distances), 0);
    return weighted(positions, where(less(positions, length_.operand()), weights, 0));
  }

 private:
  DType coordinate_dtype() const { return x_.dtype() == DType::Float64 ? DType::Float64 : DType::Float32; }
  Tensor real(const Extent& value) const { return value.operand().to(*x_.graph, coordinate_dtype()); }
  Tensor outputs() const { return astype(iota(*x_.graph, size_), coordinate_dtype()); }
  Tensor sources() const { return align_corners_ ? outputs() * step_ : (outputs() + 0.5) * step_ - 0.5; }

  // Shapes values that vary along the resized axis to broadcast against the axes after it.
  Tensor spread(Tensor values) const {
    return reshape(values, join({extents(values), repeated(x_.rank() - axis_ - 1, 1)}));
  }

  Tensor sample(Tensor positions) const {
    return take(x_, clip(astype(positions, DType::Int64), 0, (length_ - 1).operand()), axis_);
  }

  // [size, count]: the positions from each of `first` on.
  Tensor neighbours(Tensor first, const Extent& count) const {
    return expand_dims(first, {1}) + iota(*x_.graph, smaller(count, length_));
  }

  Tensor weighted(Tensor positions, Tensor weights) const {
    const Tensor shares = spread(weights / sum(weights, Ints{1}, true));
    // A NaN or an infinity outside the kernel must not leak in.
    return sum(where(equal(shares, 0), 0, sample(positions) * shares), Ints{axis_ + 1});
  }

  Tensor x_;
  int64_t axis_;
  Extent length_;
  Extent size_;
  bool align_corners_;
  Tensor step_;  // in input elements per output element
};

Extent scaled(const Extent& length, double factor) {
  constexpr auto kLimit = static_cast<double>(kMaxElements);
  if (!(factor > 0 && factor < kLimit)) fail(ErrorKind::Shape, "cannot scale an axis by ", factor);
  if (factor == std::floor(factor)) return length * static_cast<int64_t>(factor);
  if (length.is_static())
    return static_cast<int64_t>(std::fmin(static_cast<double>(length.value()) * factor, 2 * kLimit));
  // Sizes fold before a device sees them, so float64 is safe on all.
  return Extent(astype(length.operand().to(*length.graph(), DType::Float64) * factor, DType::Int64));
}

}  // namespace

Tensor interpolate(Tensor x, const Extents& size, const std::vector<double>& factors, const std::string& mode,
                   bool align_corners, bool recompute_factors, bool antialias) {
  const bool is_nearest = mode == "nearest" || mode == "nearest-exact";
  if (!is_nearest && mode != "linear" && mode != "cubic" && mode != "area") {
    fail(ErrorKind::Usage, "there is no mode '", mode, "'");
  }
  const int64_t count = x.rank() - 2;
  if (count < 1 || std::ssize(size) + std::ssize(factors) != count || (!size.empty() && !factors.empty())) {
    fail(ErrorKind::Shape, "expected a size or a scale factor for each spatial axis of ", x);
  }
  Extents targets;
  for (int64_t i = 0; i < count; ++i) {
    const Extent length = extent(x, i + 2);
    const Extent& target = targets.emplace_back(size.empty() ? scaled(length, factors[i]) : size[i]);
    if (length.is(0) || (target.is_static() && target.value() < 1)) {
      fail(ErrorKind::Shape, "cannot resize axis ", i + 2, " of ", x, " from or to no elements");
    }
  }
  // Shrinking first keeps every step no larger than the input or the result.
  Ints order = axis_range(0, count);
  std::stable_partition(order.begin(), order.end(), [&](int64_t i) {
    const Extent change =
        targets[i].is_static() && x.dims()[i + 2].is_static() ? targets[i] - extent(x, i + 2) : 0;
    return size.empty() ? factors[i] < 1 : change.value() < 0;
  });

  Tensor result = is_nearest ? x : widen(x);
  for (const int64_t i : order) {
    const Extent& target = targets[i];
    const bool keeps_factor = size.empty() && !recompute_factors;
    AxisResizer resizer(result, i + 2, target, keeps_factor ? std::optional(factors[i]) : std::nullopt,
                        align_corners);
    if (keeps_factor && factors[i] > 1 && factors[i] < 2 && (mode == "linear" || antialias))
      resizer.copy_if_unchanged();
    result = is_nearest         ? resizer.nearest(mode != "nearest")
             : mode == "area"   ? resizer.area()
             : antialias        ? resizer.antialiased(mode == "cubic")
             : mode == "linear" ? resizer.linear()
                                : resizer.cubic();
  }
  return is_nearest ? result : astype(result, to_float(x).dtype());
}

}  // namespace mg::ops
