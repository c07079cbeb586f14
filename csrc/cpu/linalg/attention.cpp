#include "cpu/linalg/attention.h"

#include <algorithm>
#include <cmath>

#include "cpu/kernels/attention.h"
#include "cpu/linalg/gemm.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockQueries = 4 * kTileRows;
// A task packs its own keys and values, so it should have enough queries to pay for that.
constexpr int64_t kFewestTaskQueries = 2 * kBlockQueries;
constexpr int64_t kMostTaskQueries = 20 * kBlockQueries;
constexpr int64_t kTasksPerThread = 4;
// With this few queries, as in decoding, keys and values are read where they lie.
constexpr int64_t kMostUnpackedQueries = 2;
constexpr int64_t kLineFloats = 16;

// Some queries of one head.
class HeadTask {
 public:
  HeadTask(const Attention& attention, int64_t batch, int64_t head, Range queries)
      : op_(attention), batch_(batch), head_(head), queries_(queries) {
    for (int64_t i = 0; i < queries.count; ++i) {
      const bool repeats = i > 0 && !op_.causal && op_.mask.row_stride == 0;
      visible_[i] = repeats ? visible_[0] : count_visible(queries.first + i);
    }
    const int64_t keys = *std::max_element(visible_, visible_ + queries.count);
    const int64_t key_head = head / (op_.heads / op_.key_heads);
    keys_ = strided_matrix(op_.key.at(batch, key_head), op_.features, keys, op_.key.feature_stride,
                           op_.key.row_stride);
    values_ = strided_matrix(op_.value.at(batch, key_head), keys, op_.value_features, op_.value.row_stride,
                             op_.value.feature_stride);
    score_stride_ = round_up(keys, gemm_.panel_width) + kLineFloats;
  }

  void run_unpacked() const {
    auto* scores = reinterpret_cast<float*>(thread_scratch(score_stride_ * sizeof(float)));
    for (int64_t i = 0; i < queries_.count; ++i) {
      gemm_.multiply_row(query(i), keys_, {0, keys_.columns}, scores);
      const float factor = exponentiate(i, scores, keys_.columns);
      gemm_.multiply_row(scores, values_, {0, values_.columns}, result(i));
      if (may_have_leaked(result(i))) sum_visible_values(i, scores, result(i));
      kernels_.scale_row(result(i), factor, result(i), values_.columns);
    }
  }

  void run_packed() const {
    const int64_t width = gemm_.panel_width;
    const int64_t value_width = round_up(values_.columns, width);
    const int64_t key_floats = round_up(keys_.columns, width) * keys_.depth;
    const int64_t value_floats = value_width * values_.depth;
    const int64_t floats = key_floats + value_floats + kBlockQueries * (score_stride_ + value_width);
    auto* key_panels = reinterpret_cast<float*>(thread_scratch(floats * sizeof(float)));
    float* value_panels = key_panels + key_floats;
    float* sums = value_panels + value_floats;
    float* scores = sums + kBlockQueries * value_width;
    gemm_.make_panels(keys_, {0, keys_.depth}, {0, keys_.columns}, key_panels);
    gemm_.make_panels(values_, {0, values_.depth}, {0, values_.columns}, value_panels);

    for (int64_t first = 0; first < queries_.count; first += kBlockQueries) {
      const int64_t rows = std::min(kBlockQueries, queries_.count - first);
      const int64_t keys = *std::max_element(visible_ + first, visible_ + first + rows);
      gemm_.multiply_block({query(first), op_.query.row_stride, key_panels, keys_.depth * width, scores,
                            score_stride_, rows, keys_.depth, round_up(keys, width / 2)});
      float factors[kBlockQueries];
      for (int64_t i = 0; i < rows; ++i)
        factors[i] = exponentiate(first + i, scores + i * score_stride_, keys);
      gemm_.multiply_block({scores, score_stride_, value_panels, values_.depth * width, sums, value_width,
                            rows, keys, round_up(values_.columns, width / 2)});
      const bool leaked = may_have_leaked(sums);
      for (int64_t i = 0; i < rows; ++i) {
        if (leaked) sum_visible_values(first + i, scores + i * score_stride_, sums + i * value_width);
        kernels_.scale_row(sums + i * value_width, factors[i], result(first + i), values_.columns);
      }
    }
  }

