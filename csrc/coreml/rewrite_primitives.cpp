// Primitives that Core ML lacks, or lacks for some dtypes or operands.
#include <algorithm>
#include <numbers>

#include "coreml/coded_weight.h"
#include "coreml/random_bits.h"
#include "coreml/rewriting.h"
#include "ir/ops/nn.h"
#include "passes/constant_value.h"

namespace mg::coreml {

using namespace ops;  // NOLINT(google-build-using-namespace)

namespace {

Tensor plain_asinh(Tensor x) {
  const Tensor size = abs(x);
  // Past this, the square could overflow, and 1 no longer counts beside it.
  const Tensor modest = minimum(size, 0x1p24);
  const Tensor near = log1p(modest + square(modest) / (sqrt(square(modest) + 1) + 1));
  return sign(x) * where(less(size, 0x1p24), near, log(size) + std::numbers::ln2);
}

Tensor plain_acosh(Tensor x) {
  const Tensor above = minimum(x, 0x1p24) - 1;
  return where(less(x, 0x1p24), log1p(above + sqrt(above) * sqrt(above + 2)), log(x) + std::numbers::ln2);
}

Tensor plain_atan2(Tensor y, Tensor x) {
  const Tensor low = minimum(abs(x), abs(y));
  const Tensor high = maximum(abs(x), abs(y));
  // Two zeros or two infinities have no quotient.
  Tensor angle = atan(where(equal(low, high), sign(low), low / high));
  angle = where(greater(abs(y), abs(x)), std::numbers::pi / 2 - angle, angle);
  angle = where(signbit(x), std::numbers::pi - angle, angle);
  return where(signbit(y), negative(angle), angle);
}

Tensor powers_of_two(Graph& graph, int count) {
  Ints powers;
  for (int bit = 0; bit < count; ++bit) powers.push_back(bit < 31 ? int64_t{1} << bit : INT32_MIN);
  return astype(constant_ints(graph, powers), DType::Int32);
}

// Bit by bit, along a new last axis.
Tensor bitwise(Op op, const Tensors& operands) {
  Graph& graph = *operands[0].graph;
  const DType dtype = operands[0].dtype();
  const bool has_sign = is_signed_integer(dtype);
  const int count = static_cast<int>(std::min<int64_t>(itemsize(dtype) * 8 - has_sign, 31));
  const Tensor powers = powers_of_two(graph, count);
  const auto bits_of = [&](Tensor x) {
    x = expand_dims(astype(x, DType::Int32), {-1});
    return not_equal(fmod(floor_divide(x, powers), 2), 0);
  };
  const Tensor bits = emit(op, {bits_of(operands[0]), bits_of(operands[1])});
  const Tensor total =
      reduce(Op::ReduceSum, astype(bits, DType::Int32) * powers, Ints{bits.rank() - 1}, false);
  if (!has_sign) return total;
  const Tensor is_negative = emit(op, {less(operands[0], 0), less(operands[1], 0)});
  return total + astype(is_negative, DType::Int32) * -(int64_t{1} << count);
}

// In two steps, because 2**31 and 2**32 do not fit.
Tensor shifted(Op op, Tensor x, Tensor count) {
  const Tensor whole = astype(where(less(count, 0), 32, minimum(count, 32)), DType::Int32);
  const Tensor half = trunc_divide(whole, 2);
  const Tensor powers = powers_of_two(*x.graph, 17);
  Tensor result = astype(x, DType::Int32);
  for (const Tensor step : {half, whole - half}) {
    const Tensor factor = take(powers, step, 0);
    result = op == Op::ShiftLeft ? astype(astype(result * factor, x.dtype()), DType::Int32)
                                 : floor_divide(result, factor);
  }
  return result;
}

// Each round doubles the number of factors that an element has.
Rewritten running_product(Tensor x, int64_t axis) {
  const Dim length = x.dims()[axis];
  if (!length.is_static()) return std::nullopt;
  for (int64_t span = 1; span < length.value(); span *= 2) {
    const Tensor products = slice_axis(x, axis, span, length.value()) * slice_axis(x, axis, 0, -span);
    x = concat({slice_axis(x, axis, 0, span), products}, axis);
  }
  return x;
}

// Core ML pads only floats, and only with a constant.
Tensor pad_by_joining(Tensor x, Tensor value, const Extents& pads) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto border = [&](const Extent& width) {
      Extents shape = extents(x);
      shape[axis] = width;
      return broadcast_to(value, shape);
    };
    Operands parts{x};
    if (!pads[axis].is(0)) parts.insert(parts.begin(), border(pads[axis]));
    if (!pads[x.rank() + axis].is(0)) parts.emplace_back(border(pads[x.rank() + axis]));
    x = concat(parts, axis);
  }
  return x;
}

