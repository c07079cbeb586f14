// The product of a block on AMX. Tiles 0 to 3 hold the sums of two tiles of rows, 4 and 5, by two strips, 6
// and 7. The vector units finish one such square while the tile unit multiplies the next.
#pragma once

#include "cpu/kernels/narrow/finish.h"

#if !defined(MG_TILE_MODEL)
#include "cpu/kernels/narrow/amx_instructions.h"
#endif

namespace mg::cpu::MG_ISA {
namespace {

constexpr int64_t kTileSide = 16;
constexpr int64_t kTileRowBytes = kTileSide * kWordSize;
// The weights of a group of columns stay in the first-level cache while the rows pass, if they can.
constexpr int64_t kResidentBytes = 32 << 10;

// The operand of `ldtilecfg`.
struct alignas(kCacheLine) TileShapes {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};

// A tile loads evenly spaced rows. Those that the block lacks, as between the lines of an image, are
// multiplied for nothing.
struct RowTiles {
  explicit RowTiles(const WordBlock& block) {
    const WordRow* rows = block.target.rows;
    const int64_t total = block.target.row_count;
    const int64_t stride = block.row_stride;
    bool is_even = true;
    for (int64_t row = 1; row < total; ++row) is_even &= rows[row].source - rows[row - 1].source == stride;
    const int64_t gaps = (rows[total - 1].source - rows[0].source) / stride;
    height = is_even ? ceil_div(total, ceil_div(total, kTileSide)) : lesser(gaps > 0 ? gaps : 1, kTileSide);
    // A tile that would reach past the last row starts earlier.
    const int64_t latest = rows[total - 1].source - (height - 1) * stride;
    for (int64_t row = 0; row < total; ++count) {
      int64_t source = rows[row].source;
      if (source > latest) source -= lesser(ceil_div(source - latest, stride), height - 1) * stride;
      first_rows[count] = static_cast<int16_t>(row);
      sources[count] = source;
      for (int64_t line = 0; line < height && row < total; ++line, source += stride) {
        if (rows[row].source == source) lines[row++] = static_cast<uint8_t>(count % 2 * kTileSide + line);
      }
    }
    first_rows[count] = first_rows[count + 1] = static_cast<int16_t>(total);
  }

  int64_t height;
  int64_t count = 0;
  int64_t sources[kMostWordRows];
  int16_t first_rows[kMostWordRows + 2];
  uint8_t lines[kMostWordRows];  // in the sums of a pair of tiles
};

template <DType Left>
class AmxProduct {
 public:
  explicit AmxProduct(const WordBlock& block)
      : block_(block),
        rows_(block),
        step_words_(words_per_step(block.segment_words, kTileSide)),
        steps_(block.segment_count * block.segment_words / step_words_),
        rows_per_turn_(round_up(ceil_div(2 * kTileSide, steps_), kWays)),
        steps_per_turn_(steps_ / ceil_div(2 * kTileSide, rows_per_turn_)) {}

  void run() {
    configure();
    const int64_t strips = ceil_div(block_.target.columns, kTileSide);
    const int64_t fitting = kResidentBytes / (2 * block_.strip_bytes);
    const int64_t group = 2 * (fitting > 0 ? fitting : 1);
    const int64_t steps_per_group = steps_ * ceil_div(rows_.count, 2) * (group / 2);
    for (int64_t first = 0; first < strips; first += group) {
      const int64_t end = lesser(first + group, strips);
      ahead_ = address_of(block_.b) + end * block_.strip_bytes;
      lines_per_step_ =
          ceil_div(lesser(group, strips - end) * block_.strip_bytes, kCacheLine * steps_per_group);
      for (int64_t tile = 0; tile < rows_.count; tile += 2) {
        for (int64_t strip = first; strip < end; strip += 2) multiply_square(tile, strip, strip + 1 < end);
      }
    }
    tiles::release();
    finish_waiting(2 * kTileSide);
  }

 private:
  static constexpr DType kOperand = Left == DType::UInt8 ? DType::Int8 : Left;

