// Array functions, with the names and meanings of the Python API. Most are declared in functions.h; here are
// those whose arguments are particular to C++.
#pragma once

#include <functional>

#include "mpsgraph/functions.h"

namespace mpsgraph {

Tensor concat(const Tensors& tensors, int64_t axis = 0);

// Python's x[start:stop:step] on one axis.
Tensor slice(const Tensor& x, int64_t axis, const Extent& start, const Extent& stop, const Extent& step = 1);

// Reductions. No axes means all of them.

Tensor sum(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor prod(const Tensor& x, const Ints& axes = {}, bool keepdims = false);
Tensor cumulative_sum(const Tensor& x, std::optional<int64_t> axis = {});
Tensor cumulative_prod(const Tensor& x, std::optional<int64_t> axis = {});

// Contractions.

Tensor matmul(const Tensor& a, const Tensor& b);
Tensor tensordot(const Tensor& a, const Tensor& b, const Ints& a_axes, const Ints& b_axes);

// The extent of one axis, as an int64 of rank 0.
Tensor extent(const Tensor& x, int64_t axis);

inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }

// Control flow. A callback may use any earlier tensor, and may be called more than once while the graph is
// built. A predicate or count has one element. A carried value keeps its dtype and rank.
Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& initial);
Tensors for_loop(const Tensor& count, const std::function<Tensors(const Tensor& i, const Tensors&)>& body,
                 const Tensors& initial);

// PyTorch's functions. A default `Tensor` stands for an absent bias, weight or mask.
namespace nn {

// An empty list is the default for every axis, and a list of one applies to every axis.
struct Window {
  Ints strides;
  Ints padding;  // one per axis for both ends, or those before each axis and then those after
  Ints dilations;
  bool ceil_mode = false;  // for pools
};

Tensor sigmoid(const Tensor& x);
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Tensor& mask = {}, bool is_causal = false,
                                    std::optional<double> scale = {}, bool enable_gqa = false);

// On [batch, channels, 1 to 3 spatial axes]. A pool's strides default to its size.
Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const Window& window = {},
            int64_t groups = 1);
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                      const Window& window = {}, const Ints& output_padding = {}, int64_t groups = 1);
Tensor max_pool(const Tensor& x, const Ints& size, const Window& window = {});
// Where the first maximum of each window is, in the flattened spatial axes.
Tensor max_pool_indices(const Tensor& x, const Ints& size, const Window& window = {});
Tensor avg_pool(const Tensor& x, const Ints& size, const Window& window = {}, bool count_include_pad = true);
Tensor interpolate(const Tensor& x, const Extents& size, const std::string& mode = "nearest",
                   bool align_corners = false);

}  // namespace nn
}  // namespace mpsgraph
