// Convolution and pooling.
#include <algorithm>

#include "ir/ops/nn.h"

namespace mg::ops {
namespace {

int64_t spatial_rank(Tensor x) {
  if (x.rank() < 3 || x.rank() > 5) {
    fail(ErrorKind::Shape, "expected [batch, channels, 1 to 3 spatial axes], not ", x);
  }
  return x.rank() - 2;
}

// `lowest` is the default too.
Ints per_axis(const Ints& values, int64_t count, int64_t lowest, std::string_view role) {
  const Ints result = values.size() > 1 ? values : Ints(count, values.empty() ? lowest : values[0]);
  if (std::ssize(result) != count || *std::min_element(result.begin(), result.end()) < lowest) {
    fail(ErrorKind::Shape, role, " must be ", count, " integers of at least ", lowest, ", not ", values);
  }
  return result;
}

// A window with its lists filled in, for one input.
struct PlacedWindow {
  Ints strides;
  Ints dilations;
  Extents spans;  // of the dilated window
  Extents before;
  Extents after;

  PlacedWindow(Tensor x, const Extents& size, const Window& window) {
    const int64_t count = spatial_rank(x);
    if (std::ssize(size) != count)
      fail(ErrorKind::Shape, "the window must have ", count, " spatial axes for ", x);
    strides = per_axis(window.strides, count, 1, "the strides");
    dilations = per_axis(window.dilations, count, 1, "the dilations");
    const bool has_both_ends = std::ssize(window.pads) == 2 * count;
    const Ints pads = per_axis(window.pads, has_both_ends ? 2 * count : count, 0, "the padding");
    for (int64_t i = 0; i < count; ++i) {
      spans.push_back((size[i] - 1) * dilations[i] + 1);
      before.emplace_back(pads[i]);
      after.emplace_back(pads[has_both_ends ? count + i : i]);
    }
  }

  size_t count() const { return strides.size(); }

  // A negative total goes after the axis.
  void split(size_t i, const Extent& total, Window::Padding padding) {
    const Extent shared = larger(total, 0);
    before[i] = (padding == Window::Padding::SameUpper ? shared : shared + 1) / 2;
    after[i] = total - before[i];
  }

  // For ceil(length / stride) results.
  void pad_to_same(Tensor x, Window::Padding padding) {
    if (padding == Window::Padding::Explicit) return;
    for (size_t i = 0; i < count(); ++i) {
      const Extent length = extent(x, static_cast<int64_t>(i) + 2);
      const Extent last_start = (length - 1) / strides[i] * strides[i];
      split(i, strides[i] == 1 ? spans[i] - 1 : larger(last_start + spans[i] - length, 0), padding);
    }
  }

  // Adds the padding that completes a last, partial window, unless that would start past the input.
  void pad_to_ceil(Tensor x) {
    for (size_t i = 0; i < count(); ++i) {
      if (strides[i] == 1) continue;
      const Extent reach = extent(x, static_cast<int64_t>(i) + 2) + before[i];
      const Extent last =
          smaller((reach + after[i] - spans[i] + (strides[i] - 1)) / strides[i], (reach - 1) / strides[i]);
      after[i] = larger(last * strides[i] + spans[i] - reach, after[i]);
    }
  }

  Tensor padded(Tensor x, const Operand& fill) const {
    return pad(x, join({{0, 0}, before}), join({{0, 0}, after}), "constant", fill);
  }

  // Padding that depends on a symbolic size cannot be an attribute, so it is applied to x instead.
  Attributes attributes(Tensor& x, const Operand& fill) const {
    const std::optional<Ints> pads = static_values(join({before, after}));
    if (!pads) x = padded(x, fill);
    return {{Attr::Strides, strides},
            {Attr::Dilations, dilations},
            {Attr::Pads, pads.value_or(Ints(2 * count(), 0))}};
  }
};

// The maximum of each window and, if wanted, its position. NaN is largest, and of equals the first counts.
struct Peaks {
  Tensor values;
  std::optional<Tensor> positions;

