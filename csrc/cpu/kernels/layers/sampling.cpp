#include "cpu/kernels/layers/sampling.h"

#include "cpu/kernels/simd.h"

namespace mg::cpu::MG_ISA {
namespace {

// `Count` values of V, which is `Vec` or `float`, from this column on.
template <class V, int Count>
MG_INLINE void sum_columns(const WeightedRows& sum, int64_t point, int64_t column) {
  constexpr int64_t kWidth = sizeof(V) == sizeof(float) ? 1 : kLanes;
  V totals[Count] = {};
  for (int64_t t = 0, at = point; t < sum.terms; ++t, at += sum.term_stride) {
    const float weight = sum.weights[at];
    if (sum.skips_zeros && weight == 0) continue;
    const float* row = sum.rows + sum.indices[at] * sum.width + column;
    MG_UNROLL
    for (int i = 0; i < Count; ++i) totals[i] += load<V>(row + i * kWidth) * weight;
  }
  MG_UNROLL
  for (int i = 0; i < Count; ++i) store(sum.result + point * sum.width + column + i * kWidth, totals[i]);
}

// A row that is no whole number of blocks ends with one that overlaps the one before.
template <class V, int Count>
void sum_blocks(const WeightedRows& given) {
  constexpr int64_t kBlock = Count * sizeof(V) / sizeof(float);
  // A copy, which the stores cannot be thought to change.
  const WeightedRows sum = given;
  for (int64_t point = 0; point < sum.points; ++point) {
    for (int64_t column = 0; column + kBlock < sum.width; column += kBlock)
      sum_columns<V, Count>(sum, point, column);
    sum_columns<V, Count>(sum, point, sum.width - kBlock);
  }
}

void sum_rows(const WeightedRows& sum) {
  if (sum.width >= 4 * kLanes) return sum_blocks<Vec, 4>(sum);
  if (sum.width >= 2 * kLanes) return sum_blocks<Vec, 2>(sum);
  if (sum.width >= kLanes) return sum_blocks<Vec, 1>(sum);
  if (sum.width >= 4) return sum_blocks<float, 4>(sum);
  return sum.width == 3 ? sum_blocks<float, 3>(sum) : sum_blocks<float, 1>(sum);
}

}  // namespace

const SamplingKernels sampling_kernels = {sum_rows};

}  // namespace mg::cpu::MG_ISA
