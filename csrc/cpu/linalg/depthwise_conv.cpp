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

// Shares out the output in short runs of pixels within a line. `find_taps(line, x, run, taps)` fills in the
// input and the taps for the pixel at x, and may lower `run.pixels` to the number that have those taps.
template <class FindTaps>
void sum_taps(const ConvShape& s, const ConvOperands& operands, const float* weights, int threads,
              const FindTaps& find_taps) {
  const int64_t channels = s.out_channels;
  const int64_t longest = std::max(kTileRows, kRunFloats / channels / kTileRows * kTileRows);
  const int64_t sum_floats = round_up(longest * channels, 16);
  parallel_for(
      threads, s.output_pixels(), static_cast<double>(channels * (s.taps() + 4)) / 8,
      [&](int64_t pixel, int64_t end) {
        auto* sums =
            reinterpret_cast<float*>(thread_scratch(sum_floats * kFloatBytes + s.taps() * sizeof(Tap)));
        auto* taps = reinterpret_cast<Tap*>(sums + sum_floats);
        while (pixel < end) {
          const int64_t x = pixel % s.x.output;
          DepthwiseRun run{
              nullptr, 0, weights, taps, 0, sums, std::min({longest, end - pixel, s.x.output - x}), channels};
          find_taps(pixel / s.x.output, x, run, taps);
          conv_kernels().depthwise(run);
          gemm_kernels().apply_epilogue(operands.epilogue.at(pixel, 0), sums, channels,
                                        operands.output + pixel * channels, channels, run.pixels, channels);
          pixel += run.pixels;
        }
      });
}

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

  void run(const ConvOperands& operands) const override {
    const ConvAxis& axis = shape_.x;
    const int64_t channels = shape_.groups;
    sum_taps(shape_, operands, reinterpret_cast<const float*>(operands.weights), threads_,
             [&](int64_t line, int64_t x, DepthwiseRun& run, Tap* taps) {
               // Only pixels whose windows lie wholly inside the line have the same taps.
               const int64_t room = axis.input - 1 - axis.source(x, axis.window - 1);
               run.pixels =
                   axis.source(x, 0) < 0 || room < 0 ? 1 : std::min(run.pixels, room / axis.stride + 1);
               run.input = operands.input;
               run.input_step = axis.stride * channels;
               for_each_tap(shape_, line, x, [&](int64_t tap, int64_t pixel) {
                 taps[run.tap_count++] = {pixel * channels, tap * channels};
               });
             });
  }
};

}  // namespace

std::unique_ptr<Convolution> plan_depthwise(const ConvShape& shape, int threads) {
  if (shape.groups == 1 || shape.groups != shape.in_channels || shape.groups != shape.out_channels)
    return nullptr;
  return std::make_unique<DepthwiseConvolution>(shape, threads);
}

}  // namespace mg::cpu
