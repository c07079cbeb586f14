// Transposed convolution: multiplies a band of input pixels by every tap's weights, and adds each product to
// the output pixel that it lands on. An output's terms are added in the input's order, whatever the threads.
#include <algorithm>
#include <vector>

#include "cpu/kernels/conv.h"
#include "cpu/linalg/conv.h"
#include "cpu/linalg/gemm.h"
#include "cpu/linalg/packing.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
// Enough to pay for reading all the weights.
constexpr int64_t kFewestBandRows = 10 * kTileRows;

// What consecutive pixels of one line of the input add to one line of the output.
struct Stripe {
  const float* terms;  // of the first pixel, and the first tap along the line
  Range pixels;        // along the input's line
  int64_t line_start;  // as a pixel of the output
};

// Where a tap of an input position lands: the roles of input and output are those of a convolution, swapped.
int64_t landing(const ConvAxis& axis, int64_t position, int64_t tap) { return axis.source(position, tap); }

class TransposedConvolution final : public Convolution {
 public:
  TransposedConvolution(const ConvShape& shape, int threads)
      : Convolution(shape, threads),
        depth_(shape.in_channels / shape.groups),
        columns_(shape.out_channels / shape.groups),
        weights_(packed_layout(strided_matrix(nullptr, depth_, columns_ * taps_per_product(), 0, 1))),
        band_rows_(band_rows(shape.input_pixels(), product_stride() * kFloatBytes, kFewestBandRows)) {}

  std::string weight_form() const override { return "conv transpose " + std::to_string(shape_.groups); }
  int64_t weight_bytes() const override { return products() * packed_bytes(weights_); }
  int64_t workspace_bytes() const override { return band_rows_ * product_stride() * kFloatBytes; }

  void prepare_weights(const float* weights, std::byte* to) const override {
    const int64_t row = columns_ * shape_.taps();
    const int64_t per_group = products() / shape_.groups;
    const auto reordered = std::make_unique<float[]>(depth_ * row);
    for (int64_t group = 0; group < shape_.groups; ++group) {
      for (int64_t k = 0; k < depth_; ++k) {
        transpose_weights(weights + (group * depth_ + k) * row, columns_, shape_.taps(), &reordered[k * row]);
      }
      for (int64_t i = 0; i < per_group; ++i, to += packed_bytes(weights_)) {
        pack(strided_matrix(&reordered[i * columns_], depth_, weights_.columns, row, 1), to, threads_);
      }
    }
  }

  void run(const ConvOperands& operands) const override {
    const int64_t channels = shape_.out_channels;
    const auto for_output_pixels = [&](const auto& body) {
      parallel_for(threads_, shape_.output_pixels(), static_cast<double>(channels) / 2, body);
    };
    // The sums build up in the output, so a residual that lies there is their start.
    Epilogue epilogue = operands.epilogue;
    if (epilogue.residual == operands.output) {
      epilogue.residual = nullptr;
    } else {
      for_output_pixels([&](int64_t begin, int64_t end) {
        std::fill(operands.output + begin * channels, operands.output + end * channels, 0.0F);
      });
    }
    auto* terms = reinterpret_cast<float*>(operands.workspace);
    for (int64_t first = 0; first < shape_.input_pixels(); first += band_rows_) {
      const Range band{first, std::min(band_rows_, shape_.input_pixels() - first)};
      multiply_band(operands, band, terms);
      add_stripes(stripes_of(band, terms), operands.output);
    }
    for_output_pixels([&](int64_t begin, int64_t end) {
      float* sums = operands.output + begin * channels;
      gemm_kernels().apply_epilogue(epilogue.at(begin, 0), sums, channels, sums, channels, end - begin,
                                    channels);
    });
  }

 private:
  void multiply_band(const ConvOperands& operands, Range band, float* terms) const {
    const int64_t per_group = products() / shape_.groups;
    const float* input = operands.input + band.first * shape_.in_channels;
    const Gemm first{input, shape_.in_channels, band.count, weights_, terms, product_stride()};
    const GemmPlan plan(first, threads_, products());
    parallel_tasks(plan.threads(), products() * plan.tasks(), [&](int64_t task) {
      const int64_t index = task / plan.tasks();
      Gemm gemm = first;
      gemm.a += index / per_group * depth_;
      gemm.b.data = operands.weights + index * packed_bytes(weights_);
      gemm.c += index % per_group * shape_.out_channels + index / per_group * columns_;
      plan.run(gemm, task % plan.tasks());
    });
  }

