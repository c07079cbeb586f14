// Convolution as a matrix product: a row for each output pixel, holding its window.
#include "cpu/linalg/conv.h"

#include <algorithm>
#include <cstring>

#include "cpu/copy_kernels.h"
#include "cpu/linalg/blas.h"
#include "cpu/linalg/gemm.h"
#include "cpu/linalg/packing.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
// A task gathers about this much, which then stays in its core's cache, but enough rows to pay for reading
// all the weights.
constexpr int64_t kGatherFloats = 24 << 10;
constexpr int64_t kFewestGatherRows = 8 * kTileRows;
constexpr int64_t kMostGatherRows = 40 * kTileRows;
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kBandBytes = 4 << 20;
constexpr int64_t kCachedWeightBytes = 640 << 10;

// Copies the part of a window that lies in one line of the input; `line` is null in the padding.
void gather_line(const ConvShape& s, const Image& image, int64_t bytes, const std::byte* line, int64_t x,
                 std::byte* to) {
  const ConvAxis& axis = s.x;
  for (int64_t tap = 0; tap < axis.window; ++tap, to += bytes) {
    const int64_t source = axis.source(x, tap);
    if (line && axis.contains(source)) {
      std::memcpy(to, line + source * bytes * s.groups, bytes);
    } else {
      std::memset(to, image.padding, bytes);
    }
  }
}

class GemmConvolution final : public Convolution {
 public:
  GemmConvolution(const ConvShape& shape, int threads)
      : Convolution(shape, threads),
        channels_(shape.in_channels / shape.groups),
        rows_(shape.output_pixels()),
        depth_(channels_ * shape.taps()),
        columns_(shape.out_channels / shape.groups),
        is_pointwise_(shape.is_pointwise()),
        uses_blas_(shape.groups == 1 && suits_blas(std::min(rows_, kFewestGatherRows), depth_, columns_)) {
    weights_ = strided_matrix(nullptr, depth_, columns_, 1, depth_);
    if (!uses_blas_) weights_ = packed_layout(weights_);
    group_bytes_ = uses_blas_ ? depth_ * columns_ * kFloatBytes : packed_bytes(weights_);
    const int64_t fewest = uses_blas_ ? kMostGatherRows : kFewestGatherRows;
    int64_t tasks = ceil_div(rows_, std::clamp(kGatherFloats / depth_, fewest, kMostGatherRows));
    if (!is_pointwise_ && shape.groups == 1 && threads > 1 && tasks < threads * kTasksPerThread) {
      if (!uses_blas_ && prefers_own_pixels(shape, threads)) {
        tasks = round_up(tasks, threads);
      } else {
        shared_rows_ = band_rows(rows_, depth_ * kFloatBytes, threads * fewest);
      }
    }
    task_rows_ = round_up(ceil_div(rows_, tasks), kTileRows);
  }

  std::string weight_form() const override {
    return (uses_blas_ ? "conv rows " : "conv panels ") + std::to_string(shape_.groups);
  }
  int64_t weight_bytes() const override { return shape_.groups * group_bytes_; }
  int64_t workspace_bytes() const override { return shared_rows_ * depth_ * kFloatBytes; }

  void prepare_weights(const float* weights, std::byte* to) const override {
    // Unpacked weights are panels one column wide.
    const int64_t width = uses_blas_ ? 1 : gemm_kernels().panel_width;
    const int64_t panels = ceil_div(columns_, width);
    const int64_t row_bytes = width * kFloatBytes;
    const int64_t taps = shape_.taps();
    parallel_for(threads_, shape_.groups * panels, static_cast<double>(depth_ * width),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t index = begin; index < end; ++index) {
                     const float* group = weights + index / panels * columns_ * depth_;
                     const int64_t first = index % panels * width;
                     const auto* panel = reinterpret_cast<const std::byte*>(group + first * depth_);
                     if (!uses_blas_) {
                       std::byte* scratch = thread_scratch(depth_ * row_bytes);
                       gemm_kernels().make_panels(strided_matrix(group, depth_, columns_, 1, depth_),
                                                  {0, depth_}, {first, std::min(width, columns_ - first)},
                                                  reinterpret_cast<float*>(scratch));
                       panel = scratch;
                     }
                     // The source has taps innermost, and a gathered window has channels innermost.
                     for (int64_t c = 0; c < channels_; ++c) {
                       for (int64_t tap = 0; tap < taps; ++tap, panel += row_bytes) {
                         std::memcpy(to + (index * depth_ + tap * channels_ + c) * row_bytes, panel,
                                     row_bytes);
                       }
                     }
                   }
                 });
  }

  void run(const ConvOperands& operands) const override {
    if (is_pointwise_ && shape_.groups == 1) {
      return multiply(product(operands, 0, {0, rows_}, operands.input, depth_), threads_);
    }
    if (shared_rows_ > 0) return run_together(operands);
    const double cycles = static_cast<double>(rows_ * shape_.out_channels) * static_cast<double>(depth_) / 16;
    parallel_tasks(
        threads_for(threads_, cycles), ceil_div(rows_, task_rows_) * shape_.groups, [&](int64_t task) {
          const int64_t group = task % shape_.groups;
          const int64_t first = task / shape_.groups * task_rows_;
          const Range rows{first, std::min(task_rows_, rows_ - first)};
          const float* input = operands.input + group * channels_;
          if (is_pointwise_) {
            return multiply(
                product(operands, group, rows, input + first * shape_.in_channels, shape_.in_channels), 1);
          }
          auto* windows = reinterpret_cast<float*>(thread_scratch(task_rows_ * depth_ * kFloatBytes));
          gather(input, rows, windows);
          multiply(product(operands, group, rows, windows, depth_), 1);
        });
  }

 private:
  // Too few pixels to share out, so threads take columns of one gathered matrix.
  void run_together(const ConvOperands& operands) const {
    auto* windows = reinterpret_cast<float*>(operands.workspace);
    for (int64_t first = 0; first < rows_; first += shared_rows_) {
      const Range rows{first, std::min(shared_rows_, rows_ - first)};
      parallel_for(threads_, rows.count, static_cast<double>(depth_) / 2, [&](int64_t begin, int64_t end) {
        gather(operands.input, {first + begin, end - begin}, windows + begin * depth_);
      });
      multiply(product(operands, 0, rows, windows, depth_), threads_);
    }
  }

  void multiply(const Gemm& gemm, int threads) const {
    if (uses_blas_) return multiply_with_blas(gemm);
    cpu::multiply(gemm, threads);
  }

  Gemm product(const ConvOperands& operands, int64_t group, Range rows, const float* a,
               int64_t stride) const {
    Matrix b = weights_;
    b.data = operands.weights + group * group_bytes_;
    return {a,
            stride,
            rows.count,
            b,
            operands.output + rows.first * shape_.out_channels + group * columns_,
            shape_.out_channels,
            operands.epilogue.at(rows.first, group * columns_)};
  }

  void gather(const float* input, Range rows, float* to) const {
    gather_windows(shape_, {reinterpret_cast<const std::byte*>(input), kFloatBytes, 0}, rows, to);
  }

  // Of one group.
  int64_t channels_;
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  bool is_pointwise_;
  bool uses_blas_;
  Matrix weights_;
  int64_t group_bytes_;
  int64_t task_rows_;
  int64_t shared_rows_ = 0;  // 0 when each task gathers its own windows
};

}  // namespace

