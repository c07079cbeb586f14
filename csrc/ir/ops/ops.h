// Array functions composed from the op table. Those that the Python Array API standard names have its
// meaning. All work on symbolic shapes, and raise an `Error` for bad arguments.
#pragma once

#include <limits>

#include "ir/ops/tensor.h"

namespace mg::ops {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Empty means all of them.
using Axes = std::optional<Ints>;
using OptionalAxis = std::optional<int64_t>;
using OptionalDType = std::optional<DType>;

// Elementwise.

// X(function, primitive): integers and bool compute in float32.
// clang-format off
#define MG_FLOAT_FUNCTIONS(X)                                                                          \
  X(acos, Acos) X(acosh, Acosh) X(asin, Asin) X(asinh, Asinh) X(atan, Atan) X(atanh, Atanh) X(cos, Cos) \
  X(cosh, Cosh) X(erf, Erf) X(exp, Exp) X(log, Log) X(log2, Log2) X(log10, Log10) X(sigmoid, Sigmoid)   \
  X(sin, Sin) X(sinh, Sinh) X(sqrt, Sqrt) X(tan, Tan) X(tanh, Tanh)
#define MG_UNARY_FUNCTIONS(X)                                                                       \
  X(abs) X(bitwise_invert) X(ceil) X(expm1) X(floor) X(isfinite) X(isinf) X(isnan) X(log1p)          \
  X(logical_not) X(negative) X(positive) X(reciprocal) X(round) X(sign) X(signbit) X(square) X(trunc)
#define MG_BINARY_FUNCTIONS(X)                                                                        \
  X(add) X(atan2) X(bitwise_and) X(bitwise_left_shift) X(bitwise_or) X(bitwise_right_shift)            \
  X(bitwise_xor) X(copysign) X(divide) X(equal) X(floor_divide) X(fmod) X(greater) X(greater_equal)    \
  X(hypot) X(less) X(less_equal) X(logaddexp) X(logical_and) X(logical_or) X(logical_xor) X(maximum)   \
  X(minimum) X(multiply) X(nextafter) X(not_equal) X(pow) X(remainder) X(subtract) X(trunc_divide)
// clang-format on

#define MG_DECLARE(function, ...) Tensor function(Tensor x);
MG_FLOAT_FUNCTIONS(MG_DECLARE)
MG_UNARY_FUNCTIONS(MG_DECLARE)
#undef MG_DECLARE
#define MG_DECLARE(function) Tensor function(const Operand& a, const Operand& b);
MG_BINARY_FUNCTIONS(MG_DECLARE)
#undef MG_DECLARE

inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }

Tensor where(Tensor condition, const Operand& a, const Operand& b);
// Keeps x's dtype, unless x is an integer and a bound is a float.
Tensor clip(Tensor x, const OptionalOperand& low, const OptionalOperand& high);
Tensor bitcast(Tensor x, DType dtype);

// Sources.

// 0, 1, ..., count - 1, as int64.
Tensor iota(Graph& graph, const Extent& count);
Tensor arange(Graph& graph, const Operand& start, const Operand& stop, const Operand& step,
              OptionalDType dtype = {});
Tensor linspace(Graph& graph, const Operand& start, const Operand& stop, const Extent& count, DType dtype,
                bool endpoint = true);
Tensor full(Graph& graph, const Extents& shape, const Operand& value, OptionalDType dtype = {});
Tensor full_like(Tensor x, const Operand& value, OptionalDType dtype = {});
Tensor eye(Graph& graph, const Extent& rows, const Extent& columns, const Extent& diagonal, DType dtype);
Tensor tril(Tensor x, const Extent& diagonal = 0);
Tensor triu(Tensor x, const Extent& diagonal = 0);
// In [0, 1). Without a seed, the values are new on every run.
Tensor random_uniform(Graph& graph, const Extents& shape, DType dtype, std::optional<int64_t> seed = {});
Tensor random_normal(Graph& graph, const Extents& shape, DType dtype, std::optional<int64_t> seed = {});

// Shapes and layout.

Tensor shape(Tensor x);
Tensor reshape(Tensor x, const Extents& shape);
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
Tensor expand_dims(Tensor x, const Ints& axes);
Tensor squeeze(Tensor x, const Axes& axes);
Tensor broadcast_to(Tensor x, const Extents& shape);
// Broadcasts x and the shape against each other.
Tensor expand(Tensor x, const Extents& shape);
Tensors broadcast_arrays(const Tensors& tensors);
Tensor permute_dims(Tensor x, const Ints& axes);
Tensor moveaxis(Tensor x, const Ints& source, const Ints& destination);
Tensor matrix_transpose(Tensor x);
Tensor concat(const Operands& operands, OptionalAxis axis = 0);
Tensor stack(const Operands& operands, int64_t axis = 0);
Tensors unstack(Tensor x, int64_t axis = 0);
Tensor flip(Tensor x, const Axes& axes = {});
Tensor roll(Tensor x, const Extents& shifts, const Axes& axes = {});
Tensor tile(Tensor x, const Extents& repetitions);
Tensor repeat(Tensor x, Tensor repeats, OptionalAxis axis = {});
// One entry per axis. The modes are NumPy's constant, edge, reflect, symmetric and wrap.
Tensor pad(Tensor x, const Extents& before, const Extents& after, const std::string& mode = "constant",
           const Operand& value = 0);
