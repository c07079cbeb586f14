// The two products of attention for one head of halves.
#pragma once

#include "cpu/kernels/narrow/words.h"

namespace mg::cpu {

// Keys count from the first that any query sees. Strides count elements.
class NarrowHead {
 public:
  static constexpr int64_t kMostQueries = 32;

  static bool suits(const NarrowKernels& kernels, int64_t features) {
    return features % (2 * kernels.fewest_words) == 0;
  }
  // How many queries to take at a time.
  static int64_t block_queries(const NarrowKernels& kernels) {
    return kernels.most_words > kernels.fewest_words ? kMostQueries : 4 * kTileRows;
  }

  NarrowHead(const NarrowKernels& kernels, int64_t keys, int64_t features, int64_t value_features);

  // A range of keys starts at a multiple of this.
  int64_t unit() const { return unit_; }
  int64_t scratch_bytes() const {
    return key_bytes_ + value_bytes_ + weight_bytes_ + table_bytes() + zero_bytes_;
  }

  // `key(i)` and `value(i)` give dense rows.
  template <class Key, class Value>
  void pack(std::byte* scratch, const Key& key, const Value& value) {
    place(scratch);
    for (int64_t i = 0; i < keys_; ++i) table_[i] = key(i);
    pack_keys();
    for (int64_t i = 0; i < keys_; ++i) table_[i] = value(i);
    pack_values();
  }

  void score(const uint16_t* queries, int64_t stride, int64_t count, Range keys, float* scores,
             int64_t score_stride) const;
  // Rounds one query's weights of the keys, for `mix`.
  void set_weights(int64_t query, const float* weights, int64_t count) const;
  void mix(int64_t count, Range keys, float* sums, int64_t sum_stride) const;

 private:
  int64_t table_bytes() const { return round_up(padded_keys_ * static_cast<int64_t>(sizeof(void*)), 64); }
  void place(std::byte* scratch);
  void pack_keys() const;
  void pack_values() const;
  void multiply(WordBlock block, int64_t count, int64_t columns, float* to, int64_t stride) const;

  const NarrowKernels& kernels_;
  int64_t keys_;
  int64_t features_;
  int64_t value_features_;
  int64_t unit_;
  int64_t padded_keys_;
  int64_t key_strip_bytes_;
  int64_t value_strip_bytes_;
  int64_t weight_row_bytes_;
  // The parts of the scratch memory.
  int64_t key_bytes_;
  int64_t value_bytes_;
  int64_t weight_bytes_;
  int64_t zero_bytes_;
  std::byte* key_strips_ = nullptr;
  std::byte* value_strips_ = nullptr;
  std::byte* weights_ = nullptr;
  const std::byte** table_ = nullptr;
};

}  // namespace mg::cpu
