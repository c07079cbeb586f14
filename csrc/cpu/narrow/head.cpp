#include "cpu/narrow/head.h"

#include <algorithm>
#include <cstring>

namespace mg::cpu {
namespace {

constexpr int64_t kHalfBytes = 2;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kWholeRow[] = {0};

}  // namespace

NarrowHead::NarrowHead(const NarrowKernels& kernels, int64_t keys, int64_t features, int64_t value_features)
    : kernels_(kernels),
      keys_(keys),
      features_(features),
      value_features_(value_features),
      unit_(std::max(kernels.strip_columns, 2 * kernels.most_words)),
      padded_keys_(round_up(keys, unit_)),
      key_strip_bytes_(features * kHalfBytes * kernels.strip_columns),
      value_strip_bytes_(padded_keys_ * kHalfBytes * kernels.strip_columns),
      // An odd number of lines keeps the rows out of each other's cache sets.
      weight_row_bytes_((ceil_div(padded_keys_ * kHalfBytes, kLineBytes) | 1) * kLineBytes),
      key_bytes_(round_up(padded_keys_ * features * kHalfBytes, kLineBytes)),
      value_bytes_(
          round_up(ceil_div(value_features, kernels.strip_columns) * value_strip_bytes_, kLineBytes)),
      weight_bytes_(kMostQueries * weight_row_bytes_),
      zero_bytes_(round_up(std::max(features, value_features) * kHalfBytes, kLineBytes)) {}

void NarrowHead::place(std::byte* scratch) {
  key_strips_ = scratch;
  value_strips_ = key_strips_ + key_bytes_;
  weights_ = value_strips_ + value_bytes_;
  std::byte* zeros = weights_ + weight_bytes_;
  std::memset(zeros, 0, zero_bytes_);
  table_ = reinterpret_cast<const std::byte**>(zeros + zero_bytes_);
  std::fill(table_ + keys_, table_ + padded_keys_, zeros);
}

void NarrowHead::pack_keys() const {
  for (int64_t key = 0; key < keys_; key += kernels_.strip_columns)
    kernels_.strip_of_columns(table_ + key, features_ / 2, key_strips_ + key * features_ * kHalfBytes);
}

void NarrowHead::pack_values() const {
  kernels_.strips_of_rows(table_, padded_keys_ / 2, value_features_, value_strips_, value_strip_bytes_);
}

void NarrowHead::multiply(WordBlock block, int64_t count, int64_t columns, float* to, int64_t stride) const {
  WordRow rows[kMostQueries];
  for (int64_t i = 0; i < count; ++i) rows[i] = {i * block.row_stride, i * stride};
  block.segments = kWholeRow;
  block.segment_count = 1;
  block.target = {rows, count, columns, {}, {.result = reinterpret_cast<std::byte*>(to)}};
  kernels_.multiply(block);
}

void NarrowHead::score(const uint16_t* queries, int64_t stride, int64_t count, Range keys, float* scores,
                       int64_t score_stride) const {
  multiply({.a = reinterpret_cast<const std::byte*>(queries),
            .row_stride = stride * kHalfBytes,
            .segment_words = features_ / 2,
            .b = key_strips_ + keys.first * features_ * kHalfBytes,
            .strip_bytes = key_strip_bytes_},
           count, round_up(keys.count, kernels_.strip_columns), scores, score_stride);
}

void NarrowHead::set_weights(int64_t query, const float* weights, int64_t count) const {
  std::byte* row = weights_ + query * weight_row_bytes_;
  kernels_.narrow_row(weights, 1, row, count);
  if (count % unit_ != 0) std::memset(row + count * kHalfBytes, 0, (unit_ - count % unit_) * kHalfBytes);
}

void NarrowHead::mix(int64_t count, Range keys, float* sums, int64_t sum_stride) const {
  multiply({.a = weights_,
            .row_stride = weight_row_bytes_,
            .segment_words = round_up(keys.count, unit_) / 2,
            .b = value_strips_ + keys.first * kHalfBytes * kernels_.strip_columns,
            .strip_bytes = value_strip_bytes_},
           count, value_features_, sums, sum_stride);
}

}  // namespace mg::cpu
