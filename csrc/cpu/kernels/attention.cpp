#include "cpu/kernels/attention.h"

#include "cpu/kernels/simd_math.h"

namespace mg::cpu::MG_ISA {
namespace {

int64_t visible_keys(const float* mask, float hidden, int64_t keys) {
  int64_t end = keys;
  while (end >= kLanes && reduce_sum(load(mask + end - kLanes) <= hidden ? Vec{} : splat(1)) == 0)
    end -= kLanes;
  while (end > 0 && mask[end - 1] <= hidden) --end;
  // Where every key is masked by a finite amount, they all keep their weight.
  return end == 0 ? keys : end;
}

float exponentiate(float* scores, const float* mask, const ScoreRule& rule, int64_t keys,
                   int64_t padded_keys) {
  const float hidden = rule.hidden;
  float scale = rule.scale;
  if (rule.softcap != 0) {
    for (int64_t i = 0; i < keys; i += kLanes)
      store(scores + i, tanh(load(scores + i) * (scale / rule.softcap)));
    scale = rule.softcap;
  }
  const auto masked = [=](Vec score, Vec bias) { return bias <= hidden ? bias : score * scale + bias; };
  // A NaN need not reach the peak: it reaches the sum by itself.
  Vec peaks = splat(rule.sink);
  int64_t i = 0;
  for (; i + kLanes <= keys; i += kLanes) {
    const Vec v = mask ? masked(load(scores + i), load(mask + i)) : load(scores + i) * scale;
    peaks = at_least(peaks, v);
    store(scores + i, v);
  }
  if (i < keys) {
    Vec v = masked(load(scores + i), mask ? load_first(mask + i, keys - i) : Vec{});
    v = lane_indices() < static_cast<int32_t>(keys - i) ? v : splat(-kInfinity);
    peaks = at_least(peaks, v);
    store(scores + i, v);
  }
  float peak = reduce(peaks, [](Vec a, Vec b) { return at_least(a, b); });
  if (peak == -kInfinity) peak = 0;

  Vec sums{};
  for (i = 0; i < keys; i += kLanes) {
    const Vec weights = exp2_flushed((load(scores + i) - peak) * kLog2E);
    sums += weights;
    store(scores + i, weights);
  }
  for (; i < padded_keys; i += kLanes) store(scores + i, Vec{});
  if (rule.sink == -kInfinity) return reduce_sum(sums);
  return reduce_sum(sums) + exp2_flushed(splat((rule.sink - peak) * kLog2E))[0];
}

void scale_row(const float* from, float factor, float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store_up_to(to + i, load_up_to(from + i, count - i) * factor, count - i);
  }
}

bool is_finite(const float* row, int64_t count) {
  Vec zeros{};
  for (int64_t i = 0; i < count; i += kLanes) zeros += load_up_to(row + i, count - i) * 0;
  return reduce_sum(zeros) == 0;
}

}  // namespace

const AttentionKernels attention_kernels = {visible_keys, exponentiate, scale_row, is_finite};

}  // namespace mg::cpu::MG_ISA
