#pragma once

#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// How a product of a query and a key becomes a logit.
struct ScoreRule {
  float scale;
  float softcap;  // 0 for none
  float hidden;   // a mask this low replaces its score
  float sink;     // one more logit, which has no key
};

struct AttentionKernels {
  // How many keys are left after dropping those at the end whose mask is `hidden` or less.
  int64_t (*visible_keys)(const float* mask, float hidden, int64_t keys);
  // Replaces the first `keys` scores with exp(logit + mask - the largest such), clears the rest up to
  // `padded_keys`, and returns the sum, with the sink's share. The mask may be null. The row has room for 16
  // floats more.
  float (*exponentiate)(float* scores, const float* mask, const ScoreRule& rule, int64_t keys,
                        int64_t padded_keys);
  void (*scale_row)(const float* from, float factor, float* to, int64_t count);
  bool (*is_finite)(const float* row, int64_t count);
};

MG_DECLARE_KERNELS(AttentionKernels, attention_kernels)

}  // namespace mg::cpu