// From a window's pads, which leave out the first two axes.
Tensor padded_image(Tensor x, const Ints& pads, double value) {
  const auto middle = pads.begin() + pads.size() / 2;
  return pad_or_crop(x, join({{0, 0}, Extents(pads.begin(), middle)}),
                     join({{0, 0}, Extents(middle, pads.end())}), "constant", value);
}

bool has_gaps(const Ints& steps) {
  return std::any_of(steps.begin(), steps.end(), [](int64_t step) { return step > 1; });
}

// Core ML's pools have no dilation, and their padding must be narrower than the window.
Rewritten rewrite_pool(const Node& node, Tensor x) {
  const Ints& window = node.attrs.ints(Attr::Window);
  const Ints& pads = node.attrs.ints(Attr::Pads);
  const Ints& dilations = node.attrs.ints(Attr::Dilations);
  bool is_too_padded = false;
  for (size_t i = 0; i < pads.size(); ++i) is_too_padded |= pads[i] >= window[i % window.size()];
  if (!is_too_padded && !has_gaps(dilations)) return std::nullopt;
  x = padded_image(x, pads, node.op == Op::MaxPool ? -kInfinity : 0);
  for (size_t i = 0; i < window.size(); ++i) {
    const auto axis = static_cast<int64_t>(i + 2);
    const auto tap = [&](int64_t index) {
      const int64_t after = (window[i] - 1 - index) * dilations[i];
      return slice_axis(x, axis, index * dilations[i], after == 0 ? INT64_MAX : -after,
                        node.attrs.ints(Attr::Strides)[i]);
    };
    Tensor pooled = tap(0);
    for (int64_t index = 1; index < window[i]; ++index)
      pooled = node.op == Op::MaxPool ? maximum(pooled, tap(index)) : pooled + tap(index);
    x = node.op == Op::MaxPool ? pooled : pooled / window[i];
  }
  return x;
}

// With zeros between the elements of each spatial axis, so that they lie these steps apart.
Tensor spread(Tensor x, const Ints& steps) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i] == 1) continue;
    const auto axis = static_cast<int64_t>(i + 2);
    Extents after = repeated(x.rank() + 1, 0);
    after[axis + 1] = steps[i] - 1;
    const Tensor padded = pad(expand_dims(x, {axis + 1}), repeated(x.rank() + 1, 0), after);
    x = slice_axis(merge_axes(padded, axis, axis + 2), axis, 0, 1 - steps[i]);
  }
  return x;
}

// Whether Core ML will see a constant, quantised or not.
bool is_weight(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (!node) return graph.constant(value) != nullptr;
  if (node->op == Op::Cast && graph.constant(node->operands[0])) return true;
  while (node && (node->op == Op::Transpose || node->op == Op::Reshape || node->op == Op::Slice ||
                  node->op == Op::Cast))
    node = graph.producer(node->operands[0]);
  return node && has_constant_codes(graph, *node);
}

