// 3 by 3 convolution with up to four times fewer multiplications.
#include "cpu/linalg/winograd.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "cpu/kernels/conv.h"
#include "cpu/linalg/gemm.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
// Keeps the points of one tile out of each other's cache sets.
constexpr int64_t kSkewFloats = 16;
constexpr int64_t kMostPoints = 36;
constexpr int64_t kMostSharedTiles = 40 * kTileRows;
// A point that passes between threads is written and read, and nothing hides the wait.
constexpr int64_t kPassingCost = 3;
// Weights up to this size stay in cache, so reading them again for every few tiles costs little.
constexpr int64_t kCachedWeightBytes = 1 << 20;
// Weights are transformed this many channels at a time, since a thread's scratch never shrinks.
constexpr int64_t kPreparedChannels = 32;
constexpr int64_t kPlainPixelsPerTask = 16 * kTileRows;

class WinogradConvolution final : public Convolution {
 public:
  WinogradConvolution(const ConvShape& shape, int threads, int64_t side)
      : Convolution(shape, threads),
        kernels_(side == 4 ? conv_kernels().winograd4 : conv_kernels().winograd2),
        side_(side),
        points_((side + 2) * (side + 2)),
        tiles_down_(ceil_div(shape.y.output, side)),
        tiles_across_(ceil_div(shape.x.output, side)),
        tiles_(shape.batch * tiles_down_ * tiles_across_),
        width_(gemm_kernels().panel_width),
        panel_floats_(points_ * shape.in_channels * width_),
        zeros_(shape.in_channels) {
    block_columns_ = std::max<int64_t>(width_, 64);
    // A task has a block of tiles to itself, and reads all the weights. Equal blocks leave no thread idle.
    const int64_t most = (weight_bytes() <= kCachedWeightBytes ? 2 : 4) * kTileRows;
    block_tiles_ = ceil_div(tiles_, round_up(ceil_div(tiles_, most), threads));
    // Where that would fetch more than passing the points from thread to thread, they share the weights out.
    const int64_t passed_bytes = points_ * tiles_ * (shape.in_channels + shape.out_channels) * kFloatBytes;
    const int64_t rounds =
        weight_bytes() <= kCachedWeightBytes ? 1 : ceil_div(tiles_, block_tiles_ * threads);
    shares_points_ =
        (rounds * threads - 1) * weight_bytes() > kPassingCost * passed_bytes && tiles_ <= kMostSharedTiles;
  }

  std::string weight_form() const override { return "winograd " + std::to_string(side_); }
  int64_t weight_bytes() const override {
    return ceil_div(shape_.out_channels, width_) * panel_floats_ * kFloatBytes;
  }
  int64_t workspace_bytes() const override { return shared_bytes() + tiles_; }

  void prepare_weights(const float* weights, std::byte* to) const override {
    const int64_t depth = 9 * shape_.in_channels;
    const Matrix source = strided_matrix(weights, depth, shape_.out_channels, 1, depth);
    parallel_tasks(threads_, ceil_div(shape_.out_channels, width_), [&](int64_t index) {
      auto* panel = reinterpret_cast<float*>(thread_scratch(9 * kPreparedChannels * width_ * kFloatBytes));
      const Range columns{index * width_, std::min(width_, shape_.out_channels - index * width_)};
      for (int64_t first = 0; first < shape_.in_channels; first += kPreparedChannels) {
        const int64_t count = std::min(kPreparedChannels, shape_.in_channels - first);
        gemm_kernels().make_panels(source, {9 * first, 9 * count}, columns, panel);
        kernels_.transform_weights(panel, count,
                                   reinterpret_cast<float*>(to) + index * panel_floats_ + first * width_,
                                   shape_.in_channels * width_);
      }
    });
  }

  void run(const ConvOperands& operands) const override {
    shares_points_ ? run_by_points(operands) : run_by_tiles(operands);
    run_uneven_tiles(operands);
  }

 private:
  // A matrix of [tiles, channels] for each point.
  struct Points {
    const float* data;
    int64_t stride;
  };

  struct Place {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  int64_t shared_bytes() const {
    const int64_t floats =
        point_stride(tiles_, shape_.in_channels) + point_stride(tiles_, shape_.out_channels);
    return shares_points_ ? points_ * floats * kFloatBytes : 0;
  }
  // One flag for each tile, set as its input is transformed.
  bool* uneven_tiles(const ConvOperands& operands) const {
    return reinterpret_cast<bool*>(operands.workspace + shared_bytes());
  }

