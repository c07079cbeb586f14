// Written by scripts/generate from csrc/ir/ops/ops.h and nn.h. Do not edit.
// clang-format off
#include "mpsgraph/functions.h"

#include "facade/builder.h"
#include "ir/ops/nn.h"

namespace mpsgraph {

Tensor abs(const Tensor& x) {
  return detail::build("abs", mg::ops::abs, x);
}
Tensor acos(const Tensor& x) {
  return detail::build("acos", mg::ops::acos, x);
}
Tensor acosh(const Tensor& x) {
  return detail::build("acosh", mg::ops::acosh, x);
}
Tensor asin(const Tensor& x) {
  return detail::build("asin", mg::ops::asin, x);
}
Tensor asinh(const Tensor& x) {
  return detail::build("asinh", mg::ops::asinh, x);
}
Tensor atan(const Tensor& x) {
  return detail::build("atan", mg::ops::atan, x);
}
Tensor atanh(const Tensor& x) {
  return detail::build("atanh", mg::ops::atanh, x);
}
Tensor bitwise_invert(const Tensor& x) {
  return detail::build("bitwise_invert", mg::ops::bitwise_invert, x);
}
Tensor ceil(const Tensor& x) {
  return detail::build("ceil", mg::ops::ceil, x);
}
Tensor cos(const Tensor& x) {
  return detail::build("cos", mg::ops::cos, x);
}
Tensor cosh(const Tensor& x) {
  return detail::build("cosh", mg::ops::cosh, x);
}
Tensor erf(const Tensor& x) {
  return detail::build("erf", mg::ops::erf, x);
}
Tensor exp(const Tensor& x) {
  return detail::build("exp", mg::ops::exp, x);
}
Tensor expm1(const Tensor& x) {
  return detail::build("expm1", mg::ops::expm1, x);
}
Tensor floor(const Tensor& x) {
  return detail::build("floor", mg::ops::floor, x);
}
Tensor isfinite(const Tensor& x) {
  return detail::build("isfinite", mg::ops::isfinite, x);
}
Tensor isinf(const Tensor& x) {
  return detail::build("isinf", mg::ops::isinf, x);
}
Tensor isnan(const Tensor& x) {
  return detail::build("isnan", mg::ops::isnan, x);
}
Tensor log(const Tensor& x) {
  return detail::build("log", mg::ops::log, x);
}
Tensor log10(const Tensor& x) {
  return detail::build("log10", mg::ops::log10, x);
}
Tensor log1p(const Tensor& x) {
  return detail::build("log1p", mg::ops::log1p, x);
}
Tensor log2(const Tensor& x) {
  return detail::build("log2", mg::ops::log2, x);
}
Tensor logical_not(const Tensor& x) {
  return detail::build("logical_not", mg::ops::logical_not, x);
}
Tensor negative(const Tensor& x) {
  return detail::build("negative", mg::ops::negative, x);
}
Tensor positive(const Tensor& x) {
  return detail::build("positive", mg::ops::positive, x);
}
Tensor reciprocal(const Tensor& x) {
  return detail::build("reciprocal", mg::ops::reciprocal, x);
}
Tensor round(const Tensor& x) {
  return detail::build("round", mg::ops::round, x);
}
Tensor sign(const Tensor& x) {
  return detail::build("sign", mg::ops::sign, x);
}
Tensor signbit(const Tensor& x) {
  return detail::build("signbit", mg::ops::signbit, x);
}
Tensor sin(const Tensor& x) {
  return detail::build("sin", mg::ops::sin, x);
}
Tensor sinh(const Tensor& x) {
  return detail::build("sinh", mg::ops::sinh, x);
}
Tensor sqrt(const Tensor& x) {
  return detail::build("sqrt", mg::ops::sqrt, x);
}
Tensor square(const Tensor& x) {
  return detail::build("square", mg::ops::square, x);
}
Tensor tan(const Tensor& x) {
  return detail::build("tan", mg::ops::tan, x);
}
Tensor tanh(const Tensor& x) {
  return detail::build("tanh", mg::ops::tanh, x);
}
Tensor trunc(const Tensor& x) {
  return detail::build("trunc", mg::ops::trunc, x);
}
Tensor add(const Operand& a, const Operand& b) {
  return detail::build("add", mg::ops::add, a, b);
}
Tensor atan2(const Operand& a, const Operand& b) {
  return detail::build("atan2", mg::ops::atan2, a, b);
}
Tensor bitwise_and(const Operand& a, const Operand& b) {
  return detail::build("bitwise_and", mg::ops::bitwise_and, a, b);
}
Tensor bitwise_left_shift(const Operand& a, const Operand& b) {
  return detail::build("bitwise_left_shift", mg::ops::bitwise_left_shift, a, b);
}
Tensor bitwise_or(const Operand& a, const Operand& b) {
  return detail::build("bitwise_or", mg::ops::bitwise_or, a, b);
}
Tensor bitwise_right_shift(const Operand& a, const Operand& b) {
  return detail::build("bitwise_right_shift", mg::ops::bitwise_right_shift, a, b);
}
Tensor bitwise_xor(const Operand& a, const Operand& b) {
  return detail::build("bitwise_xor", mg::ops::bitwise_xor, a, b);
}
Tensor copysign(const Operand& a, const Operand& b) {
  return detail::build("copysign", mg::ops::copysign, a, b);
}
Tensor divide(const Operand& a, const Operand& b) {
  return detail::build("divide", mg::ops::divide, a, b);
}
Tensor equal(const Operand& a, const Operand& b) {
  return detail::build("equal", mg::ops::equal, a, b);
}
Tensor floor_divide(const Operand& a, const Operand& b) {
  return detail::build("floor_divide", mg::ops::floor_divide, a, b);
}
Tensor greater(const Operand& a, const Operand& b) {
  return detail::build("greater", mg::ops::greater, a, b);
}
Tensor greater_equal(const Operand& a, const Operand& b) {
  return detail::build("greater_equal", mg::ops::greater_equal, a, b);
}
Tensor hypot(const Operand& a, const Operand& b) {
  return detail::build("hypot", mg::ops::hypot, a, b);
}
Tensor less(const Operand& a, const Operand& b) {
  return detail::build("less", mg::ops::less, a, b);
}
Tensor less_equal(const Operand& a, const Operand& b) {
  return detail::build("less_equal", mg::ops::less_equal, a, b);
}
Tensor logaddexp(const Operand& a, const Operand& b) {
  return detail::build("logaddexp", mg::ops::logaddexp, a, b);
}
Tensor logical_and(const Operand& a, const Operand& b) {
  return detail::build("logical_and", mg::ops::logical_and, a, b);
}
Tensor logical_or(const Operand& a, const Operand& b) {
  return detail::build("logical_or", mg::ops::logical_or, a, b);
}
Tensor logical_xor(const Operand& a, const Operand& b) {
  return detail::build("logical_xor", mg::ops::logical_xor, a, b);
}
Tensor maximum(const Operand& a, const Operand& b) {
  return detail::build("maximum", mg::ops::maximum, a, b);
}
Tensor minimum(const Operand& a, const Operand& b) {
  return detail::build("minimum", mg::ops::minimum, a, b);
}
Tensor multiply(const Operand& a, const Operand& b) {
  return detail::build("multiply", mg::ops::multiply, a, b);
}
Tensor nextafter(const Operand& a, const Operand& b) {
  return detail::build("nextafter", mg::ops::nextafter, a, b);
}
Tensor not_equal(const Operand& a, const Operand& b) {
  return detail::build("not_equal", mg::ops::not_equal, a, b);
}
Tensor pow(const Operand& a, const Operand& b) {
  return detail::build("pow", mg::ops::pow, a, b);
}
Tensor remainder(const Operand& a, const Operand& b) {
  return detail::build("remainder", mg::ops::remainder, a, b);
}
Tensor subtract(const Operand& a, const Operand& b) {
  return detail::build("subtract", mg::ops::subtract, a, b);
}
Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  return detail::build("where", mg::ops::where, condition, a, b);
}
Tensor clip(const Tensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  return detail::build("clip", mg::ops::clip, x, low, high);
}
Tensor astype(const Tensor& x, DType dtype) {
  return detail::build("astype", mg::ops::astype, x, dtype);
}
Tensor linspace(const Graph& graph, const Operand& start, const Operand& stop, const Extent& count,
                DType dtype, bool endpoint) {
  return detail::build("linspace", mg::ops::linspace, detail::Access::graph(graph), start, stop, count, dtype,
                       endpoint);
}
Tensor full_like(const Tensor& x, const Operand& value, std::optional<DType> dtype) {
  return detail::build("full_like", mg::ops::full_like, x, value, dtype);
}
Tensor eye(const Graph& graph, const Extent& rows, const Extent& columns, const Extent& diagonal,
           DType dtype) {
  return detail::build("eye", mg::ops::eye, detail::Access::graph(graph), rows, columns, diagonal, dtype);
}
Tensor tril(const Tensor& x, const Extent& diagonal) {
  return detail::build("tril", mg::ops::tril, x, diagonal);
}
Tensor triu(const Tensor& x, const Extent& diagonal) {
  return detail::build("triu", mg::ops::triu, x, diagonal);
}
Tensor shape(const Tensor& x) {
  return detail::build("shape", mg::ops::shape, x);
}
Tensor reshape(const Tensor& x, const Extents& shape) {
  return detail::build("reshape", mg::ops::reshape, x, shape);
}
Tensor expand_dims(const Tensor& x, const Ints& axes) {
  return detail::build("expand_dims", mg::ops::expand_dims, x, axes);
}
Tensor squeeze(const Tensor& x, const Ints& axes) {
  return detail::build("squeeze", mg::ops::squeeze, x, detail::or_all(axes));
}
Tensor broadcast_to(const Tensor& x, const Extents& shape) {
  return detail::build("broadcast_to", mg::ops::broadcast_to, x, shape);
}
Tensors broadcast_arrays(const Tensors& tensors) {
  return detail::build("broadcast_arrays", mg::ops::broadcast_arrays, tensors);
}
Tensor permute_dims(const Tensor& x, const Ints& axes) {
  return detail::build("permute_dims", mg::ops::permute_dims, x, axes);
}
Tensor moveaxis(const Tensor& x, const Ints& source, const Ints& destination) {
  return detail::build("moveaxis", mg::ops::moveaxis, x, source, destination);
}
Tensor matrix_transpose(const Tensor& x) {
  return detail::build("matrix_transpose", mg::ops::matrix_transpose, x);
}
Tensor stack(const Tensors& operands, int64_t axis) {
  return detail::build("stack", mg::ops::stack, detail::operands(operands), axis);
}
Tensors unstack(const Tensor& x, int64_t axis) {
  return detail::build("unstack", mg::ops::unstack, x, axis);
}
Tensor flip(const Tensor& x, const Ints& axes) {
  return detail::build("flip", mg::ops::flip, x, detail::or_all(axes));
}
Tensor roll(const Tensor& x, const Extents& shifts, const Ints& axes) {
  return detail::build("roll", mg::ops::roll, x, shifts, detail::or_all(axes));
}
Tensor tile(const Tensor& x, const Extents& repetitions) {
  return detail::build("tile", mg::ops::tile, x, repetitions);
}
Tensor repeat(const Tensor& x, const Operand& repeats, std::optional<int64_t> axis) {
  return detail::build("repeat", mg::ops::repeat, x, repeats, axis);
}
Tensor pad(const Tensor& x, const Extents& before, const Extents& after, const std::string& mode,
           const Operand& value) {
  return detail::build("pad", mg::ops::pad, x, before, after, mode, value);
}
Tensor take(const Tensor& x, const Tensor& indices, std::optional<int64_t> axis) {
  return detail::build("take", mg::ops::take, x, indices, axis);
}
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  return detail::build("take_along_axis", mg::ops::take_along_axis, x, indices, axis);
}
Tensor gather_nd(const Tensor& x, const Tensor& indices, int64_t batch_dims) {
  return detail::build("gather_nd", mg::ops::gather_nd, x, indices, batch_dims);
}
Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Operand& updates,
                  const std::string& reduction) {
  return detail::build("scatter_nd", mg::ops::scatter_nd, x, indices, updates, reduction);
}
Tensor dynamic_slice(const Tensor& x, const Extents& starts, const Extents& sizes) {
  return detail::build("dynamic_slice", mg::ops::dynamic_slice, x, starts, sizes);
}
Tensor update_slice(const Tensor& x, const Operand& update, const Extents& starts) {
  return detail::build("update_slice", mg::ops::update_slice, x, update, starts);
}
Tensor mean(const Tensor& x, const Ints& axes, bool keepdims) {
  return detail::build("mean", mg::ops::mean, x, detail::or_all(axes), keepdims);
}
Tensor min(const Tensor& x, const Ints& axes, bool keepdims) {
  return detail::build("min", mg::ops::min, x, detail::or_all(axes), keepdims);
}
Tensor max(const Tensor& x, const Ints& axes, bool keepdims) {
  return detail::build("max", mg::ops::max, x, detail::or_all(axes), keepdims);
}
Tensor all(const Tensor& x, const Ints& axes, bool keepdims) {
  return detail::build("all", mg::ops::all, x, detail::or_all(axes), keepdims);
}
Tensor any(const Tensor& x, const Ints& axes, bool keepdims) {
  return detail::build("any", mg::ops::any, x, detail::or_all(axes), keepdims);
}
Tensor count_nonzero(const Tensor& x, const Ints& axes, bool keepdims) {
  return detail::build("count_nonzero", mg::ops::count_nonzero, x, detail::or_all(axes), keepdims);
}
Tensor variance(const Tensor& x, const Ints& axes, bool keepdims, double correction) {
  return detail::build("variance", mg::ops::variance, x, detail::or_all(axes), keepdims, correction);
}
Tensor standard_deviation(const Tensor& x, const Ints& axes, bool keepdims, double correction) {
  return detail::build("standard_deviation", mg::ops::standard_deviation, x, detail::or_all(axes), keepdims,
                       correction);
}
Tensor argmin(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return detail::build("argmin", mg::ops::argmin, x, axis, keepdims);
}
Tensor argmax(const Tensor& x, std::optional<int64_t> axis, bool keepdims) {
  return detail::build("argmax", mg::ops::argmax, x, axis, keepdims);
}
Tensor diff(const Tensor& x, int64_t axis, int64_t order, const std::optional<Operand>& prepend,
            const std::optional<Operand>& append) {
  return detail::build("diff", mg::ops::diff, x, axis, order, prepend, append);
}
Tensors top_k(const Tensor& x, const Extent& k, int64_t axis, bool largest) {
  return detail::build("top_k", mg::ops::top_k, x, k, axis, largest);
}
Tensor argsort(const Tensor& x, int64_t axis, bool descending) {
  return detail::build("argsort", mg::ops::argsort, x, axis, descending);
}
Tensor sort(const Tensor& x, int64_t axis, bool descending) {
  return detail::build("sort", mg::ops::sort, x, axis, descending);
}
Tensors nonzero(const Tensor& x) {
  return detail::build("nonzero", mg::ops::nonzero, x);
}
Tensor searchsorted(const Operand& sorted, const Operand& values, bool right) {
  return detail::build("searchsorted", mg::ops::searchsorted, sorted, values, right);
}
Tensors unique_all(const Tensor& x) {
  return detail::build("unique_all", mg::ops::unique_all, x);
}
Tensor isin(const Operand& values, const Operand& members) {
  return detail::build("isin", mg::ops::isin, values, members);
}
Tensor vecdot(const Operand& a, const Operand& b, int64_t axis) {
  return detail::build("vecdot", mg::ops::vecdot, a, b, axis);
}
Tensor einsum(const std::string& equation, const Tensors& operands) {
  return detail::build("einsum", mg::ops::einsum, equation, detail::operands(operands));
}

}  // namespace mpsgraph

