// The single-threaded pieces of a matrix product. cpu/linalg/gemm.h puts them together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// The rows of the result that one register tile holds, on every instruction set.
inline constexpr int64_t kTileRows = 6;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

enum class Activation : uint8_t { None, Gelu, GeluTanh, Silu, LeakyRelu };

// result = activation(clamp(product + bias + residual, low, high)). Strides count floats.
struct Epilogue {
  const float* bias = nullptr;      // one per column
  const float* residual = nullptr;  // may be the result itself
  int64_t residual_stride = 0;
  float low = -__builtin_inff();
  float high = __builtin_inff();
  Activation activation = Activation::None;
  float slope = 0;  // of LeakyRelu

  // The same for the part of the result that starts at this element.
  __attribute__((always_inline)) Epilogue at(int64_t row, int64_t column) const {
    Epilogue moved = *this;
    if (bias) moved.bias += column;
    if (residual) moved.residual += row * residual_stride + column;
    return moved;
  }
};

enum class Format : uint8_t { Float32, Float16, BFloat16, Blocks8, Blocks4, Levels4 };

// A view of the right operand, `depth` by `columns`.
//
// A packed one is a run of panels of `panel_width` columns, the last padded with zeros. A panel of floats is
// row-major. A panel of quantised blocks starts with rows of float zero points, one for each block or one for
// all; then each block has a row of float scales, perhaps a row of float minimums, and rows of 32-bit words,
// each word holding one column's next codes from the low bits up. An element is
// (code - zero point) * scale - minimum, where a code of `Levels4` first picks one of 16 levels.
struct Matrix {
  const std::byte* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
  Format format = Format::Float32;
  int64_t panel_bytes = 0;  // zero unless packed
  // Of an unpacked matrix, in elements. One of them is 1.
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
  // Of quantised blocks. The size is a multiple of kCodeGroup.
  int64_t block_size = 0;
  bool shared_zero_points = false;
  bool has_minimums = false;
  const float* levels = nullptr;
};

// Quantised matrices are read this many rows at a time.
inline constexpr int64_t kCodeGroup = 8;

struct Range {
  int64_t first;
  int64_t count;
};

// Memory to bring into cache during a product: `bytes` from each of as many panels as the product has.
struct Lookahead {
  const std::byte* data = nullptr;
  int64_t panel_bytes = 0;
  int64_t bytes = 0;
  const float* rows = nullptr;  // the next product's first rows of a
};

// c = epilogue(a times b), where a is row-major and b is float32 panels. Strides count floats.
struct BlockProduct {
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t panel_stride;
  float* c;
  int64_t c_stride;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Epilogue epilogue;
  Lookahead lookahead;
};

// Column ranges start at a multiple of the panel width.
struct GemmKernels {
  int64_t panel_width;
  void (*multiply_block)(const BlockProduct& product);
  // One row times some columns of a packed or float32 matrix, whose depth, if quantised, is whole groups.
  void (*multiply_row)(const float* row, const Matrix& b, Range columns, float* result);
  // Writes part of a packed or float32 matrix as float32 panels of `depth.count` rows. In a quantised one the
  // depth starts at a whole group, and up to a group of rows past the last panel may be overwritten.
  void (*make_panels)(const Matrix& b, Range depth, Range columns, float* panels);
  // `from` may be `to`.
  void (*apply_epilogue)(const Epilogue& epilogue, const float* from, int64_t from_stride, float* to,
                         int64_t to_stride, int64_t rows, int64_t columns);
  // Only the epilogue's activation, in place.
  void (*activate)(const Epilogue& epilogue, float* data, int64_t stride, int64_t rows, int64_t columns);
};

MG_DECLARE_KERNELS(GemmKernels, gemm_kernels)

}  // namespace mg::cpu