// As `pad`, where a negative entry removes elements.
Tensor pad_or_crop(Tensor x, const Extents& before, const Extents& after,
                   const std::string& mode = "constant", const Operand& value = 0);

// Indexing.

// One entry of a NumPy index.
struct Index {
  enum class Kind : uint8_t { Value, Slice, NewAxis, Ellipsis };

  Kind kind = Kind::Slice;
  OptionalOperand value;  // integers, or a mask
  std::optional<Extent> start, stop, step;
};

Tensor subscript(Tensor x, const std::vector<Index>& indices);
// Python's x[start:end:step] on each of the axes.
Tensor slice(Tensor x, const Ints& axes, const Extents& starts, const Extents& ends, const Extents& steps);
Tensor slice_axis(Tensor x, int64_t axis, const Extent& start, const Extent& end, const Extent& step = 1);
// Int64 indices in [0, limit). Others raise a bounds error when running, or wrap if they can and may.
Tensor check_index(Tensor indices, const Extent& limit, bool wrap = true);
Tensor take(Tensor x, Tensor indices, OptionalAxis axis = {});
Tensor take_along_axis(Tensor x, Tensor indices, int64_t axis = -1);
// As `take_along_axis`, where the indices' other axes may be shorter than x's instead of broadcasting.
Tensor gather_elements(Tensor x, Tensor indices, int64_t axis);
Tensor gather_nd(Tensor x, Tensor indices, int64_t batch_dims = 0);
// The reductions are ONNX's none, add, mul, min and max.
Tensor scatter_elements(Tensor x, Tensor indices, const Operand& updates, int64_t axis,
                        const std::string& reduction = "none");
Tensor scatter_nd(Tensor x, Tensor indices, const Operand& updates, const std::string& reduction = "none");
// Into the first axis, with indices of rank 1.
Tensor scatter_rows(Tensor x, Tensor indices, Tensor updates, const std::string& reduction = "none");
Tensor dynamic_slice(Tensor x, const Extents& starts, const Extents& sizes);
Tensor update_slice(Tensor x, const Operand& update, const Extents& starts);

// Reductions.

// One reduction primitive, with no change of dtype.
Tensor reduce(Op op, Tensor x, const Axes& axes, bool keepdims);
Tensor sum(Tensor x, const Axes& axes = {}, bool keepdims = false, OptionalDType dtype = {});
Tensor prod(Tensor x, const Axes& axes = {}, bool keepdims = false, OptionalDType dtype = {});
Tensor mean(Tensor x, const Axes& axes = {}, bool keepdims = false);
Tensor min(Tensor x, const Axes& axes = {}, bool keepdims = false);
Tensor max(Tensor x, const Axes& axes = {}, bool keepdims = false);
Tensor all(Tensor x, const Axes& axes = {}, bool keepdims = false);
Tensor any(Tensor x, const Axes& axes = {}, bool keepdims = false);
Tensor count_nonzero(Tensor x, const Axes& axes = {}, bool keepdims = false);
Tensor variance(Tensor x, const Axes& axes = {}, bool keepdims = false, double correction = 0);
Tensor standard_deviation(Tensor x, const Axes& axes = {}, bool keepdims = false, double correction = 0);
// The Euclidean length.
Tensor vector_norm(Tensor x, const Axes& axes = {}, bool keepdims = false);
// x minus its mean along the axes. A flat row gives zeros.
Tensor centre(Tensor x, const Axes& axes);
Tensor argmin(Tensor x, OptionalAxis axis = {}, bool keepdims = false);
Tensor argmax(Tensor x, OptionalAxis axis = {}, bool keepdims = false);
Tensor cumulative_sum(Tensor x, OptionalAxis axis = {}, OptionalDType dtype = {},
                      bool include_initial = false);
Tensor cumulative_prod(Tensor x, OptionalAxis axis = {}, OptionalDType dtype = {},
                       bool include_initial = false);
Tensor diff(Tensor x, int64_t axis = -1, int64_t order = 1, const OptionalOperand& prepend = {},
            const OptionalOperand& append = {});

// Sorting and searching. Sorts are stable, and NaN is largest.

// Values, then indices.
Tensors top_k(Tensor x, const Extent& k, int64_t axis = -1, bool largest = true);
Tensor argsort(Tensor x, int64_t axis = -1, bool descending = false);
Tensor sort(Tensor x, int64_t axis = -1, bool descending = false);
Tensors nonzero(Tensor x);
Tensor searchsorted(const Operand& sorted, const Operand& values, bool right = false);
// Sorted values, their first indices, the inverse indices, and counts.
Tensors unique_all(Tensor x);
Tensor isin(const Operand& values, const Operand& members);

// Contractions.

Tensor matmul(const Operand& a, const Operand& b);
Tensor tensordot(const Operand& a, const Operand& b, const Ints& a_axes, const Ints& b_axes);
Tensor vecdot(const Operand& a, const Operand& b, int64_t axis = -1);
// Contracts in the order that is estimated to cost least.
Tensor einsum(const std::string& equation, const Operands& operands);

}  // namespace mg::ops
