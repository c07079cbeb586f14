// Array functions composed from the op table. Those that the Python Array API standard names have its
// meaning. All work on symbolic shapes, and raise an `Error` for bad arguments.
//
// This header and nn.h are the table of functions. Run scripts/generate after changing a marked declaration.
#pragma once

#include <limits>

#include "ir/ops/tensor.h"

// Python can call the function through `build`, and the C++ API has it, with the comment above it.
#define MG_PUBLIC
// Python can call the function. The C++ API lacks it, or has a form that is written out in facade/ops.cpp.
#define MG_BOUND

namespace mg::ops {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Empty means all of them.
using Axes = std::optional<Ints>;
using OptionalAxis = std::optional<int64_t>;
using OptionalDType = std::optional<DType>;

// Elementwise. Operands broadcast and promote.

MG_PUBLIC Tensor abs(Tensor x);
MG_PUBLIC Tensor acos(Tensor x);
MG_PUBLIC Tensor acosh(Tensor x);
MG_PUBLIC Tensor asin(Tensor x);
MG_PUBLIC Tensor asinh(Tensor x);
MG_PUBLIC Tensor atan(Tensor x);
MG_PUBLIC Tensor atanh(Tensor x);
MG_PUBLIC Tensor bitwise_invert(Tensor x);
MG_PUBLIC Tensor ceil(Tensor x);
MG_PUBLIC Tensor cos(Tensor x);
MG_PUBLIC Tensor cosh(Tensor x);
MG_PUBLIC Tensor erf(Tensor x);
MG_PUBLIC Tensor exp(Tensor x);
MG_PUBLIC Tensor expm1(Tensor x);
MG_PUBLIC Tensor floor(Tensor x);
MG_PUBLIC Tensor isfinite(Tensor x);
MG_PUBLIC Tensor isinf(Tensor x);
MG_PUBLIC Tensor isnan(Tensor x);
MG_PUBLIC Tensor log(Tensor x);
MG_PUBLIC Tensor log10(Tensor x);
MG_PUBLIC Tensor log1p(Tensor x);
MG_PUBLIC Tensor log2(Tensor x);
MG_PUBLIC Tensor logical_not(Tensor x);
MG_PUBLIC Tensor negative(Tensor x);
MG_PUBLIC Tensor positive(Tensor x);
MG_PUBLIC Tensor reciprocal(Tensor x);
MG_PUBLIC Tensor round(Tensor x);
MG_BOUND Tensor sigmoid(Tensor x);
MG_PUBLIC Tensor sign(Tensor x);
MG_PUBLIC Tensor signbit(Tensor x);
MG_PUBLIC Tensor sin(Tensor x);
MG_PUBLIC Tensor sinh(Tensor x);
MG_PUBLIC Tensor sqrt(Tensor x);
MG_PUBLIC Tensor square(Tensor x);
MG_PUBLIC Tensor tan(Tensor x);
MG_PUBLIC Tensor tanh(Tensor x);
MG_PUBLIC Tensor trunc(Tensor x);
MG_PUBLIC Tensor add(const Operand& a, const Operand& b);
MG_PUBLIC Tensor atan2(const Operand& a, const Operand& b);
MG_PUBLIC Tensor bitwise_and(const Operand& a, const Operand& b);
MG_PUBLIC Tensor bitwise_left_shift(const Operand& a, const Operand& b);
MG_PUBLIC Tensor bitwise_or(const Operand& a, const Operand& b);
MG_PUBLIC Tensor bitwise_right_shift(const Operand& a, const Operand& b);
MG_PUBLIC Tensor bitwise_xor(const Operand& a, const Operand& b);
MG_PUBLIC Tensor copysign(const Operand& a, const Operand& b);
MG_PUBLIC Tensor divide(const Operand& a, const Operand& b);
MG_PUBLIC Tensor equal(const Operand& a, const Operand& b);
MG_PUBLIC Tensor floor_divide(const Operand& a, const Operand& b);
MG_BOUND Tensor fmod(const Operand& a, const Operand& b);
MG_PUBLIC Tensor greater(const Operand& a, const Operand& b);
MG_PUBLIC Tensor greater_equal(const Operand& a, const Operand& b);
MG_PUBLIC Tensor hypot(const Operand& a, const Operand& b);
MG_PUBLIC Tensor less(const Operand& a, const Operand& b);
MG_PUBLIC Tensor less_equal(const Operand& a, const Operand& b);
MG_PUBLIC Tensor logaddexp(const Operand& a, const Operand& b);
MG_PUBLIC Tensor logical_and(const Operand& a, const Operand& b);
MG_PUBLIC Tensor logical_or(const Operand& a, const Operand& b);
MG_PUBLIC Tensor logical_xor(const Operand& a, const Operand& b);
MG_PUBLIC Tensor maximum(const Operand& a, const Operand& b);
MG_PUBLIC Tensor minimum(const Operand& a, const Operand& b);
MG_PUBLIC Tensor multiply(const Operand& a, const Operand& b);
MG_PUBLIC Tensor nextafter(const Operand& a, const Operand& b);
MG_PUBLIC Tensor not_equal(const Operand& a, const Operand& b);
MG_PUBLIC Tensor pow(const Operand& a, const Operand& b);
MG_PUBLIC Tensor remainder(const Operand& a, const Operand& b);
MG_PUBLIC Tensor subtract(const Operand& a, const Operand& b);
MG_BOUND Tensor trunc_divide(const Operand& a, const Operand& b);

inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }

