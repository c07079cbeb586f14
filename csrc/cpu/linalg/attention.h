// Scaled dot-product attention in float32. Only a few rows of scores exist at a time.
#pragma once

#include <cstdint>

namespace mg::cpu {

// A view of [batch, heads, length, features]. Strides count floats, and may be zero.
template <class T>
struct Heads {
  T* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t feature_stride = 1;  // otherwise only in keys and values whose row stride is 1

  T* at(int64_t batch, int64_t head, int64_t row = 0) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

struct Attention {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t features = 0;
  int64_t value_features = 0;
  float scale = 1;
  bool causal = false;
  bool zero_masked_rows = false;
  Heads<const float> query;
  Heads<const float> key;
  Heads<const float> value;
  Heads<const float> mask;  // optional; its features are the keys
  Heads<float> result;
  bool zero_nan_rows = false;  // a row whose softmax is NaN gets weights of zero
  float hidden = -1e30F;       // a mask this low hides its key and value, whatever they hold
};

void attend(const Attention& attention, int threads);

}  // namespace mg::cpu