  Peaks sliced(int64_t axis, int64_t start, int64_t end, int64_t step) const {
    const auto part = [&](Tensor x) { return slice_axis(x, axis, start, end, step); };
    return {part(values), positions ? std::optional(part(*positions)) : std::nullopt};
  }

  Peaks merged(const Peaks& other) const {
    const Tensor best = maximum(values, other.values);
    if (!positions || !other.positions) return {best, std::nullopt};
    const auto is_best = [&](Tensor x) { return logical_or(equal(x, best), isnan(x)); };
    const Tensor first = where(is_best(other.values), minimum(*positions, *other.positions), *positions);
    return {best, where(is_best(values), first, *other.positions)};
  }
};

struct Pooling {
  Ints size;
  PlacedWindow declared;  // without the padding that ceil mode adds
  PlacedWindow placement;

  Pooling(Tensor x, const Ints& window_size, const Window& window)
      : size(per_axis(window_size, spatial_rank(x), 1, "the window")),
        declared(x, Extents(size.begin(), size.end()), window),
        placement(declared) {
    declared.pad_to_same(x, window.padding);
    placement = declared;
    if (window.ceil_mode) placement.pad_to_ceil(x);
  }

  Tensor apply(Op op, Tensor x) const {
    Attributes attrs = placement.attributes(x, op == Op::MaxPool ? -kInfinity : 0.0);
    return emit(op, {x}, attrs.set(Attr::Window, size));
  }

