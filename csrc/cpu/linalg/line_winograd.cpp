// Convolution along one axis with about half the multiplications, for any window and dilation.
//
// Pixels that lie a whole number of dilations apart form a *sequence*, in which the window has no gaps. The
// window is cut into parts of four taps, and the sequence into tiles of four outputs. So part p of tile j
// reads the same patch as part 0 of tile j + p, and each patch is transformed only once. The sequences are
// laid end to end as *rows*: one for each tile, and then one for each further patch that the last tile reads.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "cpu/kernels/conv.h"
#include "cpu/linalg/gemm.h"
#include "cpu/linalg/packing.h"
#include "cpu/linalg/winograd.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kMostBlockRows = 8 * kTileRows;
constexpr int64_t kBlockColumns = 64;
constexpr int64_t kMostParts = 8;
// Keeps the points of one tile out of each other's cache sets.
constexpr int64_t kSkewFloats = 16;

struct LineTiling {
  int64_t parts;
  int64_t sequence_rows;
  int64_t rows;

  explicit LineTiling(const ConvShape& s)
      : parts(ceil_div(s.x.window, kLineTile)),
        sequence_rows(ceil_div(s.x.output, kLineTile * s.x.dilation) + parts - 1),
        rows(s.output_pixels() / s.x.output * s.x.dilation * sequence_rows - (parts - 1)) {}
};

class LineWinogradConvolution final : public Convolution {
 public:
  LineWinogradConvolution(const ConvShape& shape, int threads)
      : Convolution(shape, threads),
        tiling_(shape),
        depth_(tiling_.parts * shape.in_channels),
        weights_(packed_layout(strided_matrix(nullptr, depth_, shape.out_channels, shape.out_channels, 1))),
        zeros_(shape.in_channels) {
    int64_t count = ceil_div(tiling_.rows, kMostBlockRows);
    const int64_t row_tiles = ceil_div(tiling_.rows, kTileRows);
    // With too few rows to share out, threads take columns too, and each transforms the input for itself.
    column_shares_ = std::clamp<int64_t>(threads / count, 1, ceil_div(shape.out_channels, kBlockColumns));
    if (column_shares_ == 1) count = std::min(round_up(count, threads), row_tiles);
    for (int64_t block = 0; block < count; ++block) {
      const int64_t first = row_tiles * block / count * kTileRows;
      blocks_.push_back({first, std::min(row_tiles * (block + 1) / count * kTileRows, tiling_.rows) - first});
    }
    // So a thread keeps to one stretch of the line from layer to layer, whatever their dilations.
    std::ranges::sort(blocks_, {},
                      [&](Range rows) { return output_index(locate(rows.first + rows.count / 2)); });
  }

  std::string weight_form() const override { return "line winograd"; }
  int64_t weight_bytes() const override { return kLinePoints * packed_bytes(weights_); }
  // For each column share, one flag for each row: whether its tile is left to the plain sum.
  int64_t workspace_bytes() const override { return column_shares_ * tiling_.rows; }

  void prepare_weights(const float* weights, std::byte* to) const override {
    const ConvShape& s = shape_;
    parallel_tasks(threads_, kLinePoints, [&](int64_t point) {
      double factors[kLineTile] = {1};
      for (int64_t other = 0; other < kLinePoints; ++other)
        factors[0] /= other == point ? 1 : kLineNodes[point] - kLineNodes[other];
      for (int64_t tap = 1; tap < kLineTile; ++tap) factors[tap] = factors[tap - 1] * kLineNodes[point];
      std::vector<float> columns(s.out_channels * depth_);
      for (int64_t out = 0; out < s.out_channels; ++out) {
        for (int64_t in = 0; in < s.in_channels; ++in) {
          float filter[kMostParts * kLineTile];
          std::memcpy(filter, weights + (out * s.in_channels + in) * s.x.window, s.x.window * kFloatBytes);
          for (int64_t part = 0; part < tiling_.parts; ++part) {
            double sum = 0;
            for (int64_t tap = part * kLineTile; tap < std::min((part + 1) * kLineTile, s.x.window); ++tap)
              sum += factors[tap % kLineTile] * filter[tap];
            columns[out * depth_ + part * s.in_channels + in] = static_cast<float>(sum);
          }
        }
      }
      pack(strided_matrix(columns.data(), depth_, s.out_channels, 1, depth_),
           to + point * packed_bytes(weights_), 1);
    });
  }

