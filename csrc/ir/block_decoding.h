// Decoding a packed format away from the host: as primitives, and as source for a GPU's kernels.
#pragma once

#include <string>

#include "ir/block_formats.h"
#include "ir/ops/tensor.h"

namespace mg {

// Source in the C that CUDA and Metal share, for three functions of a pointer to a unit and an element's
// index in it: `<name>_code`, `<name>_scale` and `<name>_minimum`. The element is scale * code - minimum.
//
// The kernel defines what differs between the languages: the macros BLOCK_FUNCTION and BLOCK_TABLE, which
// qualify a function and a constant array; the pointer type `BlockBytes`; and `float_from_half(unsigned)` and
// `float_from_bits(unsigned)`.
std::string decoder_source(const BlockFormat& format, const std::string& name);

namespace ops {

// What the `dequantize` op gives for static operands, in float32.
Tensor plain_dequantize(const Tensors& operands, const BlockFormat& format, int64_t block_size);

}  // namespace ops
}  // namespace mg
