#include "cpu/kernels/decoding.h"

#include "cpu/kernels/simd_math.h"

namespace mg::cpu::MG_ISA {
namespace {

// Two vectors of sums for each of these heads stay in registers.
constexpr int kMostHeads = 4;
constexpr int64_t kLineBytes = 64;

struct Singles {
  static constexpr int64_t kBytes = 4;
  static MG_INLINE Vec at(const std::byte* row, int64_t i) { return load(row + i * kBytes); }
};

struct Halves {
  static constexpr int64_t kBytes = 2;
  static MG_INLINE Vec at(const std::byte* row, int64_t i) { return load_float16(row + i * kBytes); }
};

struct Brains {
  static constexpr int64_t kBytes = 2;
  static MG_INLINE Vec at(const std::byte* row, int64_t i) { return load_bfloat16(row + i * kBytes); }
};

// A head's rows are short and far apart, which the processor's own prefetcher does not follow.
MG_INLINE void fetch_ahead(const SharedRows& part, int64_t row, int64_t first_byte, int64_t end_byte) {
  const std::byte* ahead = part.rows[row + kDecodingTile] + part.offset;
  for (int64_t at = first_byte; at < end_byte; at += kLineBytes) __builtin_prefetch(ahead + at, 0, 2);
}

template <class Row, int Heads>
void score_heads(const SharedRows keys, const float* queries, int64_t query_stride, float* scores) {
  for (int64_t key = 0; key < keys.count; key += 2) {
    const std::byte* first = keys.rows[key] + keys.offset;
    const std::byte* second = key + 1 < keys.count ? keys.rows[key + 1] + keys.offset : first;
    fetch_ahead(keys, key, 0, keys.features * Row::kBytes);
    fetch_ahead(keys, key + 1, 0, keys.features * Row::kBytes);
    Vec sums[Heads][2] = {};
    for (int64_t i = 0; i < keys.features; i += kLanes) {
      const Vec a = Row::at(first, i);
      const Vec b = Row::at(second, i);
      MG_UNROLL
      for (int head = 0; head < Heads; ++head) {
        const Vec query = load(queries + head * query_stride + i);
        sums[head][0] += query * a;
        sums[head][1] += query * b;
      }
    }
    MG_UNROLL
    for (int head = 0; head < Heads; ++head) {
      // Even lanes take the first key's sums, and odd lanes the second's.
      Vec both = interleave<0>(sums[head][0], sums[head][1], kEachLane) +
                 interleave<kLanes / 2>(sums[head][0], sums[head][1], kEachLane);
      if constexpr (kLanes > 8) both += swap_lanes<8 % kLanes>(both, kEachLane);
      if constexpr (kLanes > 4) both += swap_lanes<4 % kLanes>(both, kEachLane);
      both += swap_lanes<2>(both, kEachLane);
      std::memcpy(scores + head * keys.score_stride + key, &both, 2 * sizeof(float));
    }
  }
}

template <class Row, int Heads, int Vectors>
MG_INLINE void mix_columns(const SharedRows& values, const float* weights, int64_t column, float* to,
                           int64_t sum_stride) {
  const int64_t byte = column * Row::kBytes;
  const int64_t fetched_end = byte % kLineBytes == 0 ? byte + Vectors * kLanes * Row::kBytes : byte;
  Vec sums[Heads][Vectors] = {};
  for (int64_t key = 0; key < values.count; ++key) {
    fetch_ahead(values, key, byte, fetched_end);
    Vec row[Vectors];
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) row[v] = Row::at(values.rows[key] + values.offset, column + v * kLanes);
    MG_UNROLL
    for (int head = 0; head < Heads; ++head) {
      const Vec weight = splat(weights[head * values.score_stride + key]);
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[head][v] += weight * row[v];
    }
  }
  MG_UNROLL
  for (int i = 0; i < Heads * Vectors; ++i) {
    float* at = to + i / Vectors * sum_stride + column + i % Vectors * kLanes;
    store(at, load(at) + sums[i / Vectors][i % Vectors]);
  }
}

template <class Row, int Heads>
void mix_heads(const SharedRows values, const float* weights, float* sums, int64_t sum_stride) {
  int64_t column = 0;
  for (; column + 2 * kLanes <= values.features; column += 2 * kLanes)
    mix_columns<Row, Heads, 2>(values, weights, column, sums, sum_stride);
  if constexpr (kLanes == 16) {
    if (column < values.features) mix_columns<Row, Heads, 1>(values, weights, column, sums, sum_stride);
  }
}

template <class Row>
void score(const SharedRows& keys, const float* queries, int64_t query_stride) {
  static constexpr decltype(&score_heads<Row, 1>) kByHeads[kMostHeads] = {
      score_heads<Row, 1>, score_heads<Row, 2>, score_heads<Row, 3>, score_heads<Row, 4>};
  for (int64_t head = 0; head < keys.heads; head += kMostHeads) {
    const int64_t heads = keys.heads - head < kMostHeads ? keys.heads - head : kMostHeads;
    kByHeads[heads - 1](keys, queries + head * query_stride, query_stride,
                        keys.scores + head * keys.score_stride);
  }
}

template <class Row>
void mix(const SharedRows& values, float* sums, int64_t sum_stride) {
  static constexpr decltype(&mix_heads<Row, 1>) kByHeads[kMostHeads] = {mix_heads<Row, 1>, mix_heads<Row, 2>,
                                                                        mix_heads<Row, 3>, mix_heads<Row, 4>};
  for (int64_t head = 0; head < values.heads; head += kMostHeads) {
    const int64_t heads = values.heads - head < kMostHeads ? values.heads - head : kMostHeads;
    kByHeads[heads - 1](values, values.scores + head * values.score_stride, sums + head * sum_stride,
                        sum_stride);
  }
}

PartialSoftmax weigh(float* scores, int64_t count, float scale, float softcap) {
  // A NaN need not reach the peak: it reaches the sum by itself.
  Vec peaks = splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec logits = load_up_to(scores + i, count - i);
    logits = softcap == 0 ? logits * scale : tanh(logits * (scale / softcap)) * softcap;
    if (count - i < kLanes)
      logits = lane_indices() < static_cast<int32_t>(count - i) ? logits : splat(-kInfinity);
    peaks = at_least(peaks, logits);
    store(scores + i, logits);
  }
  const float peak = reduce_max(peaks);
  const float shift = peak == -kInfinity ? 0 : peak;
  Vec sums{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec weights = exp2_flushed((load(scores + i) - shift) * kLog2E);
    sums += weights;
    store(scores + i, weights);
  }
  return {peak, reduce_sum(sums)};
}

void add_scaled(const float* from, float factor, float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) store(to + i, load(to + i) + load(from + i) * factor);
}

}  // namespace

const DecodingKernels decoding_kernels = {{score<Singles>, mix<Singles>},
                                          {score<Halves>, mix<Halves>},
                                          {score<Brains>, mix<Brains>},
                                          weigh,
                                          add_scaled};

}  // namespace mg::cpu::MG_ISA