  void run_by_tiles(const ConvOperands& operands) const {
    const int64_t input_stride = point_stride(block_tiles_, shape_.in_channels);
    const int64_t stride = point_stride(block_tiles_, block_columns_);
    parallel_tasks(threads_, ceil_div(tiles_, block_tiles_), [&](int64_t index) {
      const Range tiles{index * block_tiles_, std::min(block_tiles_, tiles_ - index * block_tiles_)};
      auto* products =
          reinterpret_cast<float*>(thread_scratch(points_ * (stride + input_stride) * kFloatBytes));
      float* inputs = products + points_ * stride;
      transform_inputs(operands, tiles, inputs, input_stride);
      for (int64_t column = 0; column < shape_.out_channels; column += block_columns_) {
        const Range columns{column, std::min(block_columns_, shape_.out_channels - column)};
        for (int64_t point = 0; point < points_; ++point)
          multiply_point(operands, point, tiles.count, columns, {inputs, input_stride},
                         products + point * stride, columns.count);
        transform_outputs(operands, tiles, columns, {products, stride}, columns.count);
      }
    });
  }

  void run_by_points(const ConvOperands& operands) const {
    const ConvShape& s = shape_;
    const int64_t input_stride = point_stride(tiles_, s.in_channels);
    const int64_t stride = point_stride(tiles_, s.out_channels);
    auto* inputs = reinterpret_cast<float*>(operands.workspace);
    float* products = inputs + points_ * input_stride;
    parallel_for(
        threads_, tiles_, static_cast<double>(points_ * s.in_channels) / 2, [&](int64_t begin, int64_t end) {
          transform_inputs(operands, {begin, end - begin}, inputs + begin * s.in_channels, input_stride);
        });
    parallel_tasks(threads_, ceil_div(s.out_channels, block_columns_) * points_, [&](int64_t task) {
      const int64_t point = task % points_;
      const int64_t column = task / points_ * block_columns_;
      multiply_point(operands, point, tiles_, {column, std::min(block_columns_, s.out_channels - column)},
                     {inputs, input_stride}, products + point * stride + column, s.out_channels);
    });
    parallel_for(threads_, tiles_, static_cast<double>(points_ * s.out_channels) / 2,
                 [&](int64_t begin, int64_t end) {
                   transform_outputs(operands, {begin, end - begin}, {0, s.out_channels},
                                     {products + begin * s.out_channels, stride}, s.out_channels);
                 });
  }

  void run_uneven_tiles(const ConvOperands& operands) const {
    const bool* uneven = uneven_tiles(operands);
    if (!std::memchr(uneven, 1, tiles_)) return;
    std::vector<int64_t> pixels;
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      if (!uneven[tile]) continue;
      const Place corner = locate(tile);
      for (int64_t y = corner.y; y < std::min(corner.y + side_, shape_.y.output); ++y) {
        for (int64_t x = corner.x; x < std::min(corner.x + side_, shape_.x.output); ++x)
          pixels.push_back(output_index({corner.image, y, x}));
      }
    }
    sum_plainly(shape_, operands, pixels, threads_);
  }

  static int64_t point_stride(int64_t tiles, int64_t channels) { return tiles * channels + kSkewFloats; }

  Place locate(int64_t tile) const {
    const int64_t row = tile / tiles_across_;
    return {row / tiles_down_, row % tiles_down_ * side_, tile % tiles_across_ * side_};
  }

  int64_t output_index(const Place& place) const {
    return (place.image * shape_.y.output + place.y) * shape_.x.output + place.x;
  }

  // The input pixels that a tile reads, row by row.
  template <int Span>
  void list_patch(const ConvOperands& operands, const Place& place, const float** patch) const {
    const ConvShape& s = shape_;
    const int64_t channels = s.in_channels;
    const int64_t left = place.x - s.x.pad;
    const bool is_inner = left >= 0 && left + Span <= s.x.input;
    for (int64_t y = place.y - s.y.pad, end = y + Span; y < end; ++y, patch += Span) {
      const int64_t first = (place.image * s.y.input + y) * s.x.input + left;
      if (is_inner && s.y.contains(y)) {
#pragma GCC unroll 6
        for (int64_t x = 0; x < Span; ++x) patch[x] = operands.input + (first + x) * channels;
        continue;
      }
      for (int64_t x = 0; x < Span; ++x)
        patch[x] = s.y.contains(y) && s.x.contains(left + x) ? operands.input + (first + x) * channels
                                                             : zeros_.data();
    }
  }

