// Convolution through a table of pointers to the input's pixels, so that no window is copied. It serves where
// a copy would cost as much as the arithmetic: in small groups, and for few output channels.
//
// In a transposed convolution, outputs that lie a whole number of strides apart have the same taps. Each such
// *phase* is an ordinary convolution with a smaller window.
#include "cpu/kernels/direct_conv.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "cpu/linalg/conv.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
// The pixels that share one pass over the weights.
constexpr int64_t kBlockPixels = 8 * kTileRows;
constexpr int64_t kMostPhases = 1024;
// Beyond this many outputs, copying the windows costs little beside the product.
constexpr int64_t kMostDenseOutputs = 128;

enum class LaneUse : uint8_t { Panels, Lanes, Dots };

// Along one axis, output `first + i * step` reads the inputs `i * stride + shifts[t]`.
struct AxisPhase {
  int64_t first = 0;
  int64_t step = 1;
  int64_t stride = 1;
  std::vector<int64_t> taps;
  std::vector<int64_t> shifts;
  // The i whose inputs are all outside the padding.
  int64_t inner_begin = 0;
  int64_t inner_end = INT64_MAX;

  void add(int64_t tap, int64_t shift, int64_t inputs) {
    taps.push_back(tap);
    shifts.push_back(shift);
    inner_begin = std::max(inner_begin, ceil_div(-shift, stride));
    inner_end = std::min(inner_end, ceil_div(inputs - shift, stride));
  }
  // The first i whose output is at this position or later.
  int64_t index_from(int64_t position) const { return ceil_div(position - first, step); }
};

std::vector<AxisPhase> phases_of(const ConvAxis& axis, bool transposed) {
  std::vector<AxisPhase> phases;
  for (int64_t first = 0; first < (transposed ? std::min(axis.stride, axis.output) : 1); ++first) {
    AxisPhase phase{first, transposed ? axis.stride : 1, transposed ? 1 : axis.stride};
    for (int64_t tap = 0; tap < axis.window; ++tap) {
      const int64_t reach = axis.source(0, tap);
      if (!transposed) {
        phase.add(tap, reach, axis.input);
      } else if ((first - reach) % axis.stride == 0) {
        phase.add(tap, (first - reach) / axis.stride, axis.input);
      }
    }
    phases.push_back(std::move(phase));
  }
  return phases;
}

struct ConvPhase {
  const AxisPhase* z;
  const AxisPhase* y;
  const AxisPhase* x;
  std::vector<int64_t> taps;
};

class DirectConvolution final : public Convolution {
 public:
  DirectConvolution(const ConvShape& shape, int threads, bool transposed, LaneUse use)
      : Convolution(shape, threads),
        transposed_(transposed),
        use_(use),
        inputs_(shape.in_channels / shape.groups),
        outputs_(shape.out_channels / shape.groups),
        axes_{phases_of(shape.z, transposed), phases_of(shape.y, transposed), phases_of(shape.x, transposed)},
        zeros_(shape.in_channels) {
    for (const AxisPhase& z : axes_[0]) {
      for (const AxisPhase& y : axes_[1]) {
        for (const AxisPhase& x : axes_[2]) add_phase(z, y, x);
      }
    }
  }

  std::string weight_form() const override {
    constexpr const char* kNames[] = {"direct panels ", "direct lanes ", "direct dots "};
    return (transposed_ ? "transposed " : "") +
           (kNames[static_cast<int>(use_)] + std::to_string(shape_.groups));
  }

  int64_t weight_bytes() const override {
    const int64_t per_tap = use_ == LaneUse::Panels  ? shape_.in_channels * round_up(outputs_, lanes_)
                            : use_ == LaneUse::Lanes ? round_up(shape_.in_channels, lanes_) * outputs_
                                                     : round_up(inputs_, lanes_) * shape_.out_channels;
    return per_tap * shape_.taps() * kFloatBytes;
  }

  void prepare_weights(const float* weights, std::byte* to) const override {
    std::memset(to, 0, weight_bytes());
    const int64_t taps = shape_.taps();
    for (int64_t group = 0; group < shape_.groups; ++group) {
      for (int64_t out = 0; out < outputs_; ++out) {
        for (int64_t in = 0; in < inputs_; ++in) {
          const int64_t filter =
              group * inputs_ * outputs_ + (transposed_ ? in * outputs_ + out : out * inputs_ + in);
          const auto [first, tap_stride] = place_of(group, in, out);
          for (int64_t tap = 0; tap < taps; ++tap)
            std::memcpy(to + (first + tap * tap_stride) * kFloatBytes, weights + filter * taps + tap,
                        kFloatBytes);
        }
      }
    }
  }

