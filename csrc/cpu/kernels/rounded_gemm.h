// The single-threaded pieces of a product of quantised weights with rows that are rounded to 8 bits.
// cpu/linalg/rounded_gemm.h puts them together.
#pragma once

#include "cpu/kernels/gemm.h"

namespace mg::cpu {

// Rows are rounded, and weights are read, in slices of this many elements.
inline constexpr int64_t kSlice = 32;
inline constexpr int64_t kRoundedTileRows = 4;

// A slice of a row: each element is about code * scale. The arrays have an entry for each of the weight's
// groups in the slice.
struct RoundedSlice {
  int8_t codes[kSlice];
  float scale;
  int32_t corrections[2];  // cancel what the kernel's instructions add to the weight's codes
  float sums[2];           // of the elements before rounding
};

// How a panel holds a code. The first three add half their range to it, so that it is unsigned.
enum class CodeKind : uint8_t { Bits4, Bits5, Bits6, SignedByte, Level };

// Quantised weights in panels of `panel_width` columns. An element is (code * scale + offset) * factor.
//
// A panel starts with a row of float32 factors, which keep each column's scales within float16's range. Then
// each slice has a row of float16 scales for each group, the same of offsets if there are any, and rows of
// 32-bit words. Byte i of a column's words belongs to the codes 4 * q + i:
//   - A `SignedByte` slice has a row for each q.
//   - In the others, row r has the low four bits for q = 2 * r and, above them, those for q = 2 * r + 1. One
//     more row has the fifth bits, or two the fifth and sixth, for each q in turn from the lowest bit up.
struct SlicedWeights {
  const std::byte* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
  CodeKind kind = CodeKind::Bits4;
  int groups = 1;  // in a slice: 1 or 2
  bool has_offsets = false;
  int64_t panel_bytes = 0;
  int8_t levels[16] = {};
};

constexpr int64_t code_rows(CodeKind kind) {
  return kind == CodeKind::SignedByte ? 8 : kind == CodeKind::Bits6 ? 6 : kind == CodeKind::Bits5 ? 5 : 4;
}

// What a tile prefetches: one of the equal parts of a panel's worth of bytes, this far past its own panel.
struct FetchedPart {
  int64_t distance;
  int64_t index;
  int64_t parts;
};

struct RoundedGemmKernels {
  // Writes the slices of one row. The last is padded with zeros.
  void (*round_row)(const float* row, const SlicedWeights& b, RoundedSlice* slices);
  // Writes the sums of up to kRoundedTileRows rows with one panel.
  void (*multiply_tile)(const RoundedSlice* a, int64_t rows, const SlicedWeights& b, int64_t panel,
                        float* sums, int64_t sums_stride, FetchedPart fetched);
};

MG_DECLARE_KERNELS(RoundedGemmKernels, rounded_gemm_kernels, avx512_vnni, avx_vnni, dotprod)

}  // namespace mg::cpu