  // Whether every window of the tile holds an element that is not far below the patch's largest.
  bool is_even(const float* const* patch, const Place& place, PatchMagnitudes magnitudes) const {
    const float largest = magnitudes.largest;
    if (!std::isless(largest, kLargestInput)) return false;
    if (magnitudes.middle * kWidestRange >= largest) return true;
    const int64_t span = side_ + 2;
    const auto is_large = [&](int64_t y, int64_t x) {
      return kernels_.largest_magnitude(patch[y * span + x], shape_.in_channels) * kWidestRange >= largest;
    };
    // Every window holds one of the four pixels in the middle, so these usually settle it.
    const int64_t half = side_ / 2;
    if (is_large(half, half) && is_large(half, half + 1) && is_large(half + 1, half) &&
        is_large(half + 1, half + 1))
      return true;
    uint64_t large = 0;
    for (int64_t i = 0; i < points_; ++i) large |= uint64_t{is_large(i / span, i % span)} << i;
    const uint64_t window = uint64_t{7} | uint64_t{7} << span | uint64_t{7} << 2 * span;
    for (int64_t y = 0; y < std::min(side_, shape_.y.output - place.y); ++y) {
      for (int64_t x = 0; x < std::min(side_, shape_.x.output - place.x); ++x) {
        if ((large & window << (y * span + x)) == 0) return false;
      }
    }
    return true;
  }

  void transform_inputs(const ConvOperands& operands, Range tiles, float* to, int64_t stride) const {
    const int64_t channels = shape_.in_channels;
    for (int64_t i = 0; i < tiles.count; ++i) {
      const Place place = locate(tiles.first + i);
      const float* patch[kMostPoints];
      side_ == 4 ? list_patch<6>(operands, place, patch) : list_patch<4>(operands, place, patch);
      const PatchMagnitudes magnitudes = kernels_.transform_input(patch, channels, to + i * channels, stride);
      uneven_tiles(operands)[tiles.first + i] = !is_even(patch, place, magnitudes);
    }
  }

  // Multiplies one point of the tiles by one block of columns, and meanwhile fetches the next point's
  // operands.
  void multiply_point(const ConvOperands& operands, int64_t point, int64_t tiles, Range columns,
                      Points inputs, float* products, int64_t tile_stride) const {
    const ConvShape& s = shape_;
    const int64_t point_floats = s.in_channels * width_;
    const auto* all_weights = reinterpret_cast<const float*>(operands.weights);
    const float* weights = all_weights + columns.first / width_ * panel_floats_ + point * point_floats;
    const int64_t next_column = (columns.first + columns.count) % s.out_channels;
    const float* next =
        point + 1 < points_ ? weights + point_floats : all_weights + next_column / width_ * panel_floats_;
    const Lookahead lookahead{reinterpret_cast<const std::byte*>(next), panel_floats_ * kFloatBytes,
                              point_floats * kFloatBytes,
                              inputs.data + (point + 1) % points_ * inputs.stride};
    gemm_kernels().multiply_block({inputs.data + point * inputs.stride,
                                   s.in_channels,
                                   weights,
                                   panel_floats_,
                                   products,
                                   tile_stride,
                                   tiles,
                                   s.in_channels,
                                   columns.count,
                                   {},
                                   lookahead});
  }

  // Writes these channels of the tiles' pixels.
  void transform_outputs(const ConvOperands& operands, Range tiles, Range channels, Points products,
                         int64_t tile_stride) const {
    const GemmKernels& gemm = gemm_kernels();
    const ConvShape& s = shape_;
    const auto [column, columns] = channels;
    for (int64_t i = 0; i < tiles.count; ++i) {
      // The output may still hold the residual, which the plain sum will need.
      if (uneven_tiles(operands)[tiles.first + i]) continue;
      const Place place = locate(tiles.first + i);
      const int64_t pixel = output_index(place);
      const WinogradKernels::Output output{operands.output + pixel * s.out_channels + column,
                                           s.x.output * s.out_channels,
                                           s.out_channels,
                                           std::min(side_, s.y.output - place.y),
                                           std::min(side_, s.x.output - place.x),
                                           operands.epilogue.at(pixel, column)};
      kernels_.transform_output(products.data + i * tile_stride, products.stride, columns, output);
      if (output.epilogue.activation == Activation::None) continue;
      if (columns == s.out_channels) {
        gemm.activate(output.epilogue, output.pixels, output.row_stride, output.height,
                      output.width * columns);
        continue;
      }
      for (int64_t y = 0; y < output.height; ++y)
        gemm.activate(output.epilogue, output.pixels + y * output.row_stride, s.out_channels, output.width,
                      columns);
    }
  }