 private:
  const float* query(int64_t i) const { return op_.query.at(batch_, head_, queries_.first + i); }
  float* result(int64_t i) const { return op_.result.at(batch_, head_, queries_.first + i); }
  const float* mask(int64_t row) const { return op_.mask.data ? op_.mask.at(batch_, head_, row) : nullptr; }

  int64_t count_visible(int64_t row) const {
    const int64_t keys = op_.causal ? std::min(op_.keys, row + 1) : op_.keys;
    return op_.mask.data ? kernels_.visible_keys(mask(row), op_.hidden, keys) : keys;
  }

  // Returns what normalises the row.
  float exponentiate(int64_t i, float* scores, int64_t padded_keys) const {
    const float sum = kernels_.exponentiate(scores, mask(queries_.first + i), op_.hidden, op_.scale,
                                            visible_[i], padded_keys);
    if (op_.zero_nan_rows && !std::isgreater(sum, 0.0F)) {
      std::fill_n(scores, padded_keys, 0.0F);
      return 0;
    }
    return sum == 0 && op_.zero_masked_rows ? 0 : 1 / sum;
  }

  // A weight of zero does not hide a value that is not finite, so such a value shows in every row of a
  // product with it.
  bool may_have_leaked(const float* sums) const {
    return (op_.mask.data || op_.causal) && !kernels_.is_finite(sums, values_.columns);
  }

  void sum_visible_values(int64_t i, const float* weights, float* sums) const {
    const float* bias = mask(queries_.first + i);
    const int64_t features = values_.columns;
    std::fill_n(sums, features, 0.0F);
    for (int64_t key = 0; key < visible_[i]; ++key) {
      const float weight = weights[key];
      if (bias && bias[key] <= op_.hidden && weight == 0) continue;
      const float* value = reinterpret_cast<const float*>(values_.data) + key * values_.depth_stride;
      for (int64_t j = 0; j < features; ++j) sums[j] += weight * value[j * values_.column_stride];
    }
  }

  const GemmKernels& gemm_ = gemm_kernels();
  const AttentionKernels& kernels_ = attention_kernels();
  const Attention& op_;
  int64_t batch_;
  int64_t head_;
  Range queries_;
  Matrix keys_;  // transposed
  Matrix values_;
  int64_t score_stride_;
  int64_t visible_[kMostTaskQueries];
};

}  // namespace

void attend(const Attention& attention, int threads) {
  const int64_t heads = attention.batch * attention.heads;
  const double cycles = static_cast<double>(heads * (attention.queries + 4)) *
                        static_cast<double>(attention.keys) *
                        static_cast<double>(attention.features + attention.value_features + 32) / 16;
  threads = threads_for(threads, cycles);
  const int64_t wanted_parts = threads == 1 ? 1 : ceil_div(threads * kTasksPerThread, heads);
  const int64_t task_queries = std::clamp(round_up(ceil_div(attention.queries, wanted_parts), kBlockQueries),
                                          kFewestTaskQueries, kMostTaskQueries);
  const int64_t parts = ceil_div(attention.queries, task_queries);
  parallel_tasks(threads, heads * parts, [&](int64_t index) {
    const int64_t head = index / parts;
    const int64_t first = index % parts * task_queries;
    const HeadTask task(attention, head / attention.heads, head % attention.heads,
                        {first, std::min(task_queries, attention.queries - first)});
    if (attention.queries <= kMostUnpackedQueries) return task.run_unpacked();
    task.run_packed();
  });
}

}  // namespace mg::cpu