MG_PUBLIC Tensor where(Tensor condition, const Operand& a, const Operand& b);
// Keeps x's dtype, unless x is an integer and a bound is a float.
MG_PUBLIC Tensor clip(Tensor x, const OptionalOperand& low, const OptionalOperand& high);
MG_PUBLIC Tensor astype(Tensor x, DType dtype);
MG_BOUND Tensor bitcast(Tensor x, DType dtype);

// Creation.

// 0, 1, ..., count - 1, as int64.
Tensor iota(Graph& graph, const Extent& count);
MG_BOUND Tensor arange(Graph& graph, const Operand& start, const Operand& stop, const Operand& step,
                       OptionalDType dtype = {});
MG_PUBLIC Tensor linspace(Graph& graph, const Operand& start, const Operand& stop, const Extent& count,
                          DType dtype, bool endpoint = true);
MG_BOUND Tensor full(Graph& graph, const Extents& shape, const Operand& value, OptionalDType dtype = {});
MG_PUBLIC Tensor full_like(Tensor x, const Operand& value, OptionalDType dtype = {});
MG_PUBLIC Tensor eye(Graph& graph, const Extent& rows, const Extent& columns, const Extent& diagonal,
                     DType dtype);
MG_PUBLIC Tensor tril(Tensor x, const Extent& diagonal = 0);
MG_PUBLIC Tensor triu(Tensor x, const Extent& diagonal = 0);
// In [0, 1). Without a seed, the values are new on every run.
MG_BOUND Tensor random_uniform(Graph& graph, const Extents& shape, DType dtype,
                               std::optional<int64_t> seed = {});
MG_BOUND Tensor random_normal(Graph& graph, const Extents& shape, DType dtype,
                              std::optional<int64_t> seed = {});

// Shapes and layout.

