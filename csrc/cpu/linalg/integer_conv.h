// Convolution of 8-bit integers with exact sums, on dense channels-last images and in one group.
#pragma once

#include "cpu/linalg/conv.h"
#include "cpu/linalg/integer_gemm.h"

namespace mg::cpu {

class IntegerConvolution {
 public:
  IntegerConvolution(const ConvShape& shape, int threads);

  int64_t workspace_bytes() const;
  // As the product in which each output pixel's window is a row, except that `a` is the image. It is padded
  // with its zero point.
  void run(const IntegerGemm& gemm) const;

 private:
  int64_t window_bytes(int64_t rows) const;

  ConvShape shape_;
  int threads_;
  int64_t depth_;
  int64_t task_rows_;    // 0 when the threads share one product
  int64_t shared_rows_;  // of that product, else 0
};

}  // namespace mg::cpu
