#include "cpu/linalg/integer_gemm.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockRows = 40 * kTileRows;
constexpr int64_t kBlockBytes = 96 << 10;
constexpr int64_t kTasksPerThread = 12;
constexpr int64_t kWidestPanel = 64;

// Both of these pad the last quad with the last weight, and leave columns past the matrix's end arbitrary.
void lay_out_rows(const IntegerMatrix& source, Range columns, uint8_t* to) {
  const int64_t width = gemm_kernels().panel_width;
  uint8_t partial[kQuad][kWidestPanel] = {};
  for (int64_t k = 0; k < source.depth; k += kQuad, to += kQuad * width) {
    const uint8_t* rows[kQuad];
    for (int64_t i = 0; i < kQuad; ++i) {
      rows[i] = source.weights.data + std::min(k + i, source.depth - 1) * source.columns + columns.first;
      if (columns.count == width) continue;
      std::memcpy(partial[i], rows[i], columns.count);
      rows[i] = partial[i];
    }
    integer_gemm_kernels().interleave(rows, to);
  }
}

void lay_out_filters(const IntegerMatrix& source, Range columns, uint8_t* to) {
  const int64_t width = gemm_kernels().panel_width;
  const int64_t taps = source.taps;
  const int64_t channels = source.depth / taps;
  const int64_t padded = round_up(source.depth, kQuad);
  auto* line = reinterpret_cast<uint8_t*>(thread_scratch(padded));
  for (int64_t column = 0; column < width; ++column) {
    const uint8_t* filter =
        source.weights.data + (columns.first + std::min(column, columns.count - 1)) * source.depth;
    if (taps == 1) std::memcpy(line, filter, channels);
    for (int64_t tap = 0; taps > 1 && tap < taps; ++tap) {
      for (int64_t c = 0; c < channels; ++c) line[tap * channels + c] = filter[c * taps + tap];
    }
    std::fill(line + source.depth, line + padded, line[source.depth - 1]);
    for (int64_t k = 0; k < padded; k += kQuad) std::memcpy(to + k * width + column * kQuad, line + k, kQuad);
  }
}

}  // namespace

int64_t IntegerWeights::panel_bytes(int64_t depth, int64_t columns) {
  return round_up(columns, gemm_kernels().panel_width) * round_up(depth, kQuad);
}

IntegerWeights::IntegerWeights(const IntegerMatrix& source, std::byte* memory, int threads)
    : depth_(source.depth), columns_(source.columns), weights_(reinterpret_cast<int8_t*>(memory)) {
  const int64_t width = gemm_kernels().panel_width;
  const int64_t panels = ceil_div(columns_, width);
  column_sums_.resize(panels * width);
  zero_points_.resize(panels * width);
  first_spills_.resize(panels * width * kQuad / integer_gemm_kernels().vector_bytes + 1);
  for (int64_t i = 0; i < columns_; ++i) zero_points_[i] = source.zero_points[i];
  // Flipping the sign bit orders signed bytes as unsigned ones, 128 higher.
  const uint8_t flip = source.weights.is_signed ? 0x80 : 0;
  parallel_for(threads, panels, static_cast<double>(depth_ * width) / 4, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * width; first < end * width; first += width) {
      uint8_t* panel = reinterpret_cast<uint8_t*>(memory) + first * round_up(depth_, kQuad);
      (source.taps ? lay_out_filters : lay_out_rows)(source, {first, std::min(width, columns_ - first)},
                                                     panel);
      integer_gemm_kernels().center_panel(panel, depth_, flip, &zero_points_[first], &column_sums_[first]);
    }
  });
  if (integer_gemm_kernels().needs_spills) move_spills();
}

