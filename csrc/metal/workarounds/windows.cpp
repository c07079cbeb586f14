// Convolution and pooling.
#include <limits>

#include "metal/workarounds/rules.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {
namespace {

// A convolution overruns its threadgroup memory from this many taps on an axis. The need grows with the batch
// too, so a longer window is cut into pieces of a size that speech models run at.
constexpr int64_t kLongWindow = 256;
constexpr int64_t kWindowPiece = 128;

// Pads of the spatial axes, as pads of all axes.
Ints image_pads(const Ints& spatial) {
  Ints pads = spatial;
  for (const size_t at : {spatial.size() / 2, spatial.size() / 2, size_t{0}, size_t{0}}) {
    pads.insert(pads.begin() + at, 0);
  }
  return pads;
}

// A convolution without padding or bias.
struct Sliding {
  Ints strides;
  Ints dilations;
  int64_t groups = 1;

  Attributes attributes() const {
    return {{Attr::Strides, strides},
            {Attr::Dilations, dilations},
            {Attr::Pads, Ints(2 * strides.size(), 0)},
            {Attr::Groups, groups}};
  }
};

Sliding sliding_of(const Node& node) {
  return {node.attrs.ints(Attr::Strides), node.attrs.ints(Attr::Dilations), node.attrs.integer(Attr::Groups)};
}

int64_t window_span(int64_t size, int64_t dilation) { return (size - 1) * dilation + 1; }

bool has_long_axis(const Shape& image) {
  return image[0] > kMaxBatch || *std::max_element(image.begin() + 1, image.end()) > kMaxConvolutionExtent;
}

bool is_too_long(Rewriter& r, const Node& node) {
  return has_long_axis(r.shape(node.operands[0])) || has_long_axis(r.shape(node.result()));
}

// The first spatial axis on which a filter is long, or its rank.
size_t long_window_axis(const Shape& filter) {
  return std::find_if(filter.begin() + 2, filter.end(), [](int64_t taps) { return taps >= kLongWindow; }) -
         filter.begin();
}

ValueId convolve_in_pieces(Rewriter& r, ValueId x, ValueId weight, const Sliding& sliding) {
  const Shape filter = r.shape(weight);
  const size_t axis = long_window_axis(filter);
  if (axis == filter.size()) return r.add(Op::Conv, {x, weight}, sliding.attributes());
  const int64_t dilation = sliding.dilations[axis - 2];
  const int64_t extent = r.shape(x)[axis];
  // Partial sums would round twice in half precision.
  const ValueId wide = r.cast(x, DType::Float32);
  const ValueId sum = r.sum_tiles(filter[axis], kWindowPiece, [&](int64_t begin, int64_t end) {
    return convolve_in_pieces(r,
                              r.slice(wide, axis, begin * dilation, extent - (filter[axis] - end) * dilation),
                              r.cast(r.slice(weight, axis, begin, end), DType::Float32), sliding);
  });
  return r.cast(sum, r.dtype(x));
}

ValueId convolve_in_tiles(Rewriter& r, ValueId x, ValueId weight, Sliding sliding) {
  const Shape image = r.shape(x);
  const Shape filter = r.shape(weight);
  if (image[0] > kMaxBatch) {
    return r.concat_tiles(0, image[0], kMaxBatch, [&](int64_t begin, int64_t end) {
      return convolve_in_tiles(r, r.slice(x, 0, begin, end), weight, sliding);
    });
  }
  if (const int64_t groups = sliding.groups;
      groups > 1 && std::max(filter[0], image[1]) > kMaxConvolutionExtent) {
    const int64_t outputs = filter[0] / groups;
    const int64_t tile = std::max<int64_t>(kMaxConvolutionExtent / std::max(outputs, filter[1]), 1);
    return r.concat_tiles(1, groups, tile, [&](int64_t begin, int64_t end) {
      sliding.groups = end - begin;
      return convolve_in_tiles(r, r.slice(x, 1, begin * filter[1], end * filter[1]),
                               r.slice(weight, 0, begin * outputs, end * outputs), sliding);
    });
  }
  if (filter[0] > kMaxConvolutionExtent) {
    return r.concat_tiles(1, filter[0], kMaxConvolutionExtent, [&](int64_t begin, int64_t end) {
      return convolve_in_tiles(r, x, r.slice(weight, 0, begin, end), sliding);
    });
  }
  for (size_t axis = 2; axis < image.size(); ++axis) {
    const int64_t span = window_span(filter[axis], sliding.dilations[axis - 2]);
    // No tile can hold a longer window; that is refused afterwards.
    if (image[axis] <= kMaxConvolutionExtent || span > kMaxConvolutionExtent) continue;
    const int64_t stride = sliding.strides[axis - 2];
    const auto windows_in = [&](int64_t extent) { return (extent - span) / stride + 1; };
    return r.concat_tiles(
        axis, windows_in(image[axis]), windows_in(kMaxConvolutionExtent), [&](int64_t begin, int64_t end) {
          return convolve_in_tiles(r, r.slice(x, axis, begin * stride, (end - 1) * stride + span), weight,
                                   sliding);
        });
  }
  return convolve_in_pieces(r, x, weight, sliding);
}

// The whole result, with no padding cut off.
ValueId convolve_transposed_in_pieces(Rewriter& r, ValueId x, ValueId weight, const Sliding& sliding) {
  const Shape filter = r.shape(weight);
  const size_t axis = long_window_axis(filter);
  if (axis == filter.size()) {
    Attributes attrs = sliding.attributes();
    attrs.set(Attr::OutputPadding, Ints(sliding.strides.size(), 0));
    return r.add(Op::ConvTranspose, {x, weight}, attrs);
  }
  const int64_t dilation = sliding.dilations[axis - 2];
  const ValueId wide = r.cast(x, DType::Float32);
  const ValueId sum = r.sum_tiles(filter[axis], kWindowPiece, [&](int64_t begin, int64_t end) {
    const ValueId piece = r.cast(r.slice(weight, axis, begin, end), DType::Float32);
    return r.pad_axis(convolve_transposed_in_pieces(r, wide, piece, sliding), axis, begin * dilation,
                      (filter[axis] - end) * dilation, 0);
  });
  return r.cast(sum, r.dtype(x));
}

// Puts stride - 1 zeros after each element along an axis.
ValueId spread(Rewriter& r, ValueId x, size_t axis, int64_t stride) {
  Shape shape = r.shape(x);
  const Shape merged = merge_around(shape, axis, axis);
  x = r.pad_axis(r.reshape(x, {merged[0], merged[1], 1, merged[2]}), 2, 0, stride - 1, 0);
  shape[axis] *= stride;
  return r.reshape(x, shape);
}

// [in, out / groups, window...] to [out, in / groups, mirrored window...].
ValueId forward_filter(Rewriter& r, ValueId weight, int64_t groups) {
  Shape shape = r.shape(weight);
  const int64_t taps = merge_around(shape, 1, 1)[2];
  weight = r.transpose(r.reshape(weight, {groups, shape[0] / groups, shape[1], taps}), {0, 2, 1, 3});
  weight = r.add(Op::Slice,
                 {weight, r.graph.add_ints({-1}), r.graph.add_ints({-taps - 1}), r.graph.add_ints({-1})},
                 {{Attr::Axes, Ints{3}}});
  const int64_t inputs = shape[0] / groups;
  shape[0] = shape[1] * groups;
  shape[1] = inputs;
  return r.reshape(weight, shape);
}

// The mean of each window along an axis, where one window ends as the next begins.
ValueId average_adjacent(Rewriter& r, ValueId x, size_t axis, int64_t size, int64_t count) {
  if (size == 1) return r.slice(x, axis, 0, count);
  Shape shape = r.shape(x);
  const Shape merged = merge_around(shape, axis, axis);
  x = r.reshape(r.slice(x, axis, 0, count * size), {merged[0] * count, size, merged[2]});
  shape[axis] = count;
  return r.reshape(r.reduce(Op::ReduceMean, x, 1, true), shape);
}

// MPSGraph's average keeps a running sum along the row, so one large value spoils the windows after it.
ValueId average_plane(Rewriter& r, ValueId x, const Ints& window, Sliding sliding) {
  const Shape image = r.shape(x);
  const auto count = [&](size_t i) { return (image[2 + i] - window[i]) / sliding.strides[i] + 1; };
  const auto is_adjacent = [&](size_t i) {
    return sliding.dilations[i] == 1 && (sliding.strides[i] == window[i] || count(i) == 1);
  };
  ValueId mean = r.cast(x, DType::Float32);
  if (is_adjacent(0) && is_adjacent(1)) {
    mean = average_adjacent(r, average_adjacent(r, mean, 3, window[1], count(1)), 2, window[0], count(0));
  } else {
    const ValueId share = r.real(mean, 1.0 / static_cast<double>(window[0] * window[1]));
    sliding.groups = image[1];
    mean = r.add(Op::Conv, {mean, r.broadcast(share, {image[1], 1, window[0], window[1]})},
                 sliding.attributes());
  }
  return r.cast(mean, r.dtype(x));
}

// Pools the last two axes of a rank-4 tensor, without padding.
ValueId pool_plane(Rewriter& r, Op op, ValueId x, const Ints& window, const Sliding& sliding) {
  if (op == Op::AvgPool) return average_plane(r, x, window, sliding);
  return r.add(op, {x},
               {{Attr::Window, window},
                {Attr::Strides, sliding.strides},
                {Attr::Dilations, sliding.dilations},
                {Attr::Pads, Ints(4, 0)}});
}

// Whether MPSGraph can pad for a maximum itself. Shipping code gives it no more than half a window.
bool has_usual_padding(const Node& node) {
  const Ints& window = node.attrs.ints(Attr::Window);
  const Ints& pads = node.attrs.ints(Attr::Pads);
  return node.attrs.ints(Attr::Dilations) == Ints{1, 1} && std::max(pads[0], pads[2]) <= window[0] / 2 &&
         std::max(pads[1], pads[3]) <= window[1] / 2;
}

// Both kinds of pooling are separable, so a volume is pooled plane by plane and then in depth.
ValueId pool_padded(Rewriter& r, const Node& node, ValueId x) {
  const Shape image = r.shape(x);
  const Shape result = r.shape(node.result());
  const auto pool = [&](const Shape& planes, auto pick) {
    const Sliding sliding{pick(node.attrs.ints(Attr::Strides)), pick(node.attrs.ints(Attr::Dilations))};
    x = pool_plane(r, node.op, r.reshape(x, planes), pick(node.attrs.ints(Attr::Window)), sliding);
  };
  if (image.size() == 3) {
    pool({image[0], image[1], 1, image[2]}, [](const Ints& of) { return Ints{1, of[0]}; });
  } else if (image.size() == 4) {
    pool(image, [](const Ints& of) { return of; });
  } else {
    pool({image[0] * image[1], image[2], image[3], image[4]},
         [](const Ints& of) { return Ints{of[1], of[2]}; });
    pool({image[0], image[1], image[2], result[3] * result[4]},
         [](const Ints& of) { return Ints{of[0], 1}; });
  }
  return r.reshape(x, result);
}

}  // namespace

