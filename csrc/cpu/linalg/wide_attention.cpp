// Attention in float64, which has no packed products: each query in turn, over its own keys.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/linalg/attention.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

void attend_row(const AttentionIn<double>& op, int64_t batch, int64_t head, int64_t query) {
  const Range keys = op.allowed_keys(batch, query);
  const int64_t key_head = head / (op.heads / op.key_heads);
  const auto row_of = [&](const Pages& pages, int64_t key) {
    return reinterpret_cast<const double*>(op.row_of(pages, batch, key_head, keys.first + key));
  };
  const double* x = op.query.at(batch, head, query);
  const double* mask = op.mask.data ? op.mask.at(batch, head, query) + keys.first : nullptr;
  const auto is_hidden = [&](int64_t key) { return mask && mask[key] <= op.hidden; };

  auto* logits = reinterpret_cast<double*>(thread_scratch(keys.count * sizeof(double)));
  double peak = op.sinks[head];
  for (int64_t key = 0; key < keys.count; ++key) {
    double score =
        is_hidden(key) ? 0 : op.scale * std::inner_product(x, x + op.features, row_of(op.key, key), 0.0);
    if (op.softcap != 0) score = op.softcap * std::tanh(score / op.softcap);
    logits[key] = mask ? score + mask[key] : score;
    peak = std::max(peak, logits[key]);
  }
  if (peak == -INFINITY) peak = 0;

  double* result = op.result.at(batch, head, query);
  std::fill_n(result, op.value_features, 0.0);
  double total = std::exp(op.sinks[head] - peak);
  for (int64_t key = 0; key < keys.count; ++key) {
    const double weight = std::exp(logits[key] - peak);
    if (weight == 0 && is_hidden(key)) continue;
    total += weight;
    const double* value = row_of(op.value, key);
    for (int64_t i = 0; i < op.value_features; ++i) result[i] += weight * value[i];
  }
  if (keys.count == 0 || total == 0) return;
  for (int64_t i = 0; i < op.value_features; ++i) result[i] /= total;
}

}  // namespace

void attend(const AttentionIn<double>& op, int threads) {
  const int64_t keys = op.allowed_keys(0, op.queries - 1).count + 1;
  parallel_for(threads, op.batch * op.heads * op.queries, static_cast<double>(keys * op.features * 4),
               [&](int64_t begin, int64_t end) {
                 for (int64_t row = begin; row < end; ++row)
                   attend_row(op, row / op.queries / op.heads, row / op.queries % op.heads, row % op.queries);
               });
}

}  // namespace mg::cpu
