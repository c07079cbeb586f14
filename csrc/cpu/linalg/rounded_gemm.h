// Products of quantised weights with float32 rows that are first rounded to 8 bits, a slice at a time.
#pragma once

#include <span>

#include "cpu/kernels/rounded_gemm.h"
#include "cpu/linalg/quantized_weights.h"

namespace mg::cpu {

// Whether `SlicedWeights` can hold it. Only the layout is read, so the pointers may be null.
bool can_slice(const QuantizedWeights& source);
// The packed form, without its data.
SlicedWeights sliced_layout(const QuantizedWeights& source);
int64_t packed_bytes(const SlicedWeights& layout);
SlicedWeights pack_slices(const QuantizedWeights& source, SlicedWeights layout, std::byte* to, int threads);

// c = epilogue(a times b), where a and c are row-major. Strides count floats.
struct RoundedGemm {
  const float* a;
  int64_t a_stride;
  int64_t rows;
  SlicedWeights b;
  float* c;
  int64_t c_stride;
  Epilogue epilogue;
  std::span<const std::byte> next_weights;  // of the product that follows, if any

  int64_t scratch_bytes() const { return rows * ceil_div(b.depth, kSlice) * int64_t{sizeof(RoundedSlice)}; }
};

void multiply(const RoundedGemm& gemm, std::byte* scratch, int threads);

}  // namespace mg::cpu