// MPSGraph's maximum drops NaN.
ValueId pool_in_two_dimensions(Rewriter& r, const Node& node) {
  if (node.op != Op::MaxPool && node.op != Op::AvgPool) return kNoValue;
  const Ints pads = image_pads(node.attrs.ints(Attr::Pads));
  ValueId x = node.operands[0];
  if (node.op == Op::AvgPool) return pool_padded(r, node, r.pad(x, pads, 0));
  const bool pads_itself = has_usual_padding(node);
  if (!pads_itself) x = r.pad(x, pads, -std::numeric_limits<double>::infinity());
  const auto pool = [&](ValueId values) {
    return pads_itself ? r.add(node.op, {values}, node.attrs) : pool_padded(r, node, values);
  };
  const ValueId saw_nan = pool(r.cast(r.add(Op::IsNan, {x}), r.dtype(x)));
  return r.select(r.cast(saw_nan, DType::Bool), r.real(x, std::numeric_limits<double>::quiet_NaN()), pool(x));
}

// MPSGraph's convolutions have two or three spatial axes, and no bias.
ValueId lift_convolution(Rewriter& r, const Node& node) {
  if (node.op != Op::Conv && node.op != Op::ConvTranspose) return kNoValue;
  const Shape shape = r.shape(node.result());
  ValueIds operands{node.operands[0], node.operands[1]};
  Attributes attrs = node.attrs;
  if (shape.size() == 3) {
    for (ValueId& operand : operands) {
      const Shape own = r.shape(operand);
      operand = r.reshape(operand, {own[0], own[1], 1, own[2]});
    }
    for (const auto& [attr, value] : node.attrs.entries()) {
      const Ints* given = std::get_if<Ints>(&value);
      if (!given) continue;
      const int64_t neutral = attr == Attr::OutputPadding ? 0 : 1;
      attrs.set(attr, attr == Attr::Pads ? Ints{0, given->front(), 0, given->back()}
                                         : Ints{neutral, given->front()});
    }
  }
  const ValueId result = r.reshape(r.add(node.op, operands, attrs), shape);
  if (node.operands.size() == 2) return result;
  Shape per_channel(shape.size(), 1);
  per_channel[1] = shape[1];
  return r.add(Op::Add, {result, r.reshape(node.operands[2], per_channel)});
}

