// Exact products of 8-bit integers. cpu/linalg/integer_gemm.h puts the pieces together.
#pragma once

#include "cpu/kernels/gemm.h"

namespace mg::cpu {

// The processor multiplies this many neighbours along the depth at once.
inline constexpr int64_t kQuad = 4;

// Signed weights in panels of [quads][panel width][kQuad] bytes. Per-column arrays are padded to whole
// panels.
//
// x86 without VNNI adds each two products in 16 bits, with saturation. Where two weights could saturate, one
// is moved out to a spill: an extra vector of weights, which is multiplied after the others.
struct IntegerPanels {
  const int8_t* weights;
  int64_t quads;
  const int32_t* column_sums;
  const int32_t* zero_points;
  const int64_t* first_spills;  // for each vector of each panel's width, and one more
  const int32_t* spill_quads;
  const int8_t* spills;
};

// 255 times a sum of two weights up to this size still fits in 16 bits.
inline constexpr int16_t kLargestPair = 128;

struct IntegerBlock {
  const uint8_t* a;         // rows of whole quads, from `prepare_row`
  const int32_t* row_sums;  // of a minus its zero point
  int32_t a_zero_point;     // as prepared
  int64_t rows;
  IntegerPanels b;
  Range columns;  // starts at a whole panel; at most kMostIntegerColumns
  // These start at the block's first element. With scales, c is float32: epilogue(product * scales).
  void* c;
  int64_t c_stride;
  const float* scales;
  int64_t scale_stride;  // 1, or 0 for one scale in all
  Epilogue epilogue;
};

inline constexpr int64_t kMostIntegerColumns = 256;

struct IntegerGemmKernels {
  // Whether the kernel reads a's bytes as signed.
  bool takes_signed;
  int64_t vector_bytes;
  bool needs_spills;
  // Whether two neighbours in this vector of weights could saturate.
  bool (*may_saturate)(const int8_t* weights);
  // Makes a row of a panel from a panel's width of each of kQuad rows.
  void (*interleave)(const uint8_t* const* rows, uint8_t* to);
  // Turns a panel of bytes, each xor `flip`, into signed weights, and moves their zero points to match. The
  // last quad must be padded with copies of its column's weights.
  void (*center_panel)(uint8_t* panel, int64_t depth, uint8_t flip, int32_t* zero_points,
                       int32_t* column_sums);
  // Copies bytes, each xor `flip`, pads them with zeros to whole quads, and returns their sum.
  int32_t (*prepare_row)(const uint8_t* from, int64_t count, uint8_t flip, uint8_t* to);
  void (*multiply_block)(const IntegerBlock& block);
};

MG_DECLARE_KERNELS(IntegerGemmKernels, integer_gemm_kernels, avx_vnni, avx512_vnni, dotprod)

}  // namespace mg::cpu
