#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// result[p] is the sum over t of rows[indices[t][p]] times weights[t][p]. Rows are dense.
struct WeightedRows {
  const float* rows;
  int64_t width;
  const int64_t* indices;
  const float* weights;
  int64_t terms;
  int64_t term_stride;
  int64_t points;
  bool skips_zeros;
  float* result;
};

struct SamplingKernels {
  void (*sum_rows)(const WeightedRows& sum);
};

MG_DECLARE_KERNELS(SamplingKernels, sampling_kernels)

}  // namespace mg::cpu