// Output padding beyond the padding makes a negative pad inside MPSGraph, on which its depthwise form aborts.
// A long window is taken to fail as in a forward convolution.
ValueId pad_after_transposed_convolution(Rewriter& r, const Node& node) {
  if (node.op != Op::ConvTranspose) return kNoValue;
  const Ints& extra = node.attrs.ints(Attr::OutputPadding);
  Ints added = node.attrs.ints(Attr::Pads);
  for (int64_t& amount : added) amount = -amount;
  for (size_t i = 0; i < extra.size(); ++i) added[extra.size() + i] += extra[i];
  const bool grows = std::any_of(added.begin(), added.end(), [](int64_t amount) { return amount > 0; });
  const Shape filter = r.shape(node.operands[1]);
  if (!grows && long_window_axis(filter) == filter.size()) return kNoValue;
  return r.pad(convolve_transposed_in_pieces(r, node.operands[0], node.operands[1], sliding_of(node)),
               image_pads(added), 0);
}

// MPSGraph's form is the gradient of a 2-D convolution. Any other is a convolution of the spread-out input.
ValueId spread_transposed_convolution(Rewriter& r, const Node& node) {
  if (node.op != Op::ConvTranspose) return kNoValue;
  const Ints& strides = node.attrs.ints(Attr::Strides);
  const Ints& extra = node.attrs.ints(Attr::OutputPadding);
  const size_t rank = strides.size();
  if (rank == 2 && extra[0] < strides[0] && extra[1] < strides[1] && !is_too_long(r, node)) return kNoValue;

  const Sliding sliding{Ints(rank, 1), node.attrs.ints(Attr::Dilations), node.attrs.integer(Attr::Groups)};
  ValueId x = node.operands[0];
  Ints pads = node.attrs.ints(Attr::Pads);
  for (size_t i = 0; i < rank; ++i) {
    x = spread(r, x, 2 + i, strides[i]);
    const int64_t reach = window_span(r.shape(node.operands[1])[2 + i], sliding.dilations[i]) - 1;
    pads[i] = reach - pads[i];
    pads[rank + i] = reach - pads[rank + i] + extra[i] - (strides[i] - 1);
  }
  return r.add(Op::Conv, {r.pad(x, image_pads(pads), 0), forward_filter(r, node.operands[1], sliding.groups)},
               sliding.attributes());
}