  const WinogradKernels& kernels_;
  int64_t side_;
  int64_t points_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t tiles_;
  int64_t width_;
  int64_t panel_floats_;
  int64_t block_tiles_;
  int64_t block_columns_;
  bool shares_points_;
  std::vector<float> zeros_;
};

// Estimated cycles for square tiles of this side; 1 stands for the plain product. Larger tiles need less
// arithmetic but more weights, and fetching one costs as much as using it on a dozen rows.
double estimate(const ConvShape& s, int64_t side) {
  constexpr double kRowsPerFetch = 14;
  constexpr double kTransformCycles = 0.5;
  const auto tiles = static_cast<double>(s.batch * ceil_div(s.y.output, side) * ceil_div(s.x.output, side));
  const auto points = static_cast<double>((side + 2) * (side + 2));
  const auto moved = static_cast<double>(side == 1 ? s.in_channels / 2 : s.in_channels + s.out_channels);
  const double products =
      std::hypot(tiles, kRowsPerFetch) * static_cast<double>(s.in_channels * s.out_channels) / 16;
  return points * (products + tiles * moved * kTransformCycles);
}

}  // namespace

void sum_plainly(const ConvShape& shape, const ConvOperands& operands, std::span<const int64_t> pixels,
                 int threads) {
  if (pixels.empty()) return;
  const std::shared_ptr<const float> weights = operands.source_weights();
  const int64_t depth = shape.taps() * shape.in_channels;
  const int64_t channels = shape.out_channels;
  parallel_tasks(threads, ceil_div(std::ssize(pixels), kPlainPixelsPerTask), [&](int64_t task) {
    const int64_t* const listed = &pixels[task * kPlainPixelsPerTask];
    const int64_t count = std::min(kPlainPixelsPerTask, std::ssize(pixels) - task * kPlainPixelsPerTask);
    // The product takes the thread's scratch for itself.
    std::vector<float> window(depth);
    std::vector<float> windows(count * depth);
    std::vector<float> sums(count * channels);
    for (int64_t i = 0; i < count; ++i) {
      gather_windows(shape, {reinterpret_cast<const std::byte*>(operands.input), kFloatBytes, 0},
                     {listed[i], 1}, window.data());
      transpose_weights(window.data(), shape.taps(), shape.in_channels, &windows[i * depth]);
    }
    multiply({windows.data(),
              depth,
              count,
              strided_matrix(weights.get(), depth, channels, 1, depth),
              sums.data(),
              channels,
              {}},
             1);
    for (int64_t i = 0; i < count; ++i) {
      gemm_kernels().apply_epilogue(operands.epilogue.at(listed[i], 0), &sums[i * channels], channels,
                                    operands.output + listed[i] * channels, channels, 1, channels);
    }
  });
}

std::unique_ptr<Convolution> plan_winograd(const ConvShape& shape, int threads) {
  const auto suits = [](const ConvAxis& axis) {
    return axis.window == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const int64_t lanes = conv_kernels().lanes;
  if (!suits(shape.y) || !suits(shape.x) || shape.z.window * shape.z.input * shape.z.output != 1 ||
      shape.z.pad != 0 || shape.groups != 1 || shape.in_channels % lanes != 0 ||
      shape.out_channels % lanes != 0) {
    return nullptr;
  }
  // The gain of each larger tile must be clear, since the weights grow and a digit is lost.
  constexpr double kLeastGain = 1.2;
  const int64_t side = estimate(shape, 4) * kLeastGain < estimate(shape, 2) ? 4 : 2;
  if (estimate(shape, side) * kLeastGain > estimate(shape, 1)) return nullptr;
  return std::make_unique<WinogradConvolution>(shape, threads_for(threads, estimate(shape, side)), side);
}

}  // namespace mg::cpu