  std::vector<Stripe> stripes_of(Range band, const float* terms) const {
    const ConvShape& s = shape_;
    std::vector<Stripe> stripes;
    for (int64_t done = 0; done < band.count;) {
      const int64_t line = (band.first + done) / s.x.input;
      const int64_t x = (band.first + done) % s.x.input;
      const int64_t plane = line / s.y.input;
      const Range pixels{x, std::min(s.x.input - x, band.count - done)};
      for (int64_t tap = 0; tap < s.z.window * s.y.window; ++tap) {
        const int64_t z = landing(s.z, plane % s.z.input, tap / s.y.window);
        const int64_t y = landing(s.y, line % s.y.input, tap % s.y.window);
        if (z < 0 || z >= s.z.output || y < 0 || y >= s.y.output) continue;
        stripes.push_back({terms + done * product_stride() + tap * s.x.window * s.out_channels, pixels,
                           ((plane / s.z.input * s.z.output + z) * s.y.output + y) * s.x.output});
      }
      done += pixels.count;
    }
    return stripes;
  }

  // Each thread takes a part of the output that the stripes reach.
  void add_stripes(const std::vector<Stripe>& stripes, float* output) const {
    const ConvAxis& axis = shape_.x;
    int64_t lowest = shape_.output_pixels();
    int64_t highest = 0;
    int64_t taps = 0;
    for (const auto& [terms, pixels, line_start] : stripes) {
      const int64_t last = landing(axis, pixels.first + pixels.count - 1, axis.window - 1);
      lowest = std::min(lowest, line_start + std::max<int64_t>(landing(axis, pixels.first, 0), 0));
      highest = std::max(highest, line_start + std::min(last + 1, axis.output));
      taps += pixels.count * axis.window;
    }
    if (highest <= lowest) return;
    const int parts = threads_for(threads_, static_cast<double>(taps * (shape_.out_channels + 8)) / 4);
    parallel_tasks(parts, parts, [&](int64_t part) {
      const int64_t begin = lowest + (highest - lowest) * part / parts;
      const int64_t end = lowest + (highest - lowest) * (part + 1) / parts;
      for (const Stripe& stripe : stripes) {
        add_stripe(stripe, std::max<int64_t>(begin - stripe.line_start, 0),
                   std::min(end - stripe.line_start, axis.output), output);
      }
    });
  }

  // Adds what lands in [begin, end) of the stripe's line.
  void add_stripe(const Stripe& stripe, int64_t begin, int64_t end, float* output) const {
    if (begin >= end) return;
    const ConvAxis& axis = shape_.x;
    const int64_t channels = shape_.out_channels;
    // Without dilation, a pixel's taps land side by side.
    const int64_t run = axis.dilation == 1 ? axis.window : 1;
    const auto add_to = conv_kernels().add_to;
    for (int64_t i = 0; i < stripe.pixels.count; ++i) {
      for (int64_t tap = 0; tap < axis.window; tap += run) {
        const int64_t x = landing(axis, stripe.pixels.first + i, tap);
        const int64_t first = std::max(x, begin);
        const int64_t count = std::min(x + run, end) - first;
        if (count <= 0) continue;
        add_to(output + (stripe.line_start + first) * channels,
               stripe.terms + i * product_stride() + (tap + first - x) * channels, count * channels);
      }
    }
  }

  // A pixel's products are [taps][channels], so one group's columns are contiguous only within a tap.
  int64_t taps_per_product() const { return shape_.groups == 1 ? shape_.taps() : 1; }
  int64_t products() const { return shape_.groups * shape_.taps() / taps_per_product(); }
  int64_t product_stride() const { return shape_.taps() * shape_.out_channels; }

  // Of one group.
  int64_t depth_;
  int64_t columns_;
  Matrix weights_;
  int64_t band_rows_;
};

}  // namespace

std::unique_ptr<Convolution> plan_transposed_convolution(const ConvShape& shape, int threads) {
  if (auto phased = plan_phased_convolution(shape, threads)) return phased;
  return std::make_unique<TransposedConvolution>(shape, threads);
}

}  // namespace mg::cpu
