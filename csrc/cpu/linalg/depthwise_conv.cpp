// Depthwise convolution: a sum over taps for each channel.
#include <algorithm>

#include "cpu/kernels/conv.h"
#include "cpu/linalg/conv.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
// Sums wait in scratch for their epilogue, this many at most.
constexpr int64_t kRunFloats = 4096;

// Calls visit(tap, input pixel) for each tap of an output pixel that is not in the padding.
template <class Visit>
void for_each_tap(const ConvShape& s, int64_t line, int64_t position, const Visit& visit) {
  const int64_t plane = line / s.y.output;
  const int64_t image = plane / s.z.output;
  for (int64_t tap_z = 0; tap_z < s.z.window; ++tap_z) {
    const int64_t z = s.z.source(plane - image * s.z.output, tap_z);
    for (int64_t tap_y = 0; s.z.contains(z) && tap_y < s.y.window; ++tap_y) {
      const int64_t y = s.y.source(line - plane * s.y.output, tap_y);
      for (int64_t tap_x = 0; s.y.contains(y) && tap_x < s.x.window; ++tap_x) {
        const int64_t x = s.x.source(position, tap_x);
        if (!s.x.contains(x)) continue;
        visit((tap_z * s.y.window + tap_y) * s.x.window + tap_x,
              ((image * s.z.input + z) * s.y.input + y) * s.x.input + x);
      }
    }
  }
}

class DepthwiseConvolution final : public Convolution {
 public:
  using Convolution::Convolution;

  std::string weight_form() const override { return "depthwise"; }
  int64_t weight_bytes() const override { return shape_.taps() * shape_.groups * kFloatBytes; }
  void prepare_weights(const float* weights, std::byte* to) const override {
    transpose_weights(weights, shape_.groups, shape_.taps(), reinterpret_cast<float*>(to));
  }

  // Shares out the output in short runs of pixels within a line.
  void run(const ConvOperands& operands) const override {
    const ConvShape& s = shape_;
    const int64_t channels = s.groups;
    const int64_t longest = std::max(kTileRows, kRunFloats / channels / kTileRows * kTileRows);
    const int64_t sum_floats = round_up(longest * channels, 16);
    const double cycles = static_cast<double>(channels * (s.taps() + 4)) / 8;
    parallel_for(threads_, s.output_pixels(), cycles, [&](int64_t pixel, int64_t end) {
      auto* sums =
          reinterpret_cast<float*>(thread_scratch(sum_floats * kFloatBytes + s.taps() * sizeof(Tap)));
      auto* taps = reinterpret_cast<Tap*>(sums + sum_floats);
      while (pixel < end) {
        const int64_t x = pixel % s.x.output;
        const int64_t pixels = std::min({longest, end - pixel, s.x.output - x, pixels_with_same_taps(x)});
        int64_t tap_count = 0;
        for_each_tap(s, pixel / s.x.output, x, [&](int64_t tap, int64_t source) {
          taps[tap_count++] = {source * channels, tap * channels};
        });
        conv_kernels().depthwise({operands.input, s.x.stride * channels,
                                  reinterpret_cast<const float*>(operands.weights), taps, tap_count, sums,
                                  pixels, channels});
        gemm_kernels().apply_epilogue(operands.epilogue.at(pixel, 0), sums, channels,
                                      operands.output + pixel * channels, channels, pixels, channels);
        pixel += pixels;
      }
    });
  }

 private:
  // From x on. Only pixels whose windows lie wholly inside the line have the same taps.
  int64_t pixels_with_same_taps(int64_t x) const {
    const ConvAxis& axis = shape_.x;
    const int64_t room = axis.input - 1 - axis.source(x, axis.window - 1);
    return axis.source(x, 0) < 0 || room < 0 ? 1 : room / axis.stride + 1;
  }
};

}  // namespace

std::unique_ptr<Convolution> plan_depthwise(const ConvShape& shape, int threads) {
  if (shape.groups == 1 || shape.groups != shape.in_channels || shape.groups != shape.out_channels)
    return nullptr;
  return std::make_unique<DepthwiseConvolution>(shape, threads);
}

}  // namespace mg::cpu
