#include "cpu/kernels/attention.h"

#include "cpu/kernels/simd_math.h"
#include "cpu/kernels/tile.h"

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

MG_INLINE Vec& way_of(Vec& v, int /*way*/) { return v; }
MG_INLINE Vec& way_of(Lockstep& v, int way) { return v.way[way]; }

// A row's maximum, exponentials and sum each wait for the last, so several rows go together. V has a vector
// for each.
template <class V, int Rows = sizeof(V) / sizeof(Vec)>
MG_INLINE void exponentiate_rows(ScoreRow* rows, int64_t keys, float scale, float hidden) {
  const auto each_row = [](const auto& body) __attribute__((always_inline)) {
    MG_UNROLL
    for (int r = 0; r < Rows; ++r) body(r);
  };
  float* scores[Rows];
  const float* masks[Rows];
  Vec peaks[Rows];
  // The keys that all the rows see.
  int64_t first = 0;
  int64_t end = keys;
  each_row([&](int r) {
    const ScoreRow& row = rows[r];
    scores[r] = row.scores;
    masks[r] = row.mask;
    peaks[r] = splat(row.sink);
    first = row.visible.first > first ? row.visible.first : first;
    end = lesser(end, row.visible.first + row.visible.count);
  });
  const auto masked = [=](Vec score, Vec bias) { return bias <= hidden ? bias : score * scale + bias; };
  for (int64_t i = 0; i < keys; i += kLanes) {
    Vec v[Rows];
    each_row([&](int r) { v[r] = load(scores[r] + i); });
    if (i < first || i + kLanes > end) {
      each_row([&](int r) {
        const IntVec key = lane_indices() + static_cast<int32_t>(i - rows[r].visible.first);
        const Vec logits = masked(v[r], masks[0] ? load_up_to(masks[r] + i, keys - i) : Vec{});
        v[r] = bit_cast<UintVec>(key) < static_cast<uint32_t>(rows[r].visible.count) ? logits
                                                                                     : splat(-kInfinity);
      });
    } else if (masks[0]) {
      each_row([&](int r) { v[r] = masked(v[r], load(masks[r] + i)); });
    } else {
      each_row([&](int r) { v[r] *= scale; });
    }
    // A NaN need not reach the peak: it reaches the sum by itself.
    each_row([&](int r) {
      peaks[r] = at_least(peaks[r], v[r]);
      store(scores[r] + i, v[r]);
    });
  }
  Vec sums[Rows];
  each_row([&](int r) {
    const float peak = reduce(peaks[r], [](Vec a, Vec b) { return at_least(a, b); });
    peaks[r] = splat(peak == -kInfinity ? 0 : peak);
    sums[r] = Vec{};
  });
  for (int64_t i = 0; i < keys; i += kLanes) {
    V weights;
    each_row([&](int r) { way_of(weights, r) = (load(scores[r] + i) - peaks[r]) * kLog2E; });
    weights = exp2_flushed(weights);
    each_row([&](int r) {
      sums[r] += way_of(weights, r);
      store(scores[r] + i, way_of(weights, r));
    });
  }
  each_row([&](int r) {
    rows[r].sum = reduce_sum(sums[r]);
    if (rows[r].sink != -kInfinity) rows[r].sum += exp2_flushed((rows[r].sink - peaks[r]) * kLog2E)[0];
  });
}

[[gnu::flatten]] void exponentiate(ScoreRow* rows, int64_t count, int64_t keys, const ScoreRule& rule) {
  for (int64_t row = 0; rule.softcap != 0 && row < count; ++row) {
    for (float* at = rows[row].scores; at < rows[row].scores + keys; at += kLanes)
      store(at, tanh(load(at) * (rule.scale / rule.softcap)));
  }
  const float scale = rule.softcap != 0 ? rule.softcap : rule.scale;
  for (; count >= Lockstep::kWays; count -= Lockstep::kWays, rows += Lockstep::kWays)
    exponentiate_rows<Lockstep>(rows, keys, scale, rule.hidden);
  for (; count > 0; --count, ++rows) exponentiate_rows<Vec>(rows, keys, scale, rule.hidden);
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