  MG_INLINE void configure() const {
    TileShapes shapes;
    for (int tile = 0; tile < 8; ++tile) {
      shapes.rows[tile] = static_cast<uint8_t>(tile < 6 ? rows_.height : step_words_);
      shapes.row_bytes[tile] = static_cast<uint16_t>(tile / 2 == 2 ? step_words_ * kWordSize : kTileRowBytes);
    }
    tiles::configure(&shapes);
  }

  MG_INLINE void finish_waiting(int64_t most) {
    if (waiting_.rows.count == 0) return;
    SumTile part = waiting_;
    part.rows.count = lesser(most, part.rows.count);
    waiting_.rows = {part.rows.first + part.rows.count, waiting_.rows.count - part.rows.count};
    finish_tile<kOperand>(block_.target, part);
  }

  MG_INLINE void multiply_square(int64_t tile, int64_t strip, bool is_wide) {
    const bool is_tall = tile + 1 < rows_.count;
    const Range rows{rows_.first_rows[tile], rows_.first_rows[tile + 2] - rows_.first_rows[tile]};
    const Range columns{strip * kTileSide, lesser(2 * kTileSide, block_.target.columns - strip * kTileSide)};
    const std::byte* upper = block_.a + rows_.sources[tile];
    const std::byte* lower = block_.a + rows_.sources[is_tall ? tile + 1 : tile];
    const std::byte* b = block_.b + strip * block_.strip_bytes;
    const int64_t stride = block_.row_stride;
    tiles::zero<0>();
    tiles::zero<1>();
    tiles::zero<2>();
    tiles::zero<3>();
    int64_t until_turn = 0;
    for (int64_t segment = 0; segment < block_.segment_count; ++segment) {
      const int64_t end = block_.segments[segment] + block_.segment_words * kWordSize;
      for (int64_t at = block_.segments[segment]; at < end; at += step_words_ * kWordSize) {
        tiles::stream<4>(upper + at, stride);
        tiles::load<6>(b, kTileRowBytes);
        tiles::multiply<Left, 0, 4, 6>();
        if (is_wide) {
          tiles::load<7>(b + block_.strip_bytes, kTileRowBytes);
          tiles::multiply<Left, 1, 4, 7>();
        }
        if (is_tall) {
          tiles::stream<5>(lower + at, stride);
          tiles::multiply<Left, 2, 5, 6>();
          if (is_wide) tiles::multiply<Left, 3, 5, 7>();
        }
        b += step_words_ * kTileRowBytes;
        uintptr_t ahead = ahead_;
        for (int64_t line = 0; line < lines_per_step_; ++line, ahead += kCacheLine) prefetch<2>(ahead);
        ahead_ = ahead;
        if (--until_turn > 0) continue;
        until_turn = steps_per_turn_;
        finish_waiting(rows_per_turn_);
      }
    }
    finish_waiting(2 * kTileSide);
    prefetch_target(block_.target, rows, columns);
    constexpr int64_t kLineBytes = kSumColumns * kWordSize;
    // The two halves of the lines take turns, so that these stores need not wait for the last loads.
    uint32_t* sums = sums_ + (waiting_.sums == sums_ ? 2 * kTileSide : 0);
    tiles::store<0>(sums, kLineBytes);
    if (is_wide) tiles::store<1>(sums + kTileSide, kLineBytes);
    if (is_tall) tiles::store<2>(sums + kTileSide * kSumColumns, kLineBytes);
    if (is_tall && is_wide) tiles::store<3>(sums + kTileSide * kSumColumns + kTileSide, kLineBytes);
    waiting_ = {sums, rows_.lines, rows, columns};
  }

  const WordBlock& block_;
  const RowTiles rows_;
  const int64_t step_words_;
  const int64_t steps_;
  // How the finishing of the last square is spread over the steps of this one.
  const int64_t rows_per_turn_;
  const int64_t steps_per_turn_;
  // The next group's weights, which are fetched meanwhile.
  uintptr_t ahead_ = 0;
  int64_t lines_per_step_ = 0;
  SumTile waiting_{};
  alignas(kCacheLine) uint32_t sums_[2 * kTileSide * kSumColumns];
};

}  // namespace
}  // namespace mg::cpu::MG_ISA
