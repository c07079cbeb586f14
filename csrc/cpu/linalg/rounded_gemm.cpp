#include "cpu/linalg/rounded_gemm.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/element.h"
#include "cpu/read_ahead.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

using enum CodeKind;

constexpr int64_t kHalfSlice = kSlice / 2;
constexpr uint32_t kEachByte = 0x01010101;
// A block of rounded rows stays in the second-level cache while the panels pass by.
constexpr int64_t kRowBlockBytes = 192 << 10;
constexpr int64_t kColumnsPerPass = 64;
// How far ahead of a stream of weights to prefetch; the hardware's own prefetcher starts too late.
constexpr int64_t kStreamDistance = 8192;

bool is_byte(float level) { return level == std::trunc(level) && std::abs(level) <= 127; }

int groups_in_slice(const QuantizedWeights& source) {
  return source.run() % kSlice == 0 || source.run() >= source.depth ? 1 : 2;
}

// Moves nibble i of a word to the low half of byte i, and nibble 4 + i to the high half.
uint32_t interleave_nibbles(uint32_t word) {
  uint32_t swapped = (word ^ word >> 8) & 0x0000FF00U;
  word ^= swapped | swapped << 8;
  swapped = (word ^ word >> 4) & 0x00F000F0U;
  return word ^ (swapped | swapped << 4);
}

// Writes the columns of a panel.
class SlicePacker {
 public:
  SlicePacker(const QuantizedWeights& source, const SlicedWeights& layout)
      : source_(source),
        layout_(layout),
        reader_(source, kSlice),
        width_(gemm_kernels().panel_width),
        middle_(middle_code(source.format)) {}

  void pack(int64_t column, std::byte* panel) {
    const uint8_t* codes = reader_.codes(column);
    const std::span<const BlockFactors> blocks = reader_.factors(column);
    const float factor = column_factor(blocks);
    const int64_t place = column % width_;
    std::memcpy(panel + place * 4, &factor, 4);
    std::byte* row = panel + width_ * 4;
    const int64_t run = source_.run();
    for (int64_t k = 0; k < source_.depth; k += kSlice, codes += kSlice * reader_.bits() / 8) {
      for (int is_offset = 0; is_offset <= (layout_.has_offsets ? 1 : 0); ++is_offset) {
        for (int group = 0; group < layout_.groups; ++group, row += width_ * 2) {
          const BlockFactors& block = blocks[std::min(k + group * kHalfSlice, source_.depth - 1) / run];
          const uint16_t half = Float16((is_offset ? offset_of(block) : block.scale) / factor).bits;
          std::memcpy(row + place * 2, &half, 2);
        }
      }
      uint32_t words[8] = {};
      arrange(codes, words);
      for (int64_t i = 0; i < code_rows(layout_.kind); ++i, row += width_ * 4)
        std::memcpy(row + place * 4, words + i, 4);
    }
  }

  // The unsigned code that a panel holds as zero.
  static int middle_code(const BlockFormat& format) {
    return format.code.levels.empty() ? 1 << (format.code.width() - 1) : 0;
  }

 private:
  float offset_of(const BlockFactors& block) const {
    return (static_cast<float>(middle_) - block.zero_point) * block.scale - block.minimum;
  }

  // A power of two, so that scales which were float16 stay exact.
  float column_factor(std::span<const BlockFactors> blocks) const {
    float largest = 0x1p-100F;
    for (const BlockFactors& block : blocks) {
      for (const float value : {block.scale, offset_of(block)})
        if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    return std::ldexp(1.0F, std::ilogb(largest) - 14);
  }

  void arrange(const uint8_t* codes, uint32_t* words) const {
    const int bits = static_cast<int>(code_rows(layout_.kind));
    // Narrower codes move to the middle of the range.
    const uint32_t lift = layout_.kind == Level ? 0 : ((1 << (bits - 1)) - middle_) * kEachByte;
    uint32_t from[8];
    std::memcpy(from, codes, kSlice * reader_.bits() / 8);
    if (bits == 4) {
      for (int i = 0; i < 4; ++i) words[i] = interleave_nibbles(from[i] + lift * 0x11);
      return;
    }
    for (int quad = 0; quad < 8; ++quad) {
      const uint32_t bytes = from[quad] + lift;
      if (bits == 8) {
        words[quad] = bytes ^ (0x80 * kEachByte);
        continue;
      }
      const int high = bits - 4;
      words[quad / 2] |= (bytes & 15 * kEachByte) << (quad % 2 * 4);
      words[4 + quad * high / 8] |= (bytes >> 4 & ((1U << high) - 1) * kEachByte) << (quad * high % 8);
    }
  }

  const QuantizedWeights& source_;
  const SlicedWeights& layout_;
  ColumnReader reader_;
  int64_t width_;
  int middle_;
};

}  // namespace

bool can_slice(const QuantizedWeights& source) {
  const PackedNumbers& code = source.format.code;
  if (!source.is_packable() || !std::all_of(code.levels.begin(), code.levels.end(), is_byte)) return false;
  return groups_in_slice(source) == 1 ||
         (source.run() % kHalfSlice == 0 && code.width() <= 6 && code.levels.empty());
}

