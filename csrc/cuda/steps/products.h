// What linear layers, convolutions and products with packed weights share.
#pragma once

#include "cuda/steps/tiled_product.h"

namespace mg::cuda {

// The node's bias, if it has one, in a form that both the libraries and our kernels read.
std::optional<View> bias_of(Planner& planner, const Node& node);

// A dense copy of an operand that is reshaped and then transposed. A constant is arranged once, on the host.
View arranged(Planner& planner, ValueId value, const Shape& shape, const Ints& axes);

// rows[..., K] times the transpose of weight[N, K], through cuBLASLt, and then the followers.
void multiply_by_library(Planner& planner, const View& rows, const View& weight,
                         const std::optional<View>& bias, const Followers& followers);

}  // namespace mg::cuda
