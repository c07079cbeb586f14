#pragma once

#include <cstdint>

#include "cpu/kernels/gemm.h"

namespace mg::cpu {

// How a product of a query and a key becomes a logit.
struct ScoreRule {
  float scale;
  float softcap;  // 0 for none
  float hidden;   // a mask this low replaces its score
};

// One query's scores of some keys. They have room for 16 floats more.
struct ScoreRow {
  float* scores;
  const float* mask;  // of the same keys; null in all the rows or in none
  Range visible;
  float sink;  // one more logit, which has no key
  float sum;   // the result
};

struct AttentionKernels {
  // How many keys are left after dropping those at the end whose mask is `hidden` or less.
  int64_t (*visible_keys)(const float* mask, float hidden, int64_t keys);
  // Replaces each visible score with exp(logit + mask - the row's largest such), and the others with zero.
  // Each row's sum has the sink's share.
  void (*exponentiate)(ScoreRow* rows, int64_t count, int64_t keys, const ScoreRule& rule);
  void (*scale_row)(const float* from, float factor, float* to, int64_t count);
  bool (*is_finite)(const float* row, int64_t count);
};

MG_DECLARE_KERNELS(AttentionKernels, attention_kernels)

}  // namespace mg::cpu
