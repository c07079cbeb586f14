// The product of a block, with its sums in vector registers. `Dot` has the instruction:
//
//   kOperand    the dtype, or Int8 for either kind of byte
//   kParts      how many turns one word takes; `part(word, i)` readies it for turn i
//   kPairsRows  whether `add` takes two words of two rows and of two columns, and gives their four sums
//   kSaturates  whether the weights have spills
//   kIsSlow     whether the sums are floats, and take longer to add to than a plain multiply-add
//   add(sum, a, b)
#pragma once

#include "cpu/kernels/narrow/finish.h"

namespace mg::cpu::MG_ISA {
namespace {

// The weights of a group of columns stay in the first-level cache while the rows pass, if they can.
constexpr int64_t kGroupBytes = 24 << 10;
constexpr int64_t kSumStrips = kSumColumns / kLanes;
constexpr int64_t kRowsPerFinish = 4 * kTileRows;

// What most instructions are like.
struct PlainDot {
  static constexpr int kParts = 1;
  static constexpr bool kPairsRows = false;
  static constexpr bool kSaturates = false;
  static constexpr bool kIsSlow = false;
  static MG_INLINE UintVec part(UintVec word, int /*index*/) { return word; }
};

using WordPairs = uint64_t __attribute__((vector_size(sizeof(Vec))));

template <class Dot, int Rows, int Vectors>
MG_INLINE void add_step(UintVec (&sums)[Rows][Vectors], const std::byte* const (&a)[Rows], int64_t at,
                        const std::byte* b, int64_t strip_bytes) {
  if constexpr (Dot::kPairsRows) {
    // Sums [r] have the first two columns of a strip, and sums [r + 1] the others.
    UintVec x[Rows / 2];
    MG_UNROLL
    for (int r = 0; r < Rows; r += 2)
      x[r / 2] = bit_cast<UintVec>(WordPairs{load<uint64_t>(a[r] + at), load<uint64_t>(a[r + 1] + at)});
    MG_UNROLL
    for (int i = 0; i < 2 * Vectors; ++i) {
      const auto weights = load<UintVec>(b + i / 2 * strip_bytes + i % 2 * sizeof(Vec));
      MG_UNROLL
      for (int r = 0; r < Rows; r += 2) Dot::add(sums[r + i % 2][i / 2], x[r / 2], weights);
    }
  } else {
    MG_UNROLL
    for (int part = 0; part < Dot::kParts; ++part) {
      // Loading again is cheaper than spilling what the last turn loaded.
      if (part > 0) asm("" : "+r"(at), "+r"(b));
      UintVec weights[Vectors];
      MG_UNROLL
      for (int v = 0; v < Vectors; ++v) weights[v] = Dot::part(load<UintVec>(b + v * strip_bytes), part);
      MG_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const UintVec x = Dot::part(UintVec{} + load<uint32_t>(a[r] + at), part);
        MG_UNROLL
        for (int v = 0; v < Vectors; ++v) Dot::add(sums[r][v], x, weights[v]);
      }
    }
  }
}

template <class Dot, int Rows, int Vectors>
MG_INLINE void add_spills(UintVec (&sums)[Rows][Vectors], const std::byte* const (&a)[Rows],
                          const int64_t* segments, const Spills* spills) {
  MG_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    for (int64_t i = 0; i < spills[v].count; ++i) {
      const auto weights = load<UintVec>(spills[v].weights + i * sizeof(Vec));
      const int64_t at = segments[spills[v].places[i].segment] + spills[v].places[i].byte;
      MG_UNROLL
      for (int r = 0; r < Rows; ++r) Dot::add(sums[r][v], UintVec{} + load<uint32_t>(a[r] + at), weights);
    }
  }
}