  void run(const ConvOperands& operands) const override {
    auto* const is_uneven = reinterpret_cast<bool*>(operands.workspace);
    parallel_tasks(threads_, std::ssize(blocks_) * column_shares_, [&](int64_t task) {
      const Range rows = blocks_[task / column_shares_];
      const int64_t share = task % column_shares_;
      run_block(operands, rows, share, is_uneven + share * tiling_.rows + rows.first);
    });
    if (!std::memchr(is_uneven, 1, tiling_.rows)) return;
    std::vector<int64_t> pixels;
    for (int64_t row = 0; row < tiling_.rows; ++row) {
      if (!is_uneven[row]) continue;
      const Tile tile = locate(row);
      for (int64_t i = 0; i < tile.count; ++i) pixels.push_back(output_index(tile) + i * shape_.x.dilation);
    }
    sum_plainly(shape_, operands, pixels, threads_);
  }

 private:
  struct Tile {
    int64_t line;
    int64_t x;
    int64_t count;  // of its pixels that are in the output
  };

  Tile locate(int64_t row) const {
    const ConvAxis& axis = shape_.x;
    const int64_t sequence = row / tiling_.sequence_rows;
    const int64_t x = sequence % axis.dilation + row % tiling_.sequence_rows * kLineTile * axis.dilation;
    const bool is_whole = x + (kLineTile - 1) * axis.dilation < axis.output;
    return {sequence / axis.dilation, x,
            is_whole ? kLineTile : std::max<int64_t>(ceil_div(axis.output - x, axis.dilation), 0)};
  }

  // The same, without divisions where it can, given the row before.
  Tile locate_after(const Tile& before, int64_t row) const {
    const int64_t x = before.x + kLineTile * shape_.x.dilation;
    return x + (kLineTile - 1) * shape_.x.dilation < shape_.x.output ? Tile{before.line, x, kLineTile}
                                                                     : locate(row);
  }

  int64_t output_index(const Tile& tile) const { return tile.line * shape_.x.output + tile.x; }

  const float* input_at(const ConvOperands& operands, const Tile& tile, int64_t step) const {
    const int64_t x = shape_.x.source(tile.x, step);
    return shape_.x.contains(x) ? operands.input + (tile.line * shape_.x.input + x) * shape_.in_channels
                                : zeros_.data();
  }

  // Whether every window of the tile holds an element that is not far below the largest of its patches.
  bool is_even(const ConvOperands& operands, const Tile& tile, const PatchMagnitudes* patches) const {
    float largest = 0;
    for (int64_t part = 0; part < tiling_.parts; ++part) {
      if (!std::isless(patches[part].largest, kLargestInput)) return false;
      largest = std::max(largest, patches[part].largest);
    }
    if (patches[0].middle * kWidestRange >= largest) return true;
    for (int64_t pixel = 0; pixel < tile.count; ++pixel) {
      bool has_large = false;
      for (int64_t tap = 0; tap < shape_.x.window && !has_large; ++tap) {
        has_large = conv_kernels().winograd4.largest_magnitude(input_at(operands, tile, pixel + tap),
                                                               shape_.in_channels) *
                        kWidestRange >=
                    largest;
      }
      if (!has_large) return false;
    }
    return true;
  }

  void run_block(const ConvOperands& operands, Range rows, int64_t share, bool* is_uneven) const {
    const ConvShape& s = shape_;
    const int64_t patch_count = rows.count + tiling_.parts - 1;
    const int64_t input_stride = patch_count * s.in_channels + kSkewFloats;
    const int64_t product_stride = rows.count * std::min(kBlockColumns, s.out_channels) + kSkewFloats;
    auto* const inputs =
        reinterpret_cast<float*>(thread_scratch(kLinePoints * (input_stride + product_stride) * kFloatBytes));
    float* const products = inputs + kLinePoints * input_stride;
    Tile tiles[kMostBlockRows + kMostParts];
    PatchMagnitudes magnitudes[kMostBlockRows + kMostParts];
    for (int64_t i = 0; i < patch_count; ++i) {
      tiles[i] = i == 0 ? locate(rows.first) : locate_after(tiles[i - 1], rows.first + i);
      const float* patch[kLinePoints];
#pragma GCC unroll 7
      for (int64_t step = 0; step < kLinePoints; ++step) patch[step] = input_at(operands, tiles[i], step);
      magnitudes[i] =
          kernels_.transform_input(patch, s.in_channels, inputs + i * s.in_channels, input_stride);
    }
    for (int64_t i = 0; i < rows.count; ++i)
      is_uneven[i] = tiles[i].count > 0 && !is_even(operands, tiles[i], magnitudes + i);

    const int64_t column_blocks = ceil_div(s.out_channels, kBlockColumns);
    for (int64_t block = column_blocks * share / column_shares_;
         block < column_blocks * (share + 1) / column_shares_; ++block) {
      const Range columns{block * kBlockColumns,
                          std::min(kBlockColumns, s.out_channels - block * kBlockColumns)};
      multiply_points(operands.weights, inputs, input_stride, rows.count, columns, products, product_stride);
      for (int64_t i = 0; i < rows.count; ++i) {
        // The output may still hold the residual, which the plain sum will need.
        if (tiles[i].count > 0 && !is_uneven[i])
          finish(operands, tiles[i], columns, products + i * columns.count, product_stride);
      }
    }
  }

