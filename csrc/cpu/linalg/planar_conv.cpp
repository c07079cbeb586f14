// Convolution with too few channels in a group to fill a vector, as in image and audio filters. A block of
// the input is copied into padded planes, so that a vector holds neighbouring pixels of one channel.
#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/copy_kernels.h"
#include "cpu/kernels/direct_conv.h"
#include "cpu/linalg/conv.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kBlockFloats = 48 << 10;
constexpr int64_t kMostBlockFloats = 512 << 10;
constexpr int64_t kMostBlockLines = 32;
constexpr int64_t kMostBlockWidth = 1536;

// The planes are [z taps][lines][channels][stride][pitch]: a line's pixels are dealt out by their remainder,
// so that a tap reads consecutive elements whatever the stride.
struct PlanarBlock {
  int64_t lines;  // of the output
  int64_t width;

  int64_t input_lines(const ConvShape& s) const {
    return s.y.source(lines - 1, s.y.window - 1) + s.y.pad + 1;
  }
  int64_t pitch(const ConvShape& s) const { return width + (s.x.window - 1) * s.x.dilation / s.x.stride; }
  // A window's extent is not bounded by any tensor's size.
  double floats(const ConvShape& s) const {
    return static_cast<double>(input_lines(s)) * static_cast<double>(pitch(s)) *
           static_cast<double>(s.x.stride) * static_cast<double>(s.in_channels * s.z.window);
  }
};

class PlanarConvolution final : public Convolution {
 public:
  PlanarConvolution(const ConvShape& s, int threads, PlanarBlock block)
      : Convolution(s, threads),
        block_(block),
        pitch_(block.pitch(s)),
        channel_stride_(s.x.stride * pitch_),
        line_stride_(s.in_channels * channel_stride_),
        slice_stride_(block.input_lines(s) * line_stride_) {
    for (int64_t c = 0; c < s.in_channels / s.groups; ++c) {
      for (int64_t tap = 0; tap < s.z.window * s.y.window; ++tap) {
        const int64_t line =
            tap / s.y.window * slice_stride_ + tap % s.y.window * s.y.dilation * line_stride_;
        for (int64_t x = 0; x < s.x.window * s.x.dilation; x += s.x.dilation) {
          offsets_.push_back(line + c * channel_stride_ + x % s.x.stride * pitch_ + x / s.x.stride);
        }
      }
    }
  }

  std::string weight_form() const override { return "planar"; }
  int64_t weight_bytes() const override { return shape_.out_channels * std::ssize(offsets_) * kFloatBytes; }
  void prepare_weights(const float* weights, std::byte* to) const override {
    std::memcpy(to, weights, weight_bytes());
  }

  void run(const ConvOperands& operands) const override {
    const ConvShape& s = shape_;
    const int64_t across = ceil_div(s.x.output, block_.width);
    const int64_t down = ceil_div(s.y.output, block_.lines);
    const int64_t input_floats = round_up(s.z.window * slice_stride_, 16);
    const int64_t line_floats = s.out_channels * block_.width;
    const auto cycles = static_cast<double>(block_.lines * line_floats * (std::ssize(offsets_) + 24)) / 12;
    parallel_for(threads_, s.batch * s.z.output * down * across, cycles, [&](int64_t begin, int64_t end) {
      auto* planes = reinterpret_cast<float*>(thread_scratch((input_floats + 2 * line_floats) * kFloatBytes));
      for (int64_t task = begin; task < end; ++task) {
        const int64_t slice = task / across / down;
        const int64_t top = task / across % down * block_.lines;
        const int64_t left = task % across * block_.width;
        for (int64_t tap = 0; tap < s.z.window; ++tap) {
          const int64_t z = s.z.source(slice % s.z.output, tap);
          const int64_t start =
              (slice / s.z.output * s.z.input + (s.z.contains(z) ? z : 0)) * s.y.input * s.x.input;
          copy_planes(s.z.contains(z) ? operands.input + start * s.in_channels : nullptr, top, left,
                      planes + tap * slice_stride_);
        }
        for (int64_t y = top; y < std::min(top + block_.lines, s.y.output); ++y) {
          compute_line(
              operands, planes + (y - top) * s.y.stride * line_stride_,
              {(slice * s.y.output + y) * s.x.output + left, std::min(block_.width, s.x.output - left)},
              planes + input_floats);
        }
      }
    });
  }