// A convolution of the spread input with the flipped weight.
Tensor as_plain_conv(const Node& node, Tensors operands) {
  const Tensor weight = operands[1];
  const int64_t groups = node.attrs.integer(Attr::Groups);
  const int64_t spatial = weight.rank() - 2;
  const Ints& given = node.attrs.ints(Attr::Pads);
  Ints pads = given;
  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t reach = (weight.dims()[i + 2].value() - 1) * node.attrs.ints(Attr::Dilations)[i];
    pads[i] = reach - given[i];
    pads[spatial + i] = reach - given[spatial + i] + node.attrs.ints(Attr::OutputPadding)[i];
  }
  operands[0] = padded_image(spread(operands[0], node.attrs.ints(Attr::Strides)), pads, 0);
  const Tensor grouped = reshape(weight, {groups, extent(weight, 0) / groups, extent(weight, 1), -1});
  const Extents shape = join({{-1, extent(weight, 0) / groups}, extents(weight, 2, weight.rank())});
  operands[1] = reshape(permute_dims(flip(grouped, Ints{3}), {0, 2, 1, 3}), shape);
  return emit(Op::Conv, operands,
              {{Attr::Strides, Ints(spatial, 1)},
               {Attr::Dilations, node.attrs.ints(Attr::Dilations)},
               {Attr::Pads, Ints(2 * spatial, 0)},
               {Attr::Groups, groups}});
}

// Output padding takes back some of the cropping, and beyond that adds places that have only the bias.
Rewritten without_output_padding(const Node& node, const Tensors& operands) {
  const Ints& extra = node.attrs.ints(Attr::OutputPadding);
  const Ints none(extra.size(), 0);
  if (extra == none) return std::nullopt;
  Ints pads = node.attrs.ints(Attr::Pads);
  Ints added(pads.size(), 0);
  for (size_t i = extra.size(); i < pads.size(); ++i) {
    added[i] = std::max<int64_t>(extra[i - extra.size()] - pads[i], 0);
    pads[i] += added[i] - extra[i - extra.size()];
  }
  const Attributes attrs = Attributes(node.attrs).set(Attr::Pads, pads).set(Attr::OutputPadding, none);
  if (added == Ints(pads.size(), 0)) return emit(Op::ConvTranspose, operands, attrs);
  const Tensor result = padded_image(emit(Op::ConvTranspose, {operands[0], operands[1]}, attrs), added, 0);
  return operands.size() == 3 ? result + along_axis(operands[2], 1, result.rank()) : result;
}

// A computed weight can be neither dilated nor transposed.
Rewritten rewrite_conv(const Node& node, Tensors operands) {
  const Graph& graph = *operands[0].graph;
  if (!graph.type(operands[1].id).is_static()) return std::nullopt;
  const bool is_computed = !is_weight(graph, operands[1].id);
  if (node.op == Op::ConvTranspose)
    return is_computed ? as_plain_conv(node, operands) : without_output_padding(node, operands);
  const Ints& dilations = node.attrs.ints(Attr::Dilations);
  if (!is_computed || !has_gaps(dilations)) return std::nullopt;
  operands[1] = spread(operands[1], dilations);
  return emit(Op::Conv, operands, Attributes(node.attrs).set(Attr::Dilations, Ints(dilations.size(), 1)));
}

// Python's x[start:end:step] as a gather, since Core ML's steps are constants.
Tensor slice_by_gathering(const Node& node, const Tensors& operands) {
  Tensor x = operands[0];
  Graph& graph = *x.graph;
  const Ints& axes = node.attrs.ints(Attr::Axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto entry = [&](size_t operand) {
      return Extent::elements(operands[operand])[i].operand().to(graph);
    };
    const Tensor length = extent(x, axes[i]).operand().to(graph);
    const Tensor lowest = where(less(entry(3), 0), -1, 0);
    const auto place = [&](Tensor bound) {
      bound = minimum(maximum(bound, -1 - length), length);
      return clip(where(less(bound, 0), bound + length, bound), lowest, lowest + length);
    };
    x = take(x, arange(graph, place(entry(1)), place(entry(2)), entry(3)), axes[i]);
  }
  return x;
}