void IntegerWeights::move_spills() {
  const IntegerGemmKernels& kernels = integer_gemm_kernels();
  const int64_t row_bytes = gemm_kernels().panel_width * kQuad;
  const int64_t bytes = kernels.vector_bytes;
  const int64_t quads = ceil_div(depth_, kQuad);
  for (int64_t vector = 0; vector + 1 < std::ssize(first_spills_); ++vector) {
    int8_t* weights = weights_ + vector * bytes / row_bytes * row_bytes * quads + vector * bytes % row_bytes;
    for (int64_t quad = 0; quad < quads; ++quad) {
      int8_t* pairs = weights + quad * row_bytes;
      if (!kernels.may_saturate(pairs)) continue;
      spill_quads_.push_back(static_cast<int32_t>(quad));
      spills_.resize(spills_.size() + bytes);
      int8_t* spill = &spills_[spills_.size() - bytes];
      for (int64_t i = 0; i < bytes; i += 2) {
        if (std::abs(pairs[i] + pairs[i + 1]) > kLargestPair) std::swap(spill[i], pairs[i]);
      }
    }
    first_spills_[vector + 1] = static_cast<int64_t>(spill_quads_.size());
  }
  spills_.shrink_to_fit();
}

IntegerPanels IntegerWeights::panels() const {
  return {weights_,
          ceil_div(depth_, kQuad),
          column_sums_.data(),
          zero_points_.data(),
          first_spills_.data(),
          spill_quads_.data(),
          spills_.data()};
}

int64_t integer_workspace_bytes(int64_t rows, int64_t depth) {
  return rows * (round_up(depth, kQuad) + static_cast<int64_t>(sizeof(int32_t)));
}

void multiply(const IntegerGemm& gemm, int threads) {
  const IntegerGemmKernels& kernels = integer_gemm_kernels();
  const int64_t depth = gemm.b->depth();
  const int64_t columns = gemm.b->columns();
  const int64_t stride = round_up(depth, kQuad);

  // Flipping the sign bit moves a value and its zero point alike.
  const bool flips = gemm.a.is_signed != kernels.takes_signed;
  const int32_t zero_point = gemm.a_zero_point + (flips ? (gemm.a.is_signed ? 128 : -128) : 0);
  auto* row_sums = reinterpret_cast<int32_t*>(gemm.workspace);
  auto* a = reinterpret_cast<uint8_t*>(row_sums + gemm.rows);
  parallel_for(threads, gemm.rows, static_cast<double>(depth) / 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int32_t sum =
          kernels.prepare_row(gemm.a.data + row * depth, depth, flips ? 0x80 : 0, a + row * stride);
      row_sums[row] = static_cast<int32_t>(sum - depth * zero_point);
    }
  });

  const int64_t width = gemm_kernels().panel_width;
  threads =
      threads_for(threads, static_cast<double>(gemm.rows + 4) * static_cast<double>(depth * columns) / 32);
  const int64_t block_rows = round_up(ceil_div(gemm.rows, ceil_div(gemm.rows, kBlockRows)), kTileRows);
  const int64_t row_blocks = ceil_div(gemm.rows, block_rows);
  const int64_t wanted = threads == 1 ? 1 : ceil_div(threads * kTasksPerThread, row_blocks);
  const int64_t widest =
      std::clamp(std::min(kBlockBytes / stride, columns / wanted), width, kMostIntegerColumns);
  const int64_t block_columns = round_up(ceil_div(columns, ceil_div(columns, widest)), width);
  const int64_t column_blocks = ceil_div(columns, block_columns);
  parallel_tasks(threads, row_blocks * column_blocks, [&](int64_t task) {
    const int64_t row = task / column_blocks * block_rows;
    const int64_t column = task % column_blocks * block_columns;
    kernels.multiply_block({a + row * stride,
                            row_sums + row,
                            zero_point,
                            std::min(block_rows, gemm.rows - row),
                            gemm.b->panels(),
                            {column, std::min(block_columns, columns - column)},
                            static_cast<int32_t*>(gemm.c) + row * columns + column,
                            columns,
                            gemm.scales ? gemm.scales + column * gemm.scale_stride : nullptr,
                            gemm.scale_stride,
                            gemm.epilogue.at(row, column)});
  });
}

}  // namespace mg::cpu