  // A tile's patches are consecutive, so they are one row of the product, and its rows overlap.
  void multiply_points(const std::byte* weights, const float* inputs, int64_t input_stride, int64_t rows,
                       Range columns, float* products, int64_t product_stride) const {
    const GemmKernels& gemm = gemm_kernels();
    const int64_t panel_bytes = weights_.panel_bytes;
    const auto panels = [&](int64_t point, int64_t column) {
      return weights + point * packed_bytes(weights_) + column / gemm.panel_width * panel_bytes;
    };
    const int64_t next_column = (columns.first + columns.count) % shape_.out_channels;
    for (int64_t point = 0; point < kLinePoints; ++point) {
      const std::byte* next =
          point + 1 < kLinePoints ? panels(point + 1, columns.first) : panels(0, next_column);
      gemm.multiply_block({inputs + point * input_stride,
                           shape_.in_channels,
                           reinterpret_cast<const float*>(panels(point, columns.first)),
                           panel_bytes / kFloatBytes,
                           products + point * product_stride,
                           columns.count,
                           rows,
                           depth_,
                           columns.count,
                           {},
                           {next, panel_bytes, panel_bytes}});
    }
  }

  void finish(const ConvOperands& operands, const Tile& tile, Range columns, const float* points,
              int64_t point_stride) const {
    const int64_t stride = shape_.x.dilation * shape_.out_channels;
    const Epilogue epilogue = operands.epilogue.at(output_index(tile), columns.first);
    float* const pixels = operands.output + output_index(tile) * shape_.out_channels + columns.first;
    kernels_.transform_output(points, point_stride, columns.count, pixels, stride, tile.count, epilogue);
    if (epilogue.activation == Activation::None) return;
    gemm_kernels().activate(epilogue, pixels, stride, tile.count, columns.count);
  }

  const LineWinogradKernels& kernels_ = conv_kernels().line_winograd;
  LineTiling tiling_;
  int64_t depth_;
  Matrix weights_;             // of one point
  std::vector<Range> blocks_;  // of rows
  int64_t column_shares_;
  std::vector<float> zeros_;
};

// Estimated cycles for a product and the `moved` floats of each row. Fetching a weight costs as much as using
// it on a dozen rows.
double estimate(const ConvShape& s, int64_t rows, int64_t taps, int64_t moved) {
  constexpr double kRowsPerFetch = 14;
  return std::hypot(static_cast<double>(rows), kRowsPerFetch) *
             static_cast<double>(taps * s.in_channels * s.out_channels) / 16 +
         static_cast<double>(rows) * static_cast<double>(moved);
}

}  // namespace

std::unique_ptr<Convolution> plan_line_winograd(const ConvShape& shape, int threads) {
  const int64_t lanes = conv_kernels().lanes;
  const ConvAxis& axis = shape.x;
  if (!shape.z.is_identity() || !shape.y.is_identity() || shape.groups != 1 || axis.stride != 1 ||
      axis.window < 3 || axis.window > kMostParts * kLineTile || axis.dilation > axis.output ||
      shape.in_channels % lanes != 0 || shape.out_channels % lanes != 0) {
    return nullptr;
  }
  // The gain must be clear, since the weights grow and a digit is lost.
  constexpr double kLeastGain = 1.2;
  constexpr int64_t kCyclesPerTile = 80;
  const LineTiling tiling(shape);
  const double cycles = estimate(shape, tiling.rows, kLinePoints * tiling.parts,
                                 kCyclesPerTile + 2 * (shape.in_channels + shape.out_channels));
  if (cycles * kLeastGain > estimate(shape, shape.output_pixels(), axis.window, 4 * axis.window))
    return nullptr;
  return std::make_unique<LineWinogradConvolution>(shape, threads_for(threads, cycles));
}

}  // namespace mg::cpu