namespace mpsgraph::nn {

Tensor relu(const Tensor& x) {
  return detail::build("relu", mg::ops::relu, x);
}
Tensor leaky_relu(const Tensor& x, double slope) {
  return detail::build("leaky_relu", mg::ops::leaky_relu, x, slope);
}
Tensor elu(const Tensor& x, double alpha) {
  return detail::build("elu", mg::ops::elu, x, alpha);
}
Tensor gelu(const Tensor& x, bool approximate) {
  return detail::build("gelu", mg::ops::gelu, x, approximate);
}
Tensor silu(const Tensor& x) {
  return detail::build("silu", mg::ops::silu, x);
}
Tensor softplus(const Tensor& x, double beta, double threshold) {
  return detail::build("softplus", mg::ops::softplus, x, beta, threshold);
}
Tensor mish(const Tensor& x) {
  return detail::build("mish", mg::ops::mish, x);
}
Tensor hardsigmoid(const Tensor& x) {
  return detail::build("hardsigmoid", mg::ops::hardsigmoid, x);
}
Tensor hardswish(const Tensor& x) {
  return detail::build("hardswish", mg::ops::hardswish, x);
}
Tensor softmax(const Tensor& x, int64_t axis) {
  return detail::build("softmax", mg::ops::softmax, x, axis);
}
Tensor log_softmax(const Tensor& x, int64_t axis) {
  return detail::build("log_softmax", mg::ops::log_softmax, x, axis);
}
Tensor embedding(const Tensor& indices, const Tensor& weight) {
  return detail::build("embedding", mg::ops::embedding, indices, weight);
}
Tensor dequantize(const Tensor& data, const std::string& format, const Tensor& scales,
                  const Tensor& zero_points, const Tensor& biases, std::optional<int64_t> block_size,
                  DType dtype) {
  return detail::build("dequantize", mg::ops::dequantize, data, format, detail::if_given(scales),
                       detail::if_given(zero_points), detail::if_given(biases), block_size, dtype);
}
Tensor layer_norm(const Tensor& x, int64_t axis_count, const Tensor& weight, const Tensor& bias,
                  double epsilon) {
  return detail::build("layer_norm", mg::ops::layer_norm, x, axis_count, detail::if_given(weight),
                       detail::if_given(bias), epsilon);
}
Tensor rms_norm(const Tensor& x, int64_t axis_count, const Tensor& weight, double epsilon) {
  return detail::build("rms_norm", mg::ops::rms_norm, x, axis_count, detail::if_given(weight), epsilon);
}
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias, double epsilon) {
  return detail::build("group_norm", mg::ops::group_norm, x, groups, detail::if_given(weight),
                       detail::if_given(bias), epsilon);
}
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                  const Tensor& bias, double epsilon) {
  return detail::build("batch_norm", mg::ops::batch_norm, x, detail::if_given(mean),
                       detail::if_given(variance), detail::if_given(weight), detail::if_given(bias), epsilon);
}
Tensor cached_attention(const Tensor& query, const Tensor& keys, const Tensor& values, const Tensor& ends,
                        const Tensor& starts, const Tensor& pages, const Tensor& mask, const Tensor& sinks,
                        std::optional<double> scale, double softcap) {
  return detail::build("cached_attention", mg::ops::cached_attention, query, keys, values, ends,
                       detail::if_given(starts), detail::if_given(pages), detail::if_given(mask),
                       detail::if_given(sinks), scale, softcap);
}

}  // namespace mpsgraph::nn