template <class Dot, int Rows, int Vectors>
void multiply_tile(const WordBlock& block, int64_t row, int64_t strip, uint32_t* to, Prefetcher ahead) {
  constexpr int64_t kWords = Dot::kPairsRows ? 2 : 1;
  // Too few sums cannot hide the instruction's latency, so alternate words then go to a second set.
  constexpr bool kAlternates = Dot::kIsSlow && Rows * Vectors <= 8;
  const std::byte* a[Rows];
  UintVec sums[Rows][Vectors];
  [[maybe_unused]] UintVec others[Rows][Vectors];
  MG_UNROLL
  for (int r = 0; r < Rows; ++r) {
    a[r] = block.a + block.target.rows[lesser(row + r, block.target.row_count - 1)].source;
    MG_EACH_VECTOR sums[r][v] = others[r][v] = UintVec{};
  }
  const int64_t strip_bytes = block.strip_bytes;
  const std::byte* b = block.b + strip * strip_bytes;
  for (int64_t segment = 0; segment < block.segment_count; ++segment) {
    int64_t at = block.segments[segment];
    const int64_t end = at + block.segment_words * kWordSize;
    const auto step = [&](UintVec(&some)[Rows][Vectors]) __attribute__((always_inline)) {
      // Keeps one index for all the rows, where GCC would step a pointer for each.
      asm("" : "+r"(at), "+r"(b));
      ahead.advance();
      add_step<Dot>(some, a, at, b, strip_bytes);
      b += kWords * sizeof(Vec);
      at += kWords * kWordSize;
    };
    do {  // NOLINT(bugprone-infinite-loop): `step` advances `at`
      step(sums);
      if (kAlternates && at < end) step(others);
    } while (at < end);
  }
  if constexpr (Dot::kSaturates) {
    if (block.spills) add_spills<Dot>(sums, a, block.segments, block.spills + strip);
  }
  MG_UNROLL
  for (int r = 0; r < Rows; ++r) {
    MG_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      UintVec line = sums[r][v];
      if constexpr (kAlternates) line = bit_cast<UintVec>(bit_cast<Vec>(line) + bit_cast<Vec>(others[r][v]));
      if constexpr (Dot::kPairsRows) {
        line = bit_cast<UintVec>(WordPairs{bit_cast<WordPairs>(sums[r & ~1][v])[r % 2],
                                           bit_cast<WordPairs>(sums[r | 1][v])[r % 2]});
      }
      store(to + r * kSumColumns + v * kLanes, line);
    }
  }
}

// Tiles have 2, 4 or 6 rows, of which the last may be a repeat.
template <class Dot, int Vectors = kPanelVectors>
MG_INLINE void multiply_any_tile(const WordBlock& block, int64_t row, Range strips, uint32_t* to,
                                 Prefetcher ahead) {
  if constexpr (Vectors > 1) {
    if (strips.count < Vectors) return multiply_any_tile<Dot, Vectors - 1>(block, row, strips, to, ahead);
  }
  const int64_t rows = block.target.row_count - row;
  const auto tile = rows > 4   ? multiply_tile<Dot, 6, Vectors>
                    : rows > 2 ? multiply_tile<Dot, 4, Vectors>
                               : multiply_tile<Dot, 2, Vectors>;
  tile(block, row, strips.first, to, ahead);
}

template <class Dot>
void multiply_in_registers(const WordBlock& block) {
  const WordTarget& target = block.target;
  const int64_t strips = ceil_div(target.columns, kLanes);
  const int64_t group = ceil_div(kGroupBytes, kPanelVectors * block.strip_bytes) * kPanelVectors;
  const int64_t turns = block.segment_count * block.segment_words / (Dot::kPairsRows ? 2 : 1);
  const int64_t turns_per_group = turns * ceil_div(target.row_count, kTileRows) * (group / kPanelVectors);
  alignas(kCacheLine) uint32_t sums[kRowsPerFinish * kSumColumns];
  for (int64_t first = 0; first < strips; first += group) {
    const int64_t end = lesser(first + group, strips);
    const int64_t next_bytes = lesser(group, strips - end) * block.strip_bytes;
    Prefetcher ahead{address_of(block.b) + (next_bytes ? end * block.strip_bytes : 0),
                     static_cast<uintptr_t>(lesser(ceil_div(next_bytes, turns_per_group), kCacheLine))};
    for (int64_t row = 0; row < target.row_count; row += kRowsPerFinish) {
      const Range rows{row, lesser(kRowsPerFinish, target.row_count - row)};
      for (int64_t strip = first, count = 0; strip < end; strip += count) {
        // A tile of one strip has too few sums to hide the instruction's latency.
        count = end - strip == kSumStrips + 1 && kSumStrips == kPanelVectors
                    ? kSumStrips - 1
                    : lesser(kSumStrips, end - strip);
        const Range columns{strip * kLanes, lesser(count * kLanes, target.columns - strip * kLanes)};
        prefetch_target(target, rows, columns);
        for (int64_t done = 0; done < columns.count; done += kPanelWidth) {
          const Range panel{strip + done / kLanes, ceil_div(columns.count - done, kLanes)};
          for (int64_t i = 0; i < rows.count; i += kTileRows, ahead.next += turns * ahead.step)
            multiply_any_tile<Dot>(block, row + i, panel, sums + i * kSumColumns + done, ahead);
        }
        finish_tile<Dot::kOperand>(target, {sums, nullptr, rows, columns});
      }
    }
  }
}

}  // namespace
}  // namespace mg::cpu::MG_ISA