MG_PUBLIC Tensor shape(Tensor x);
MG_PUBLIC Tensor reshape(Tensor x, const Extents& shape);
Tensor flatten(Tensor x);
// Merges axes `first` to `end - 1` into one.
Tensor merge_axes(Tensor x, int64_t first, int64_t end);
// A vector as a tensor of the given rank that varies along one axis.
Tensor along_axis(Tensor vector, int64_t axis, int64_t rank);
// Adds leading unit axes up to the rank.
Tensor with_rank(Tensor x, int64_t rank);
// x itself, with a check that is made when running if it cannot be made now.
Tensor require_shape(Tensor x, const Extents& shape, std::string_view role);
// The axes are positions in the result.
MG_PUBLIC Tensor expand_dims(Tensor x, const Ints& axes);
MG_PUBLIC Tensor squeeze(Tensor x, const Axes& axes);
MG_PUBLIC Tensor broadcast_to(Tensor x, const Extents& shape);
// Broadcasts x and the shape against each other.
MG_BOUND Tensor expand(Tensor x, const Extents& shape);
MG_PUBLIC Tensors broadcast_arrays(const Tensors& tensors);
MG_PUBLIC Tensor permute_dims(Tensor x, const Ints& axes);
MG_PUBLIC Tensor moveaxis(Tensor x, const Ints& source, const Ints& destination);
MG_PUBLIC Tensor matrix_transpose(Tensor x);
MG_BOUND Tensor concat(const Operands& operands, OptionalAxis axis = 0);
MG_PUBLIC Tensor stack(const Operands& operands, int64_t axis = 0);
MG_PUBLIC Tensors unstack(Tensor x, int64_t axis = 0);
MG_PUBLIC Tensor flip(Tensor x, const Axes& axes = {});
MG_PUBLIC Tensor roll(Tensor x, const Extents& shifts, const Axes& axes = {});
MG_PUBLIC Tensor tile(Tensor x, const Extents& repetitions);
// Repeats each element, by one count or by a count for each.
MG_PUBLIC Tensor repeat(Tensor x, const Operand& repeats, OptionalAxis axis = {});
// One entry per axis. The modes are NumPy's constant, edge, reflect, symmetric and wrap.
MG_PUBLIC Tensor pad(Tensor x, const Extents& before, const Extents& after,
                     const std::string& mode = "constant", const Operand& value = 0);
// As `pad`, where a negative entry removes elements.
MG_BOUND Tensor pad_or_crop(Tensor x, const Extents& before, const Extents& after,
                            const std::string& mode = "constant", const Operand& value = 0);

// Indexing.

// One entry of a NumPy index.
struct Index {
  enum class Kind : uint8_t { Value, Slice, NewAxis, Ellipsis };

  Kind kind = Kind::Slice;
  OptionalOperand value;  // integers, or a mask
  std::optional<Extent> start, stop, step;
};

MG_BOUND Tensor subscript(Tensor x, const std::vector<Index>& indices);
// Python's x[start:end:step] on each of the axes.
MG_BOUND Tensor slice(Tensor x, const Ints& axes, const Extents& starts, const Extents& ends,
                      const Extents& steps);
Tensor slice_axis(Tensor x, int64_t axis, const Extent& start, const Extent& end, const Extent& step = 1);
// Int64 indices in [0, limit). Others raise a bounds error when running, or wrap if they can and may.
Tensor check_index(Tensor indices, const Extent& limit, bool wrap = true);
MG_PUBLIC Tensor take(Tensor x, Tensor indices, OptionalAxis axis = {});
MG_PUBLIC Tensor take_along_axis(Tensor x, Tensor indices, int64_t axis = -1);
// As `take_along_axis`, where the indices' other axes may be shorter than x's instead of broadcasting.
MG_BOUND Tensor gather_elements(Tensor x, Tensor indices, int64_t axis);
MG_PUBLIC Tensor gather_nd(Tensor x, Tensor indices, int64_t batch_dims = 0);
// The reductions are ONNX's none, add, mul, min and max.
MG_BOUND Tensor scatter_elements(Tensor x, Tensor indices, const Operand& updates, int64_t axis,
                                 const std::string& reduction = "none");
MG_PUBLIC Tensor scatter_nd(Tensor x, Tensor indices, const Operand& updates,
                            const std::string& reduction = "none");
