// Rearranging weights into the panels that `Matrix` describes. Sources may be misaligned.
#pragma once

#include "cpu/kernels/gemm.h"
#include "cpu/linalg/quantized_weights.h"

namespace mg::cpu {

// The packed form of a matrix, in the same format and without its data.
Matrix packed_layout(const Matrix& source);
int64_t packed_bytes(const Matrix& layout);

// Packs an unpacked matrix of floats into `packed_bytes` of memory.
Matrix pack(const Matrix& source, std::byte* to, int threads);

// Codes of up to 4 bits take 4, and wider ones 8.
Matrix packed_layout(const QuantizedWeights& source);
Matrix pack(const QuantizedWeights& source, std::byte* to, int threads);

}  // namespace mg::cpu