  // For what the pooling primitives cannot do. Along each axis in turn, two windows that touch or overlap
  // merge into one of up to twice the length, so nothing is ever larger than the padded image.
  Peaks peaks(Peaks best) const {
    for (int64_t i = 0; i < std::ssize(size); ++i) {
      const int64_t axis = 2 + i;
      const Extent spare = extent(best.values, axis) - placement.spans[i];
      if (spare.is_static() && spare.value() < -placement.strides[i]) {
        fail(ErrorKind::Shape, "the window ", size, " is larger than the padded ", best.values);
      }
      for (int64_t covered = 1; covered < size[i];) {
        const int64_t added = std::min(covered, size[i] - covered);
        const int64_t offset = added * placement.dilations[i];
        covered += added;
        const int64_t step = covered == size[i] ? placement.strides[i] : 1;
        best = best.sliced(axis, 0, -offset, step).merged(best.sliced(axis, offset, INT64_MAX, step));
      }
      if (size[i] == 1) best = best.sliced(axis, 0, INT64_MAX, placement.strides[i]);
    }
    return best;
  }
};

Operand lowest_value(DType dtype) {
  if (is_float(dtype)) return -kInfinity;
  return is_signed_integer(dtype) ? INT64_MIN >> (64 - 8 * itemsize(dtype)) : 0;
}

Extents one_plane(Tensor x) { return join({{1, 1}, extents(x, 2, x.rank())}); }

Tensors convolution_operands(const Operand& x, const Operand& weight, const OptionalOperand& bias) {
  return bias ? promote_to_float({x, weight, *bias}) : promote_to_float({x, weight});
}

}  // namespace

Tensor conv(const Operand& x, const Operand& weight, const OptionalOperand& bias, const Window& window,
            int64_t groups) {
  Tensors operands = convolution_operands(x, weight, bias);
  PlacedWindow placement(operands[0], extents(operands[1], 2, operands[1].rank()), window);
  placement.pad_to_same(operands[0], window.padding);
  Attributes attrs = placement.attributes(operands[0], 0);
  return emit(Op::Conv, operands, attrs.set(Attr::Groups, groups));
}

Tensor conv_transpose(const Operand& x, const Operand& weight, const OptionalOperand& bias,
                      const Window& window, const Ints& output_padding, int64_t groups,
                      const Extents& output_shape) {
  const Tensors operands = convolution_operands(x, weight, bias);
  PlacedWindow placement(operands[0], extents(operands[1], 2, operands[1].rank()), window);
  const size_t count = placement.count();
  const Ints extra = per_axis(output_padding, static_cast<int64_t>(count), 0, "the output padding");
  if (!output_shape.empty() && output_shape.size() != count) {
    fail(ErrorKind::Shape, "the output shape must list ", count, " spatial extents");
  }
  for (size_t i = 0; i < count; ++i) {
    const Extent overhang = placement.spans[i] + extra[i] - placement.strides[i];
    if (!output_shape.empty()) {
      const Extent stretched = extent(operands[0], static_cast<int64_t>(i) + 2) * placement.strides[i];
      placement.split(i, stretched + overhang - output_shape[i], window.padding);
    } else if (window.padding != Window::Padding::Explicit) {
      placement.split(i, overhang, window.padding);
    }
  }

  Attributes attrs{{Attr::Strides, placement.strides},
                   {Attr::Dilations, placement.dilations},
                   {Attr::OutputPadding, extra},
                   {Attr::Groups, groups}};
  const std::optional<Ints> pads = static_values(join({placement.before, placement.after}));
  if (pads && *std::min_element(pads->begin(), pads->end()) >= 0) {
    return emit(Op::ConvTranspose, operands, attrs.set(Attr::Pads, *pads));
  }
  Tensor result =
      emit(Op::ConvTranspose, {operands[0], operands[1]}, attrs.set(Attr::Pads, Ints(2 * count, 0)));
  Extents before{0, 0};
  Extents after{0, 0};
  for (size_t i = 0; i < count; ++i) {
    before.push_back(0 - placement.before[i]);
    after.push_back(0 - placement.after[i]);
  }
  result = pad_or_crop(result, before, after);
  if (!bias) return result;
  return result + along_axis(require_shape(operands[2], {extent(result, 1)}, "the bias"), 1, result.rank());
}

Tensor max_pool(Tensor x, const Ints& size, const Window& window) {
  const Pooling pooling(x, size, window);
  if (is_float(x.dtype())) return pooling.apply(Op::MaxPool, x);
  // Float32 holds these exactly.
  if (itemsize(x.dtype()) <= 2) return astype(pooling.apply(Op::MaxPool, to_float(x)), x.dtype());
  return pooling.peaks({pooling.placement.padded(x, lowest_value(x.dtype())), std::nullopt}).values;
}

Tensor max_pool_indices(Tensor x, const Ints& size, const Window& window) {
  const Pooling pooling(x, size, window);
  const Extent area = product(extents(x, 2, x.rank()));
  const Tensor values = pooling.placement.padded(x, lowest_value(x.dtype()));
  const Tensor plane = pooling.placement.padded(reshape(iota(*x.graph, area), one_plane(x)), area.operand());
  const Peaks peaks = pooling.peaks({values, plane});
  return broadcast_to(peaks.positions.value_or(plane), extents(peaks.values));
}

Tensor avg_pool(Tensor x, const Ints& size, const Window& window, bool count_include_pad,
                std::optional<int64_t> divisor) {
  x = to_float(x);
  Pooling pooling(x, size, window);
  const Tensor average = pooling.apply(Op::AvgPool, x);
  if (divisor) {
    if (*divisor == 0) fail(ErrorKind::Shape, "the divisor must not be 0");
    const Extent area = product(Extents(pooling.size.begin(), pooling.size.end()));
    return average * (static_cast<double>(area.value()) / static_cast<double>(*divisor));
  }
  if (count_include_pad && !window.ceil_mode) return average;

  // The same pooling of ones finds the share of each window that counts.
  Tensor counted = full(*x.graph, one_plane(x), 1, x.dtype());
  PlacedWindow& placement = pooling.placement;
  if (count_include_pad) {
    counted = pooling.declared.padded(counted, 1);
    for (size_t i = 0; i < placement.count(); ++i) {
      placement.before[i] = 0;
      placement.after[i] = placement.after[i] - pooling.declared.after[i];
    }
  }
  if (static_values(join({placement.before, placement.after})) == Ints(2 * placement.count(), 0))
    return average;
  return average / pooling.apply(Op::AvgPool, counted);
}

}  // namespace mg::ops