  // A task takes consecutive pixels of the output, in spans that have a few blocks of each phase.
  void run(const ConvOperands& operands) const override {
    const int64_t phases = std::ssize(phases_);
    const int64_t unit = kTileRows * std::ssize(axes_[2]);
    const int64_t pixels = shape_.output_pixels();
    const int64_t channels = shape_.out_channels;
    const int64_t span = kBlockPixels * phases * (transposed_ ? 4 : 1);
    const double cycles = unit * (weight_bytes() / (48.0 * phases) + channels / 2.0 + 8);
    parallel_for(threads_, ceil_div(pixels, unit), cycles, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * unit; first < std::min(end * unit, pixels); first += span) {
        const int64_t count = std::min({span, end * unit - first, pixels - first});
        for (const ConvPhase& phase : phases_) run_phase(operands, phase, first, first + count);
        gemm_kernels().activate(operands.epilogue, operands.output + first * channels, channels, count,
                                channels);
      }
    });
  }

 private:
  void add_phase(const AxisPhase& z, const AxisPhase& y, const AxisPhase& x) {
    ConvPhase& phase = phases_.emplace_back(ConvPhase{&z, &y, &x});
    for (const int64_t tap_z : z.taps) {
      for (const int64_t tap_y : y.taps) {
        for (const int64_t tap_x : x.taps)
          phase.taps.push_back((tap_z * shape_.y.window + tap_y) * shape_.x.window + tap_x);
      }
    }
  }

  // Where a filter's first tap goes, and how far apart its taps lie.
  std::pair<int64_t, int64_t> place_of(int64_t group, int64_t in, int64_t out) const {
    const int64_t taps = shape_.taps();
    if (use_ == LaneUse::Lanes) {
      const int64_t channel = group * inputs_ + in;
      return {(channel / lanes_ * taps * outputs_ + (in ^ out)) * lanes_ + channel % lanes_,
              outputs_ * lanes_};
    }
    if (use_ == LaneUse::Dots) {
      const int64_t stride = round_up(inputs_, lanes_) * outputs_;
      return {group * taps * stride + (in / lanes_ * outputs_ + out) * lanes_ + in % lanes_, stride};
    }
    const int64_t padded = round_up(outputs_, lanes_);
    const int64_t column = out / panel_width_ * panel_width_;
    const int64_t width = std::min(panel_width_, padded - column);
    return {(group * padded + column) * taps * inputs_ + in * width + out - column, inputs_ * width};
  }

  // Points the block's pixels from `slot` on at the windows of some pixels of one line.
  void list_sources(const ConvPhase& phase, const float* image, int64_t iz, int64_t iy, Range pixels,
                    int64_t slot, const float** sources) const {
    const ConvShape& s = shape_;
    const AxisPhase& axis = *phase.x;
    const int64_t channels = s.in_channels;
    const int64_t pixel_step = axis.stride * channels;
    const bool is_inner = pixels.first >= axis.inner_begin && pixels.first + pixels.count <= axis.inner_end;
    const float** to = sources + slot / kTileRows * std::ssize(phase.taps) * kTileRows + slot % kTileRows;
    for (const int64_t shift_z : phase.z->shifts) {
      const int64_t z = iz * phase.z->stride + shift_z;
      for (const int64_t shift_y : phase.y->shifts) {
        const int64_t y = iy * phase.y->stride + shift_y;
        const bool has_line = s.z.contains(z) && s.y.contains(y);
        const int64_t line = has_line ? (z * s.y.input + y) * s.x.input : 0;
        for (const int64_t shift_x : axis.shifts) {
          int64_t x = pixels.first * axis.stride + shift_x;
          if (has_line && is_inner && pixels.count == kTileRows) {
            const float* first = image + (line + x) * channels;
#pragma GCC unroll 6
            for (int64_t i = 0; i < kTileRows; ++i) to[i] = first + i * pixel_step;
          } else {
            for (int64_t i = 0; i < pixels.count; ++i, x += axis.stride)
              to[i] = has_line && s.x.contains(x) ? image + (line + x) * channels : zeros_.data();
          }
          to += kTileRows;
        }
      }
    }
  }

  // Computes the phase's pixels in [begin, end).
  void run_phase(const ConvOperands& operands, const ConvPhase& phase, int64_t begin, int64_t end) const {
    const ConvShape& s = shape_;
    const int64_t taps = std::ssize(phase.taps);
    auto* sources = reinterpret_cast<const float**>(thread_scratch(taps * kBlockPixels * sizeof(float*)));
    int64_t places[kBlockPixels];
    uint8_t sliding_windows[kBlockPixels / kTileRows];
    const bool slides = !transposed_ && s.x.stride == s.x.dilation && s.x.window <= UINT8_MAX;
    WindowBlock block{sources,
                      places,
                      0,
                      phase.taps.data(),
                      taps,
                      reinterpret_cast<const float*>(operands.weights),
                      s.taps(),
                      s.groups,
                      inputs_,
                      outputs_,
                      operands.output,
                      operands.epilogue,
                      sliding_windows};
    for (int64_t line = begin / s.x.output; line * s.x.output < end; ++line) {
      const int64_t plane = line / s.y.output;
      const int64_t z = plane % s.z.output;
      const int64_t y = line % s.y.output;
      if (z % phase.z->step != phase.z->first || y % phase.y->step != phase.y->first) continue;
      const float* image = operands.input + plane / s.z.output * (s.input_pixels() / s.batch) * s.in_channels;
      const int64_t iz = z / phase.z->step;
      const int64_t iy = y / phase.y->step;
      const int64_t start = line * s.x.output;
      const int64_t last = phase.x->index_from(std::min(end - start, s.x.output));
      for (int64_t i = phase.x->index_from(std::max<int64_t>(begin - start, 0)); i < last;) {
        const int64_t count = std::min(last - i, kTileRows - block.pixels % kTileRows);
        sliding_windows[block.pixels / kTileRows] = slides && count == kTileRows ? s.x.window : 0;
        list_sources(phase, image, iz, iy, {i, count}, block.pixels, sources);
        for (const int64_t stop = i + count; i < stop; ++i)
          places[block.pixels++] = (start + phase.x->first + i * phase.x->step) * s.out_channels;
        if (block.pixels == kBlockPixels) flush(block, sources);
      }
    }
    if (block.pixels > 0) flush(block, sources);
  }

  void flush(WindowBlock& block, const float** sources) const {
    if (const int64_t used = block.pixels % kTileRows; used != 0) {
      const float** tap = sources + (block.pixels - used) * block.tap_count;
      for (int64_t t = 0; t < block.tap_count; ++t, tap += kTileRows)
        std::fill(tap + used, tap + kTileRows, zeros_.data());
    }
    (use_ == LaneUse::Panels  ? kernels_.by_panels
     : use_ == LaneUse::Lanes ? kernels_.by_lanes
                              : kernels_.by_dots)(block);
    block.pixels = 0;
  }

  const DirectConvKernels& kernels_ = direct_conv_kernels();
  int64_t lanes_ = kernels_.lanes;
  int64_t panel_width_ = gemm_kernels().panel_width;
  bool transposed_;
  LaneUse use_;
  int64_t inputs_;  // of one group
  int64_t outputs_;
  std::array<std::vector<AxisPhase>, 3> axes_;
  std::vector<ConvPhase> phases_;
  std::vector<float> zeros_;
};