// Core ML may put ties and NaN anywhere, and `searchsorted` and `unique` count on their order. So a second
// sort has keys that all differ: the number of the run of equal values, and then the index.
Tensor stable_order(Tensor x, const Attributes& attrs) {
  // The keys of a longer axis would not fit in int32.
  constexpr int64_t kLongest = 32767;
  Graph& graph = *x.graph;
  const int64_t axis = attrs.integer(Attr::Axis);
  const Extent length = extent(x, axis);
  const Tensor numbers = is_float(x.dtype()) ? where(isnan(x), kInfinity, x) : x;
  const Tensor order = emit(Op::TopK, {numbers, pack(graph, {length})}, attrs);
  if (length.is_static() && (length.value() < 2 || length.value() > kLongest)) return order;
  const Tensor sorted = take_along_axis(numbers, order, axis);
  const Tensor previous = take(sorted, maximum(iota(graph, length) - 1, 0), axis);
  Tensor runs = cumulative_sum(not_equal(sorted, previous), axis) * 2;
  if (is_float(x.dtype())) {
    const Tensor is_nan = astype(take_along_axis(isnan(x), order, axis), DType::Int64);
    runs = attrs.flag(Attr::Largest) ? runs - is_nan : runs + is_nan;
  }
  const Tensor fits = less_equal(length.operand().to(graph), kLongest);
  const Tensor keys = where(fits, runs * length.operand() + order, runs);
  return take_along_axis(order, argsort(keys, axis), axis);
}

bool takes_no_bool(Op op) {
  return op == Op::Equal || op == Op::NotEqual || op == Op::Less || op == Op::LessEqual ||
         op == Op::Minimum || op == Op::Maximum || op == Op::Scatter || info(op).kind == OpKind::Reduction;
}

Tensor on_integers(const Node& node, Tensors operands) {
  for (Tensor& operand : operands) {
    if (operand.dtype() == DType::Bool) operand = astype(operand, DType::Int32);
  }
  return emit(node.op, operands, node.attrs);
}

}  // namespace

// Core ML's k is a constant, so any other sorts the whole axis.
Rewritten rewrite_sort(const Node& node, const Tensors& operands) {
  if (node.op != Op::TopK) return std::nullopt;
  const Tensor x = operands[0];
  const int64_t axis = node.attrs.integer(Attr::Axis);
  const Dim k = x.graph->type(node.result()).dims[axis];
  if (k == x.dims()[axis]) return stable_order(x, node.attrs);
  if (k.is_static()) return std::nullopt;
  return slice_axis(stable_order(x, node.attrs), axis, 0, Extent(operands[1]));
}

Rewritten rewrite_primitive(const Node& node, const Tensors& operands) {
  const Tensor x = operands[0];
  if (uses_random_bits(*x.graph, node)) return std::nullopt;
  // Such as the rows of a fixed mask that see nothing. The mask is too large to be folded, but this is not.
  if (info(node.op).kind == OpKind::Reduction) {
    if (const std::optional<TensorData> value = constant_value(*x.graph, node.result(), Folding::Always))
      return Tensor{x.graph, x.graph->add_constant(*value)};
  }
  const bool is_bool = x.dtype() == DType::Bool;
  if (is_bool && takes_no_bool(node.op)) return on_integers(node, operands);
  switch (node.op) {
    case Op::Log2:
      return log(x) * std::numbers::log2e;
    case Op::Log10:
      return log(x) * std::numbers::log10e;
    case Op::Asinh:
      return plain_asinh(widen(x));
    case Op::Acosh:
      return plain_acosh(widen(x));
    case Op::Atan2:
      return plain_atan2(widen(x), widen(operands[1]));
    case Op::IsNan:
      return not_equal(x, x);
    case Op::SignBit:
      return less(x + reciprocal(x), 0);
    case Op::Not:
      if (is_bool) return std::nullopt;
      return negative(x) - 1;
    case Op::And:
    case Op::Or:
    case Op::Xor:
      if (is_bool) return std::nullopt;
      return bitwise(node.op, operands);
    case Op::ShiftLeft:
    case Op::ShiftRight:
      return shifted(node.op, x, operands[1]);
    case Op::Pad:
      if (is_float(x.dtype()) && x.graph->constant(operands[1].id)) return std::nullopt;
      return pad_by_joining(x, operands[1], Extent::elements(operands[2]));
    case Op::CumulativeProd:
      return running_product(x, node.attrs.integer(Attr::Axis));
    case Op::Slice:
      if (x.graph->constant(operands[3].id)) return std::nullopt;
      return slice_by_gathering(node, operands);
    case Op::MaxPool:
    case Op::AvgPool:
      return rewrite_pool(node, x);
    case Op::Conv:
    case Op::ConvTranspose:
      return rewrite_conv(node, operands);
    default:
      return std::nullopt;
  }
}

}  // namespace mg::coreml
