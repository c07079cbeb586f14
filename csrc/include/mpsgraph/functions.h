// Written by scripts/generate from csrc/ir/ops/ops.h and nn.h. Do not edit.
// clang-format off
#pragma once

#include "mpsgraph/graph.h"

namespace mpsgraph {

// Elementwise. Operands broadcast and promote.

Tensor abs(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor bitwise_invert(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor isfinite(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor logical_not(const Tensor& x);
Tensor negative(const Tensor& x);
Tensor positive(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor round(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor signbit(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor square(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor trunc(const Tensor& x);
Tensor add(const Operand& a, const Operand& b);
Tensor atan2(const Operand& a, const Operand& b);
Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_left_shift(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_right_shift(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);
Tensor copysign(const Operand& a, const Operand& b);
Tensor divide(const Operand& a, const Operand& b);
Tensor equal(const Operand& a, const Operand& b);
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor greater(const Operand& a, const Operand& b);
Tensor greater_equal(const Operand& a, const Operand& b);
Tensor hypot(const Operand& a, const Operand& b);
Tensor less(const Operand& a, const Operand& b);
Tensor less_equal(const Operand& a, const Operand& b);
Tensor logaddexp(const Operand& a, const Operand& b);
Tensor logical_and(const Operand& a, const Operand& b);
Tensor logical_or(const Operand& a, const Operand& b);
Tensor logical_xor(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor multiply(const Operand& a, const Operand& b);
Tensor nextafter(const Operand& a, const Operand& b);
Tensor not_equal(const Operand& a, const Operand& b);
Tensor pow(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);
Tensor subtract(const Operand& a, const Operand& b);
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);
// Keeps x's dtype, unless x is an integer and a bound is a float.
Tensor clip(const Tensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high);
Tensor astype(const Tensor& x, DType dtype);

// Creation.

Tensor linspace(const Graph& graph, const Operand& start, const Operand& stop, const Extent& count,
                DType dtype, bool endpoint = true);
Tensor full_like(const Tensor& x, const Operand& value, std::optional<DType> dtype = {});
Tensor eye(const Graph& graph, const Extent& rows, const Extent& columns, const Extent& diagonal,
           DType dtype);
Tensor tril(const Tensor& x, const Extent& diagonal = 0);
Tensor triu(const Tensor& x, const Extent& diagonal = 0);

// Shapes and layout.

Tensor shape(const Tensor& x);
Tensor reshape(const Tensor& x, const Extents& shape);
// The axes are positions in the result.
Tensor expand_dims(const Tensor& x, const Ints& axes);
Tensor squeeze(const Tensor& x, const Ints& axes);
Tensor broadcast_to(const Tensor& x, const Extents& shape);
Tensors broadcast_arrays(const Tensors& tensors);
Tensor permute_dims(const Tensor& x, const Ints& axes);
Tensor moveaxis(const Tensor& x, const Ints& source, const Ints& destination);
Tensor matrix_transpose(const Tensor& x);
Tensor stack(const Tensors& operands, int64_t axis = 0);
Tensors unstack(const Tensor& x, int64_t axis = 0);
Tensor flip(const Tensor& x, const Ints& axes = {});
Tensor roll(const Tensor& x, const Extents& shifts, const Ints& axes = {});
Tensor tile(const Tensor& x, const Extents& repetitions);
// Repeats each element, by one count or by a count for each.
Tensor repeat(const Tensor& x, const Operand& repeats, std::optional<int64_t> axis = {});
// One entry per axis. The modes are NumPy's constant, edge, reflect, symmetric and wrap.
Tensor pad(const Tensor& x, const Extents& before, const Extents& after, const std::string& mode = "constant",
           const Operand& value = 0);

// Indexing.

Tensor take(const Tensor& x, const Tensor& indices, std::optional<int64_t> axis = {});
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis = -1);
Tensor gather_nd(const Tensor& x, const Tensor& indices, int64_t batch_dims = 0);
Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Operand& updates,
                  const std::string& reduction = "none");
Tensor dynamic_slice(const Tensor& x, const Extents& starts, const Extents& sizes);
Tensor update_slice(const Tensor& x, const Operand& update, const Extents& starts);

// Reductions. They run over all axes unless some are given.

Tensor mean(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor min(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor max(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor all(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor any(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor count_nonzero(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor variance(const Tensor& x, const Ints& axes = {}, bool keepdims = false, double correction = 0);
Tensor standard_deviation(const Tensor& x, const Ints& axes = {}, bool keepdims = false,
                          double correction = 0);
Tensor argmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
Tensor argmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
Tensor diff(const Tensor& x, int64_t axis = -1, int64_t order = 1, const std::optional<Operand>& prepend = {},
            const std::optional<Operand>& append = {});

// Sorting and searching. Sorts are stable, and NaN is largest.

// Values, then indices.
Tensors top_k(const Tensor& x, const Extent& k, int64_t axis = -1, bool largest = true);
Tensor argsort(const Tensor& x, int64_t axis = -1, bool descending = false);
Tensor sort(const Tensor& x, int64_t axis = -1, bool descending = false);
Tensors nonzero(const Tensor& x);
// Where each value would go in a sorted vector: before its equals, or with `right` after them.
Tensor searchsorted(const Operand& sorted, const Operand& values, bool right = false);
// Sorted values, their first indices, the inverse indices, and counts.
Tensors unique_all(const Tensor& x);
Tensor isin(const Operand& values, const Operand& members);

// Contractions.

Tensor vecdot(const Operand& a, const Operand& b, int64_t axis = -1);
// Contracts in the order that is estimated to cost least.
Tensor einsum(const std::string& equation, const Tensors& operands);

}  // namespace mpsgraph

namespace mpsgraph::nn {

// Activations.

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor gelu(const Tensor& x, bool approximate = false);
Tensor silu(const Tensor& x);
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
Tensor mish(const Tensor& x);
Tensor hardsigmoid(const Tensor& x);
Tensor hardswish(const Tensor& x);
Tensor softmax(const Tensor& x, int64_t axis = -1);
Tensor log_softmax(const Tensor& x, int64_t axis = -1);

// Layers with weights.

Tensor embedding(const Tensor& indices, const Tensor& weight);
// (decoded - zero_points) * scales + biases, for rows of bytes in a packed format such as "u4" or
// "gguf:q4_k". Each of the three has rank 0, or one value for each block of a row. Absent ones change
// nothing.
Tensor dequantize(const Tensor& data, const std::string& format, const Tensor& scales = {},
                  const Tensor& zero_points = {}, const Tensor& biases = {},
                  std::optional<int64_t> block_size = {}, DType dtype = DType::Float32);

// Norms. An absent weight is 1, and an absent bias 0.

// These two normalise the last `axis_count` axes.
Tensor layer_norm(const Tensor& x, int64_t axis_count, const Tensor& weight = {}, const Tensor& bias = {},
                  double epsilon = 1e-5);
Tensor rms_norm(const Tensor& x, int64_t axis_count, const Tensor& weight, double epsilon);
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double epsilon = 1e-5);
// Uses the batch's own statistics when there is no mean and no variance.
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& weight = {},
                  const Tensor& bias = {}, double epsilon = 1e-5);

// Attention.

// Attention of [batch, heads, queries, features] over a cache of [pages, key heads, page size, features],
// which keeps its dtype. Query i of sequence b sees the keys from starts[b, i] to ends[b, i] - 1, and key j
// lies in page pages[b, j / page size]. Without `pages`, sequence b has page b. A sink is one more logit for
// a head.
Tensor cached_attention(const Tensor& query, const Tensor& keys, const Tensor& values, const Tensor& ends,
                        const Tensor& starts = {}, const Tensor& pages = {}, const Tensor& mask = {},
                        const Tensor& sinks = {}, std::optional<double> scale = {}, double softcap = 0);

}  // namespace mpsgraph::nn
