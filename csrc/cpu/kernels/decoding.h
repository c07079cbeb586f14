// Attention of one query for each head, straight from the cache's own dtype.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/isa.h"

namespace mg::cpu {

// The kernels fetch the rows that are this far ahead in the list.
inline constexpr int64_t kDecodingTile = 32;

// Some keys, or values, of one key head, and the query heads that share them.
struct SharedRows {
  // Row i starts at rows[i] + offset. The list has kDecodingTile + 1 more, which are only fetched.
  const std::byte* const* rows;
  int64_t offset;
  int64_t count;
  int64_t features;  // a multiple of 16
  int64_t heads;
  // Head h's scores, or weights, start at scores + h * score_stride. They have room for 16 floats more.
  float* scores;
  int64_t score_stride;
};

struct CacheRowKernels {
  // Writes the product of each head's query with each row.
  void (*score)(const SharedRows& keys, const float* queries, int64_t query_stride);
  // Adds the weighted rows to each head's sums.
  void (*mix)(const SharedRows& values, float* sums, int64_t sum_stride);
};

// Of the weights exp(logit - peak).
struct PartialSoftmax {
  float peak;
  float sum;
};

struct DecodingKernels {
  CacheRowKernels float32;
  CacheRowKernels float16;
  CacheRowKernels bfloat16;
  // Replaces scores with their weights. A softcap of 0 is none.
  PartialSoftmax (*weigh)(float* scores, int64_t count, float scale, float softcap);
  void (*add_scaled)(const float* from, float factor, float* to, int64_t count);
};

MG_DECLARE_KERNELS(DecodingKernels, decoding_kernels)

}  // namespace mg::cpu
