// What the methods of narrow convolution share.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cpu/kernels/narrow/words.h"
#include "cpu/linalg/conv.h"

namespace mg::cpu {

// A stride for each spatial axis.
struct SpatialStrides {
  int64_t z = 0;
  int64_t y = 0;
  int64_t x = 0;

  int64_t at(int64_t deep, int64_t down, int64_t across) const { return deep * z + down * y + across * x; }
};

// The layout of an input. Strides count bytes. Only those of a few channels may leave them apart.
struct NarrowImage {
  DType dtype;
  int64_t batch_stride;
  SpatialStrides pixels;
  int64_t channel_stride;
};

// Where a part's pixels lie in the result. Strides count elements.
struct ResultGrid {
  int64_t start;
  int64_t batch_stride;
  SpatialStrides pixels;
};

// A view of weights, which may be misaligned. Strides count elements.
struct Filters {
  const std::byte* data;
  DType dtype;
  int64_t group_stride;
  int64_t out_stride;
  int64_t in_stride;
  SpatialStrides taps;
  const std::byte* zero_points = nullptr;  // of bytes: one in their dtype for each output channel
};

inline int32_t code_at(const std::byte* code, DType dtype) {
  return dtype == DType::Int8 ? static_cast<int8_t>(*code) : static_cast<uint8_t>(*code);
}

// Which of the positions `start + i * step`, for i below `count`, are not padding.
Range entries_inside(const ConvAxis& axis, int64_t start, int64_t step, int64_t count);

// Packed weights. Those of floats have only data.
struct WordWeights {
  struct StripSpills {
    std::vector<SpillPlace> places;
    std::vector<int8_t> weights;
  };

  const std::byte* data = nullptr;
  // By output channel: the sum of its weights less their zero point, and the zero point that is left to take
  // off the packed ones.
  std::vector<int32_t> column_sums;
  std::vector<int32_t> zero_points;
  // A strip that sums a row. Empty if all of those zero points are 0.
  std::vector<std::byte> ones;
  std::vector<Spills> spills;
  std::vector<std::unique_ptr<StripSpills>> spill_memory;
};

struct NarrowOperands {
  const std::byte* input = nullptr;
  int32_t zero_point = 0;  // of the input, which is also its padding
  // These have an entry for each output channel, and may be null.
  const std::byte* bias = nullptr;
  DType bias_dtype = DType::Float32;  // int32 is added to the sums before they are scaled
  const float* scales = nullptr;
  int64_t scale_stride = 1;  // 0 for one scale in all
  Finish finish;
};

// A convolution that is not transposed, cut into tasks.
class NarrowPart {
 public:
  struct Problem {
    const NarrowKernels& kernels;
    ConvShape shape;
    NarrowImage image;
    ResultGrid grid;
    bool is_centred;
    int threads;
  };

  explicit NarrowPart(const Problem& problem) : problem_(problem) {}
  virtual ~NarrowPart() = default;

  virtual std::string weight_form() const = 0;
  virtual int64_t weight_bytes() const = 0;
  virtual WordWeights pack(const Filters& filters, std::byte* memory, int threads) const = 0;
  virtual int64_t tasks() const = 0;
  // Uses the thread's scratch.
  virtual void run(const WordWeights& weights, const NarrowOperands& operands, int64_t task) const = 0;

 protected:
  bool has_bytes() const { return itemsize(problem_.image.dtype) == 1; }
  static int64_t term_bytes(int64_t columns);
  // Writes the terms of some output channels in `term_bytes` of memory.
  ColumnTerms make_terms(const WordWeights& weights, const NarrowOperands& operands, int32_t zero_point,
                         Range channels, std::byte* memory) const;

  Problem problem_;
};

std::shared_ptr<const NarrowPart> plan_word_product(const NarrowPart::Problem& problem);
// Null unless each group has one channel in and one out.
std::shared_ptr<const NarrowPart> plan_narrow_depthwise(const NarrowPart::Problem& problem);

}  // namespace mg::cpu