LaneUse best_use(const ConvShape& shape) {
  const int64_t lanes = direct_conv_kernels().lanes;
  const int64_t inputs = shape.in_channels / shape.groups;
  const int64_t outputs = shape.out_channels / shape.groups;
  if (inputs == outputs && inputs < lanes && std::has_single_bit(static_cast<uint64_t>(inputs)))
    return LaneUse::Lanes;
  return outputs <= kMostNarrowOutputs && inputs >= std::max(lanes / 2, 2 * outputs) ? LaneUse::Dots
                                                                                     : LaneUse::Panels;
}

// With few pixels, threads should share out the weights instead.
bool has_pixels_for(const ConvShape& shape, int threads) {
  return shape.output_pixels() >= 4 * kBlockPixels * (prefers_own_pixels(shape, threads) ? 1 : threads);
}

}  // namespace

std::unique_ptr<Convolution> plan_narrow_convolution(const ConvShape& shape, int threads) {
  const LaneUse use = best_use(shape);
  const int64_t lanes = direct_conv_kernels().lanes;
  const bool fills_lanes = use == LaneUse::Lanes  ? shape.in_channels >= lanes
                           : use == LaneUse::Dots ? shape.in_channels / shape.groups >= lanes
                                                  : shape.out_channels / shape.groups > lanes / 2;
  if (auto planar = fills_lanes ? nullptr : plan_planar(shape, threads)) return planar;
  const bool has_wide_groups = shape.out_channels / shape.groups >= 2 * gemm_kernels().panel_width;
  if (use == LaneUse::Panels && (shape.groups == 1 || (has_wide_groups && shape.is_pointwise())))
    return nullptr;
  return std::make_unique<DirectConvolution>(shape, threads, false, use);
}

std::unique_ptr<Convolution> plan_direct_convolution(const ConvShape& shape, int threads) {
  const bool suits = shape.groups == 1 && !shape.is_pointwise() && shape.in_channels >= 8 &&
                     shape.out_channels <= kMostDenseOutputs && has_pixels_for(shape, threads);
  return suits ? std::make_unique<DirectConvolution>(shape, threads, false, LaneUse::Panels) : nullptr;
}

std::unique_ptr<Convolution> plan_phased_convolution(const ConvShape& shape, int threads) {
  int64_t phases = 1;
  for (const ConvAxis& axis : {shape.z, shape.y, shape.x}) {
    phases *= std::min(axis.stride, axis.output);
    if (phases > kMostPhases) return nullptr;
  }
  const bool is_wide = shape.out_channels > direct_conv_kernels().lanes / 2 && shape.in_channels >= 8;
  const bool suits =
      shape.groups > 1 || (is_wide && shape.output_pixels() >= 2 * kBlockPixels * phases * threads);
  return suits ? std::make_unique<DirectConvolution>(shape, threads, true, best_use(shape)) : nullptr;
}

}  // namespace mg::cpu