 private:
  // The image is null in the padding.
  void copy_planes(const float* image, int64_t top, int64_t left, float* planes) const {
    const ConvShape& s = shape_;
    const int64_t channels = s.in_channels;
    for (int64_t line = 0; line < block_.input_lines(s); ++line) {
      const int64_t y = s.y.source(top, 0) + line;
      for (int64_t phase = 0; phase < s.x.stride; ++phase) {
        float* to = planes + line * line_stride_ + phase * pitch_;
        const int64_t x = s.x.source(left, 0) + phase;
        const int64_t first = std::clamp<int64_t>(ceil_div(-x, s.x.stride), 0, pitch_);
        const int64_t end =
            image && s.y.contains(y) ? std::clamp(ceil_div(s.x.input - x, s.x.stride), first, pitch_) : first;
        for (int64_t c = 0; c < channels && end - first < pitch_; ++c) {
          std::fill_n(to + c * channel_stride_, first, 0.0F);
          std::fill_n(to + c * channel_stride_ + end, pitch_ - end, 0.0F);
        }
        if (first == end) continue;
        copy_(to + first, image + (y * s.x.input + x + first * s.x.stride) * channels,
              {channels, end - first, kFloatBytes, s.x.stride * channels * kFloatBytes,
               channel_stride_ * kFloatBytes, kFloatBytes});
      }
    }
  }

  void compute_line(const ConvOperands& operands, const float* planes, Range pixels, float* sums) const {
    const ConvShape& s = shape_;
    const int64_t terms = std::ssize(offsets_);
    const int64_t outputs = s.out_channels / s.groups;
    const float* bias = operands.epilogue.bias;
    for (int64_t group = 0; group < s.groups; ++group) {
      for (int64_t done = 0; done < outputs; done += kMostNarrowOutputs) {
        const int64_t channel = group * outputs + done;
        kernels_.planar({planes + group * (s.in_channels / s.groups) * channel_stride_, offsets_.data(),
                         terms, reinterpret_cast<const float*>(operands.weights) + channel * terms,
                         bias ? bias + channel : nullptr, sums + channel * block_.width, block_.width,
                         std::min(kMostNarrowOutputs, outputs - done), pixels.count});
      }
    }
    float* interleaved = s.out_channels == 1 ? sums : sums + s.out_channels * block_.width;
    if (interleaved != sums) {
      copy_(interleaved, sums,
            {pixels.count, s.out_channels, kFloatBytes, block_.width * kFloatBytes,
             s.out_channels * kFloatBytes, kFloatBytes});
    }
    // Without the bias, the line is one long row.
    Epilogue epilogue = operands.epilogue.at(pixels.first, 0);
    epilogue.bias = nullptr;
    gemm_kernels().apply_epilogue(epilogue, interleaved, 0, operands.output + pixels.first * s.out_channels,
                                  0, 1, pixels.count * s.out_channels);
  }

  const DirectConvKernels& kernels_ = direct_conv_kernels();
  CopyFunction copy_ = copy_kernels().find(kFloatBytes);
  PlanarBlock block_;
  int64_t pitch_;
  int64_t channel_stride_;
  int64_t line_stride_;
  int64_t slice_stride_;
  std::vector<int64_t> offsets_;
};

}  // namespace

std::unique_ptr<Convolution> plan_planar(const ConvShape& shape, int threads) {
  const int64_t unit = direct_conv_kernels().planar_width;
  if (shape.x.output < unit / 8) return nullptr;
  const int64_t parts = ceil_div(shape.x.output, kMostBlockWidth);
  PlanarBlock block{std::min(shape.y.output, kMostBlockLines),
                    round_up(ceil_div(shape.x.output, parts), unit)};
  while (block.floats(shape) > kBlockFloats && block.width > unit)
    block.width = round_up(block.width / 2, unit);
  while (block.floats(shape) > kBlockFloats && block.lines > shape.y.window) block.lines /= 2;
  if (block.floats(shape) > kMostBlockFloats) return nullptr;
  return std::make_unique<PlanarConvolution>(shape, threads, block);
}

}  // namespace mg::cpu
