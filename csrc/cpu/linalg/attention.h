// Scaled dot-product attention in float32 or float64. Only a few rows of scores exist at a time, and only the
// keys that some query sees are read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/narrow/words.h"

namespace mg::cpu {

// A view of [batch, heads, length, features]. Strides count elements of T, and may be zero.
template <class T>
struct Heads {
  T* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t feature_stride = 1;  // otherwise only in keys and values whose rows are neighbours

  T* at(int64_t batch, int64_t head, int64_t row = 0) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

// Keys or values in their own dtype, with pages in place of the batch. Strides count bytes.
struct Pages : Heads<const std::byte> {
  int64_t itemsize = sizeof(float);
  // Converts a dense run to float32, as an `ElementFunction` does. Null if they are float32 already.
  void (*widen)(void* to, const void* from, const void*, const void*, int64_t count) = nullptr;
  DType dtype = DType::Float32;
};

// A view of a matrix of integers, with a row for each sequence.
struct PerSequence {
  const int64_t* data = nullptr;
  int64_t batch_stride = 0;
  int64_t stride = 0;

  int64_t at(int64_t batch, int64_t index) const { return data[batch * batch_stride + index * stride]; }
};

template <class T>
struct AttentionIn {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;  // of one sequence, over all its pages
  int64_t features = 0;
  int64_t value_features = 0;
  T scale = 1;
  bool causal = false;
  bool zero_masked_rows = false;
  Heads<const T> query;
  Pages key;
  Pages value;
  Heads<const T> mask;  // optional; its features are the keys
  Heads<T> result;
  bool zero_nan_rows = false;  // a row whose softmax is NaN gets weights of zero
  T hidden = T(-1e30);         // a mask this low hides its key and value, whatever they hold

  // The rest is optional, and as in `cached_attention`. Without a table, sequence b is page b.
  PerSequence page_table;
  int64_t page_size = 0;
  PerSequence starts;  // together with `ends`
  PerSequence ends;
  const T* sinks = nullptr;
  T softcap = 0;

  // With these kernels, the products are of halves. The two views replace `query` and `result`, and the keys
  // and values are dense rows of the same dtype. The queries' rows are a positive stride apart.
  const NarrowKernels* narrow = nullptr;
  Heads<const uint16_t> half_query;
  Heads<uint16_t> half_result;

  // The keys that a query may see, whatever the mask says.
  Range allowed_keys(int64_t sequence, int64_t position) const {
    if (!ends.data) return {0, causal ? std::min(keys, position + 1) : keys};
    const int64_t first = std::clamp<int64_t>(starts.at(sequence, position), 0, keys);
    return {first, std::clamp(ends.at(sequence, position), first, keys) - first};
  }

  const std::byte* row_of(const Pages& pages, int64_t sequence, int64_t key_head, int64_t position) const {
    if (!page_table.data) return pages.at(sequence, key_head, position);
    return pages.at(page_table.at(sequence, position / page_size), key_head, position % page_size);
  }
};
using Attention = AttentionIn<float>;

void attend(const Attention& op, int threads);
// The case of `attend` with one query for each sequence, over dense rows of a cache.
bool is_decoding(const Attention& op);
void attend_decoding(const Attention& op, int threads);
// Only for `cached_attention`, with keys and values that are dense rows of float64.
void attend(const AttentionIn<double>& op, int threads);

}  // namespace mg::cpu