SlicedWeights sliced_layout(const QuantizedWeights& source) {
  const PackedNumbers& code = source.format.code;
  SlicedWeights layout{nullptr, source.depth, source.columns, SignedByte, groups_in_slice(source)};
  if (!code.levels.empty()) {
    layout.kind = Level;
    std::transform(code.levels.begin(), code.levels.end(), layout.levels,
                   [](float level) { return static_cast<int8_t>(level); });
  } else if (code.width() <= 4) {
    layout.kind = Bits4;
  } else if (code.width() == 5 && layout.groups == 1) {
    layout.kind = Bits5;
  } else if (code.width() <= 6) {
    layout.kind = Bits6;
    layout.groups = 2;
  }
  layout.has_offsets = source.has_minimums() ||
                       !source.has_zero_at(static_cast<float>(SlicePacker::middle_code(source.format)));
  const int64_t slice_bytes =
      code_rows(layout.kind) * 4 + int64_t{layout.groups} * (layout.has_offsets ? 4 : 2);
  layout.panel_bytes = gemm_kernels().panel_width * (4 + ceil_div(source.depth, kSlice) * slice_bytes);
  return layout;
}

int64_t packed_bytes(const SlicedWeights& layout) {
  return ceil_div(layout.columns, gemm_kernels().panel_width) * layout.panel_bytes;
}

SlicedWeights pack_slices(const QuantizedWeights& source, SlicedWeights layout, std::byte* to, int threads) {
  const int64_t width = gemm_kernels().panel_width;
  parallel_for(threads, ceil_div(layout.columns, width), static_cast<double>(layout.panel_bytes),
               [&](int64_t begin, int64_t end) {
                 SlicePacker packer(source, layout);
                 if (end * width > layout.columns)
                   std::memset(to + (end - 1) * layout.panel_bytes, 0, layout.panel_bytes);
                 for (int64_t column = begin * width; column < std::min(end * width, layout.columns);
                      ++column)
                   packer.pack(column, to + column / width * layout.panel_bytes);
               });
  layout.data = to;
  return layout;
}

void multiply(const RoundedGemm& gemm, std::byte* scratch, int threads) {
  const RoundedGemmKernels& kernels = rounded_gemm_kernels();
  const GemmKernels& floats = gemm_kernels();
  const SlicedWeights& b = gemm.b;
  const int64_t slices = ceil_div(b.depth, kSlice);
  auto* const rounded = reinterpret_cast<RoundedSlice*>(scratch);
  parallel_for(threads, gemm.rows, static_cast<double>(b.depth), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      kernels.round_row(gemm.a + row * gemm.a_stride, b, rounded + row * slices);
  });

  const int64_t row_blocks = ceil_div(gemm.scratch_bytes(), kRowBlockBytes);
  const int64_t block_rows = round_up(ceil_div(gemm.rows, row_blocks), kRoundedTileRows);
  const int64_t passes = ceil_div(b.columns, kColumnsPerPass);
  const int64_t pass_bytes = kColumnsPerPass / floats.panel_width * b.panel_bytes;
  const auto run_pass = [&](Range rows, Range columns) {
    alignas(64) float sums[kRoundedTileRows * kColumnsPerPass];
    // Several tiles share the fetching of the next pass, so that memory works while all of them compute.
    const int64_t tiles = ceil_div(rows.count, kRoundedTileRows);
    const int64_t distance = tiles == 1 ? kStreamDistance : pass_bytes;
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t row = rows.first + tile * kRoundedTileRows;
      const int64_t height = std::min(kRoundedTileRows, rows.first + rows.count - row);
      for (int64_t i = 0; i < columns.count; i += floats.panel_width) {
        kernels.multiply_tile(rounded + row * slices, height, b, (columns.first + i) / floats.panel_width,
                              sums + i, kColumnsPerPass, {distance, tile, tiles});
      }
      floats.apply_epilogue(gemm.epilogue.at(row, columns.first), sums, kColumnsPerPass,
                            gemm.c + row * gemm.c_stride + columns.first, gemm.c_stride, height,
                            columns.count);
    }
  };
  // Fetching a weight costs as much as using it on a few rows.
  const double cycles =
      static_cast<double>((std::min(block_rows, gemm.rows) + 4) * b.depth * kColumnsPerPass) / 40;
  parallel_for(threads, ceil_div(gemm.rows, block_rows) * passes, cycles, [&](int64_t begin, int64_t end) {
    const double fraction = static_cast<double>(begin % passes) / static_cast<double>(passes);
    ReadAhead::of_this_thread().expect(gemm.next_weights, fraction, threads);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / passes * block_rows;
      const int64_t column = task % passes * kColumnsPerPass;
      run_pass({row, std::min(block_rows, gemm.rows - row)},
               {column, std::min(kColumnsPerPass, b.columns - column)});
    }
  });
}

}  // namespace mg::cpu
