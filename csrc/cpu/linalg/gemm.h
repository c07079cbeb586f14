// Matrix products in float32, on the thread pool.
#pragma once

#include <utility>

#include "cpu/kernels/gemm.h"

namespace mg::cpu {

// c = epilogue(a times b), where a and c are row-major. Strides count floats.
struct Gemm {
  const float* a;
  int64_t a_stride;
  int64_t rows;
  Matrix b;  // packed, or float32
  float* c;
  int64_t c_stride;
  Epilogue epilogue;
};

inline Matrix strided_matrix(const void* data, int64_t depth, int64_t columns, int64_t depth_stride,
                             int64_t column_stride, Format format = Format::Float32) {
  return {static_cast<const std::byte*>(data), depth, columns, format, 0, depth_stride, column_stride};
}

// How `batches` products of one shape are cut into tasks.
class GemmPlan {
 public:
  GemmPlan(const Gemm& shape, int threads, int64_t batches = 1);

  int threads() const { return threads_; }
  // For each product of the batch.
  int64_t tasks() const { return row_blocks_ * column_blocks_; }
  // Uses the thread's scratch, unless b is packed float32 or goes to the BLAS.
  void run(const Gemm& gemm, int64_t task) const;

 private:
  // The part's a, c and epilogue start at the task's first element.
  static void run_by_rows(const Gemm& part, Range columns);
  void run_by_tiles(const Gemm& part, Range columns, int64_t next_column) const;
  void choose_band(const Gemm& shape, int64_t batches);
  // The first row and column of a task.
  std::pair<int64_t, int64_t> corner(int64_t task) const;

  enum class Method : uint8_t { Rows, Tiles, Blas };

  Method method_ = Method::Tiles;
  int threads_ = 1;
  int64_t block_rows_ = 0;
  int64_t block_depth_ = 0;
  int64_t block_columns_ = 0;
  int64_t row_blocks_ = 1;
  int64_t column_blocks_ = 1;
  // Tasks go down a band of this many blocks of columns, and then down the next.
  int64_t band_ = 1;
};

void multiply(const Gemm& gemm, int threads);

}  // namespace mg::cpu
