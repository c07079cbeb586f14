// Convolution in float32, on dense channels-last images.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cpu/kernels/gemm.h"

namespace mg::cpu {

struct ConvAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;  // before

  // Where a tap of an output position reads; outside [0, input) in the padding.
  int64_t source(int64_t position, int64_t tap) const { return position * stride + tap * dilation - pad; }
  bool contains(int64_t source) const { return source >= 0 && source < input; }
  bool is_identity() const { return window == 1 && stride == 1 && pad == 0 && input == output; }
};

struct ConvShape {
  int64_t batch = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  // Images with fewer axes leave the first ones at their defaults.
  ConvAxis z;
  ConvAxis y;
  ConvAxis x;

  int64_t taps() const { return z.window * y.window * x.window; }
  int64_t input_pixels() const { return batch * z.input * y.input * x.input; }
  int64_t output_pixels() const { return batch * z.output * y.output * x.output; }
  bool is_pointwise() const { return z.is_identity() && y.is_identity() && x.is_identity(); }
};

// An input of any element type, from the first channel of one group.
struct Image {
  const std::byte* data;
  int64_t itemsize;
  uint8_t padding;  // every byte of an element outside it
};

// Writes a dense row of [taps, the group's channels] for each of these output pixels.
void gather_windows(const ConvShape& shape, const Image& image, Range rows, void* windows);

// From [rows][columns] to [columns][rows]; the source may be misaligned.
void transpose_weights(const float* from, int64_t rows, int64_t columns, float* to);

// A matrix with a row for each pixel and columns for each tap far outgrows the image, so it is made a band of
// rows at a time. This gives the height of equal bands that take a few megabytes, or `fewest` rows if more.
int64_t band_rows(int64_t rows, int64_t row_bytes, int64_t fewest);

// Whether threads fetch less if each reads all the weights than if they pass gathered windows to each other.
bool prefers_own_pixels(const ConvShape& shape, int threads);

struct ConvOperands {
  const float* input;
  const std::byte* weights;  // prepared
  float* output;
  Epilogue epilogue;  // a pixel is a row
  std::byte* workspace;
  // Gives the weights as `prepare_weights` took them. Winograd's method asks for them when it meets an input
  // that it would spoil.
  std::function<std::shared_ptr<const float>()> source_weights;
};

// One way to compute one shape of convolution.
class Convolution {
 public:
  Convolution(const ConvShape& shape, int threads) : shape_(shape), threads_(threads) {}
  virtual ~Convolution() = default;

  // Convolutions of the same weights can share their prepared form when this name is equal.
  virtual std::string weight_form() const = 0;
  virtual int64_t weight_bytes() const = 0;
  // From PyTorch's layout, which may be misaligned.
  virtual void prepare_weights(const float* weights, std::byte* to) const = 0;
  virtual int64_t workspace_bytes() const { return 0; }
  virtual void run(const ConvOperands& operands) const = 0;

 protected:
  ConvShape shape_;
  int threads_;
};

// The fastest way. Some pay only if the weights are prepared once for many runs.
std::unique_ptr<Convolution> plan_convolution(const ConvShape& shape, int threads, bool reuses_weights);
std::unique_ptr<Convolution> plan_transposed_convolution(const ConvShape& shape, int threads);

// What those two choose among. They give null for a shape that does not suit them.
// In groups, or with few output channels.
std::unique_ptr<Convolution> plan_narrow_convolution(const ConvShape& shape, int threads);
std::unique_ptr<Convolution> plan_planar(const ConvShape& shape, int threads);
// In one group, without gathering the windows.
std::unique_ptr<Convolution> plan_direct_convolution(const ConvShape& shape, int threads);
// Transposed.
std::unique_ptr<Convolution> plan_phased_convolution(const ConvShape& shape, int threads);
std::unique_ptr<Convolution> plan_line_winograd(const ConvShape& shape, int threads);
std::unique_ptr<Convolution> plan_winograd(const ConvShape& shape, int threads);

}  // namespace mg::cpu
