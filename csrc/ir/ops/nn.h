// Neural-network functions, with PyTorch's meaning unless a comment says otherwise.
#pragma once

#include "ir/ops/ops.h"

namespace mg::ops {

// Activations.

MG_PUBLIC Tensor relu(Tensor x);
MG_PUBLIC Tensor leaky_relu(Tensor x, double slope = 0.01);
MG_PUBLIC Tensor elu(Tensor x, double alpha = 1);
MG_PUBLIC Tensor gelu(Tensor x, bool approximate = false);
MG_PUBLIC Tensor silu(Tensor x);
MG_PUBLIC Tensor softplus(Tensor x, double beta = 1, double threshold = 20);
MG_PUBLIC Tensor mish(Tensor x);
MG_PUBLIC Tensor hardsigmoid(Tensor x);
MG_PUBLIC Tensor hardswish(Tensor x);
MG_PUBLIC Tensor softmax(Tensor x, int64_t axis = -1);
MG_PUBLIC Tensor log_softmax(Tensor x, int64_t axis = -1);

// Layers with weights.

// The weight is [out, in] when transposed, else [in, out].
MG_BOUND Tensor linear(const Operand& x, const Operand& weight, const OptionalOperand& bias = {},
                       bool transposed = true);
MG_PUBLIC Tensor embedding(Tensor indices, Tensor weight);
// (decoded - zero_points) * scales + biases, for rows of bytes in a packed format such as "u4" or
// "gguf:q4_k". Each of the three has rank 0, or one value for each block of a row. Absent ones change
// nothing.
MG_PUBLIC Tensor dequantize(Tensor data, const std::string& format, const OptionalOperand& scales = {},
                            const OptionalOperand& zero_points = {}, const OptionalOperand& biases = {},
                            std::optional<int64_t> block_size = {}, DType dtype = DType::Float32);

// Norms. An absent weight is 1, and an absent bias 0.

// Mean 0 and variance 1 over the axes.
Tensor standardize(Tensor x, const Ints& axes, double epsilon);
// These two normalise the last `axis_count` axes.
MG_PUBLIC Tensor layer_norm(Tensor x, int64_t axis_count, const OptionalOperand& weight = {},
                            const OptionalOperand& bias = {}, double epsilon = 1e-5);
MG_PUBLIC Tensor rms_norm(Tensor x, int64_t axis_count, const OptionalOperand& weight, double epsilon);
MG_PUBLIC Tensor group_norm(Tensor x, int64_t groups, const OptionalOperand& weight = {},
                            const OptionalOperand& bias = {}, double epsilon = 1e-5);
// Uses the batch's own statistics when there is no mean and no variance.
MG_PUBLIC Tensor batch_norm(Tensor x, const OptionalOperand& mean, const OptionalOperand& variance,
                            const OptionalOperand& weight = {}, const OptionalOperand& bias = {},
                            double epsilon = 1e-5);

// Attention.

// On [..., heads, length, features]. A bool mask says which keys to keep; any other is added to the scores.
MG_BOUND Tensor attention(const Operand& query, const Operand& key, const Operand& value,
                          const OptionalOperand& mask = {}, std::optional<double> scale = {},
                          bool causal = false, bool grouped = false, bool zero_masked_rows = true);

// Attention of [batch, heads, queries, features] over a cache of [pages, key heads, page size, features],
// which keeps its dtype. Query i of sequence b sees the keys from starts[b, i] to ends[b, i] - 1, and key j
// lies in page pages[b, j / page size]. Without `pages`, sequence b has page b. A sink is one more logit for
// a head.
MG_PUBLIC Tensor cached_attention(const Operand& query, const Operand& keys, const Operand& values,
                                  const Operand& ends, const OptionalOperand& starts = {},
                                  const OptionalOperand& pages = {}, const OptionalOperand& mask = {},
                                  const OptionalOperand& sinks = {}, std::optional<double> scale = {},
                                  double softcap = 0);

// Images.

// How a window moves over the spatial axes of [batch, channels, 1 to 3 spatial axes]. An empty list is the
// default for every axis, and a list of one applies to every axis.
struct Window {
  // `SameUpper` puts the odd element of the padding last, and `SameLower` first.
  enum class Padding : uint8_t { Explicit, SameUpper, SameLower };

  Ints strides;
  Ints dilations;
  Ints pads;  // one per axis for both ends, or those before each axis and then those after
  Padding padding = Padding::Explicit;
  bool ceil_mode = false;
};

MG_BOUND Tensor conv(const Operand& x, const Operand& weight, const OptionalOperand& bias = {},
                     const Window& window = {}, int64_t groups = 1);
// `output_shape` lists spatial extents, and decides the padding when it is not empty.
MG_BOUND Tensor conv_transpose(const Operand& x, const Operand& weight, const OptionalOperand& bias = {},
                               const Window& window = {}, const Ints& output_padding = {}, int64_t groups = 1,
                               const Extents& output_shape = {});
MG_BOUND Tensor max_pool(Tensor x, const Ints& size, const Window& window = {});
// Where the first maximum of each window is, in the flattened spatial axes.
MG_BOUND Tensor max_pool_indices(Tensor x, const Ints& size, const Window& window = {});
MG_BOUND Tensor avg_pool(Tensor x, const Ints& size, const Window& window = {}, bool count_include_pad = true,
                         std::optional<int64_t> divisor = {});

// Resizes the spatial axes to `size`, or by `factors` when `size` is empty. The modes are nearest,
// nearest-exact, linear, cubic and area.
MG_BOUND Tensor interpolate(Tensor x, const Extents& size, const std::vector<double>& factors,
                            const std::string& mode, bool align_corners = false,
                            bool recompute_factors = false, bool antialias = false);

}  // namespace mg::ops