ValueId tile_convolution(Rewriter& r, const Node& node) {
  if (node.op != Op::Conv) return kNoValue;
  const Shape filter = r.shape(node.operands[1]);
  if (!is_too_long(r, node) && long_window_axis(filter) == filter.size()) return kNoValue;
  return convolve_in_tiles(r, r.pad(node.operands[0], image_pads(node.attrs.ints(Attr::Pads)), 0),
                           node.operands[1], sliding_of(node));
}

// MPSGraph may hand the kernel a view. The kernel ignores the strides of its weights, and has misplaced every
// image after the first when there were gaps between them.
ValueId pack_convolution(Rewriter& r, const Node& node) {
  if (node.op != Op::Conv && node.op != Op::ConvTranspose) return kNoValue;
  ValueId x = node.operands[0];
  const ValueId channels_last = before_channels_first(r.graph, x);
  const ValueId images = channels_last == kNoValue ? x : channels_last;
  if (const ValueId packed = r.shape(x)[0] > 1 ? r.pack(images, {Op::Slice, Op::Broadcast}) : images;
      packed != images)
    x = channels_last == kNoValue ? packed : r.transpose(packed, kToChannelsFirst);
  const ValueIds operands{x, r.pack(node.operands[1], {Op::Slice, Op::Transpose, Op::Broadcast})};
  return operands == node.operands ? kNoValue : r.add(node.op, operands, node.attrs);
}

}  // namespace mg::metal
