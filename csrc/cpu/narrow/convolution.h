// Convolution of halves with float32 sums, and of 8-bit integers with exact sums, on the thread pool. A
// matrix product is a convolution with one tap, whose pixels are its rows.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cpu/narrow/part.h"

namespace mg::cpu {

// The kernels that multiply this dtype, or null.
const NarrowKernels* narrow_kernels(DType dtype);

// Whether the dtype is a half, and its kernels beat widening it to float32.
bool multiplies_halves(DType dtype);

// Of int8 or uint8. The scale is positive.
Quantizer quantizer_for(DType dtype, float scale, int32_t zero_point);

inline ConvShape product_shape(int64_t rows, int64_t depth, int64_t columns) {
  return {1, depth, columns, 1, {}, {}, {rows, rows}};
}

// Dense and channels-last.
NarrowImage dense_image(const ConvShape& shape, DType dtype);
// Dense and in PyTorch's layout.
Filters dense_filters(const ConvShape& shape, bool is_transposed, const void* data, DType dtype);

using NarrowWeights = std::vector<WordWeights>;

// The result is dense and channels-last.
class NarrowConvolution {
 public:
  struct Options {
    bool is_transposed = false;
    // Whether the weights are floats, or all their zero points lie in the middle of their dtype.
    bool is_centred = true;
    int threads = 1;
  };

  static bool can_transpose(const ConvShape& shape);

  NarrowConvolution(const NarrowKernels& kernels, const ConvShape& shape, const NarrowImage& image,
                    const Options& options);

  // Convolutions of the same weights can share their packed form when this name is equal.
  std::string weight_form() const;
  int64_t weight_bytes() const;
  // `memory` has `weight_bytes`, and must outlive the result.
  NarrowWeights pack(const Filters& filters, std::byte* memory) const;
  void run(const NarrowWeights& weights, NarrowOperands operands) const;

 private:
  // Which of the filters' taps along one axis a part has.
  struct TapRun {
    int64_t first = 0;
    int64_t step = 1;
  };
  struct Member {
    std::shared_ptr<const NarrowPart> part;
    TapRun z, y, x;
  };

  std::vector<Member> members_;
  int threads_;
};

}  // namespace mg::cpu
