// The longer decompositions, for `decompose`. Each takes a fused node's operands.
#pragma once

#include "ir/ops/tensor.h"

namespace mg::ops {

Tensor plain_fourier(const Tensors& operands, bool inverse);

// These hold a loop, and work on symbolic shapes.
Tensor plain_determinant(Tensor x);
Tensor plain_recurrent(const Tensors& operands, const Attributes& attrs);
Tensor plain_non_max_suppression(const Tensors& operands);

}  // namespace mg::ops
