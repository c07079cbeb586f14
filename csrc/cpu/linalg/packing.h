// Rearranging weights into the panels that `Matrix` describes. Sources may be misaligned.
#pragma once

#include "cpu/kernels/gemm.h"
#include "ir/block_formats.h"

namespace mg::cpu {

// The packed form of a matrix, in the same format and without its data.
Matrix packed_layout(const Matrix& source);
int64_t packed_bytes(const Matrix& layout);

// Packs an unpacked matrix of floats into `packed_bytes` of memory.
Matrix pack(const Matrix& source, std::byte* to, int threads);

// Float32 [columns, blocks], or one value for all.
struct BlockParameter {
  const std::byte* values = nullptr;
  bool is_single = true;
};

// The operands of `block_linear`. Each row of the data is a column of the matrix.
struct QuantizedWeights {
  const BlockFormat& format;
  const uint8_t* data;
  int64_t row_bytes;
  int64_t block_size;
  BlockParameter scales;
  BlockParameter zero_points;
  BlockParameter biases;
  int64_t depth;
  int64_t columns;

  // How many elements of a column share all their parameters.
  int64_t run() const;
  // Whether panels can hold it. Only the layout is read, so the pointers may be null.
  bool is_packable() const;
};

// Codes of up to 4 bits take 4, and wider ones 8.
Matrix packed_layout(const QuantizedWeights& source);
Matrix pack(const QuantizedWeights& source, std::byte* to, int threads);

}  // namespace mg::cpu