void transpose_weights(const float* from, int64_t rows, int64_t columns, float* to) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(to + column * rows + row, from + row * columns + column, sizeof(float));
    }
  }
}

bool prefers_own_pixels(const ConvShape& shape, int threads) {
  const int64_t weight_bytes = shape.in_channels * shape.taps() * shape.out_channels * kFloatBytes;
  return weight_bytes <= kCachedWeightBytes &&
         4 * shape.output_pixels() >= std::max(shape.out_channels, 16 * kTileRows) * threads;
}

int64_t band_rows(int64_t rows, int64_t row_bytes, int64_t fewest) {
  const int64_t bands = ceil_div(rows, std::max(kBandBytes / row_bytes, fewest));
  return std::min(rows, round_up(ceil_div(rows, bands), kTileRows));
}

void gather_windows(const ConvShape& s, const Image& image, Range rows, void* windows) {
  auto* to = static_cast<std::byte*>(windows);
  const int64_t tap_bytes = s.in_channels / s.groups * image.itemsize;
  const int64_t row_bytes = s.taps() * tap_bytes;
  const CopyFunction copy = copy_kernels().find(image.itemsize);
  // The pixels whose windows are one piece of a line of the input.
  const bool is_dense = s.groups == 1 && s.x.dilation == 1;
  const int64_t inner_begin = ceil_div(s.x.pad, s.x.stride);
  const int64_t inner_end = is_dense ? ceil_div(s.x.input + s.x.pad - s.x.window + 1, s.x.stride) : 0;
  for (int64_t done = 0; done < rows.count;) {
    const int64_t line = (rows.first + done) / s.x.output;
    const int64_t x = (rows.first + done) % s.x.output;
    const int64_t pixels = std::min(s.x.output - x, rows.count - done);
    const int64_t plane = line / s.y.output;
    for (int64_t tap = 0; tap < s.z.window * s.y.window; ++tap) {
      const int64_t z = s.z.source(plane % s.z.output, tap / s.y.window);
      const int64_t y = s.y.source(line % s.y.output, tap % s.y.window);
      const int64_t source_line = (plane / s.z.output * s.z.input + z) * s.y.input + y;
      const bool is_inside = s.z.contains(z) && s.y.contains(y);
      const std::byte* from =
          is_inside ? image.data + source_line * s.x.input * s.groups * tap_bytes : nullptr;
      for (int64_t i = 0; i < pixels;) {
        std::byte* part = to + (done + i) * row_bytes + tap * s.x.window * tap_bytes;
        if (!from || x + i < inner_begin || x + i >= inner_end) {
          gather_line(s, image, tap_bytes, from, x + i++, part);
          continue;
        }
        const int64_t count = std::min(pixels - i, inner_end - x - i);
        copy(part, from + s.x.source(x + i, 0) * tap_bytes,
             {count, s.x.window * s.in_channels, s.x.stride * tap_bytes, image.itemsize, row_bytes,
              image.itemsize});
        i += count;
      }
    }
    done += pixels;
  }
}

std::unique_ptr<Convolution> plan_convolution(const ConvShape& shape, int threads, bool reuses_weights) {
  // Audio often comes as an image that is one pixel wide, and the methods are quickest along x.
  if (shape.x.is_identity() && shape.x.input == 1 && shape.y.input * shape.z.input > 1) {
    return plan_convolution(
        {shape.batch, shape.in_channels, shape.out_channels, shape.groups, {}, shape.z, shape.y}, threads,
        reuses_weights);
  }
  if (auto narrow = plan_narrow_convolution(shape, threads)) return narrow;
  if (reuses_weights &&
      !suits_blas(shape.output_pixels(), shape.in_channels * shape.taps(), shape.out_channels)) {
    if (auto winograd = plan_winograd(shape, threads)) return winograd;
    if (auto winograd = plan_line_winograd(shape, threads)) return winograd;
    if (auto direct = plan_direct_convolution(shape, threads)) return direct;
  }
  return std::make_unique<GemmConvolution>(shape, threads);
}

}  // namespace mg::cpu