// Into the first axis, with indices of rank 1.
Tensor scatter_rows(Tensor x, Tensor indices, Tensor updates, const std::string& reduction = "none");
MG_PUBLIC Tensor dynamic_slice(Tensor x, const Extents& starts, const Extents& sizes);
MG_PUBLIC Tensor update_slice(Tensor x, const Operand& update, const Extents& starts);

// Reductions. They run over all axes unless some are given.

// One reduction primitive, with no change of dtype.
Tensor reduce(Op op, Tensor x, const Axes& axes, bool keepdims);
MG_BOUND Tensor sum(Tensor x, const Axes& axes = {}, bool keepdims = false, OptionalDType dtype = {});
MG_BOUND Tensor prod(Tensor x, const Axes& axes = {}, bool keepdims = false, OptionalDType dtype = {});
MG_PUBLIC Tensor mean(Tensor x, const Axes& axes = {}, bool keepdims = false);
MG_PUBLIC Tensor min(Tensor x, const Axes& axes = {}, bool keepdims = false);
MG_PUBLIC Tensor max(Tensor x, const Axes& axes = {}, bool keepdims = false);
MG_PUBLIC Tensor all(Tensor x, const Axes& axes = {}, bool keepdims = false);
MG_PUBLIC Tensor any(Tensor x, const Axes& axes = {}, bool keepdims = false);
MG_PUBLIC Tensor count_nonzero(Tensor x, const Axes& axes = {}, bool keepdims = false);
MG_PUBLIC Tensor variance(Tensor x, const Axes& axes = {}, bool keepdims = false, double correction = 0);
MG_PUBLIC Tensor standard_deviation(Tensor x, const Axes& axes = {}, bool keepdims = false,
                                    double correction = 0);
// The Euclidean length.
MG_BOUND Tensor vector_norm(Tensor x, const Axes& axes = {}, bool keepdims = false);
// x minus its mean along the axes. A flat row gives zeros.
Tensor centre(Tensor x, const Axes& axes);
MG_PUBLIC Tensor argmin(Tensor x, OptionalAxis axis = {}, bool keepdims = false);
MG_PUBLIC Tensor argmax(Tensor x, OptionalAxis axis = {}, bool keepdims = false);
MG_BOUND Tensor cumulative_sum(Tensor x, OptionalAxis axis = {}, OptionalDType dtype = {},
                               bool include_initial = false);
MG_BOUND Tensor cumulative_prod(Tensor x, OptionalAxis axis = {}, OptionalDType dtype = {},
                                bool include_initial = false);
MG_PUBLIC Tensor diff(Tensor x, int64_t axis = -1, int64_t order = 1, const OptionalOperand& prepend = {},
                      const OptionalOperand& append = {});

// Sorting and searching. Sorts are stable, and NaN is largest.

// Values, then indices.
MG_PUBLIC Tensors top_k(Tensor x, const Extent& k, int64_t axis = -1, bool largest = true);
MG_PUBLIC Tensor argsort(Tensor x, int64_t axis = -1, bool descending = false);
MG_PUBLIC Tensor sort(Tensor x, int64_t axis = -1, bool descending = false);
MG_PUBLIC Tensors nonzero(Tensor x);
// Where each value would go in a sorted vector: before its equals, or with `right` after them.
MG_PUBLIC Tensor searchsorted(const Operand& sorted, const Operand& values, bool right = false);
// Sorted values, their first indices, the inverse indices, and counts.
MG_PUBLIC Tensors unique_all(Tensor x);
MG_PUBLIC Tensor isin(const Operand& values, const Operand& members);

// Contractions.

MG_BOUND Tensor matmul(const Operand& a, const Operand& b);
MG_BOUND Tensor tensordot(const Operand& a, const Operand& b, const Ints& a_axes, const Ints& b_axes);
MG_PUBLIC Tensor vecdot(const Operand& a, const Operand& b, int64_t axis = -1);
// Contracts in the order that is estimated to cost least.
MG_PUBLIC Tensor einsum(const std::string& equation, const Operands& operands);

}  // namespace mg::ops
