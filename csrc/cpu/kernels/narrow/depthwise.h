// Depthwise convolution, which has no depth to fill a word with. `Term::widen(pixel, count)` reads a vector
// of channels, and `Term::add(sum, channels, weights)` adds their products.
#pragma once

#include "cpu/kernels/narrow/finish.h"

namespace mg::cpu::MG_ISA {
namespace {

// The sums of `kWays` pixels, and the line of their window that comes next.
template <int Vectors>
struct PixelSums {
  MG_INLINE PixelSums(const DepthwiseBlock& block, int64_t pixel, int64_t channel)
      : vector_bytes(block.lines * block.width * static_cast<int64_t>(sizeof(Vec))),
        weights(block.weights + channel / kLanes * vector_bytes),
        sources(block.sources + pixel * block.step) {}

  MG_INLINE UintVec weight(int64_t tap, int vector) const {
    return load<UintVec>(weights + vector * vector_bytes + tap * sizeof(Vec));
  }
  MG_INLINE void next_line(const DepthwiseBlock& block) {
    weights += block.width * sizeof(Vec);
    sources += block.line_entries;
  }
  MG_INLINE void write(uint32_t* to) const {
    MG_EACH_WAY { MG_EACH_VECTOR store(to + way * kSumColumns + v * kLanes, sums[way][v]); }
  }

  int64_t vector_bytes;
  const std::byte* weights;
  const std::byte* const* sources;
  UintVec sums[kWays][Vectors] = {};
};

// Of up to one vector of channels, with any window.
template <class Term>
MG_INLINE void sum_taps(const DepthwiseBlock& block, int64_t pixel, int64_t channel, int64_t count,
                        uint32_t* to) {
  PixelSums<1> pixels(block, pixel, channel);
  for (int64_t line = 0; line < block.lines; ++line, pixels.next_line(block)) {
    for (int64_t tap = 0; tap < block.width; ++tap) {
      MG_EACH_WAY {
        const std::byte* source = pixels.sources[way * block.step + tap] + channel * Term::kSize;
        Term::add(pixels.sums[way][0], Term::widen(source, count), pixels.weight(tap, 0));
      }
    }
  }
  pixels.write(to);
}

// Of whole vectors of channels. Each input is widened once for all the windows along the line that hold it.
template <class Term, int Width, int Step, int Vectors>
MG_INLINE void slide_window(const DepthwiseBlock& block, int64_t pixel, int64_t channel, uint32_t* to) {
  PixelSums<Vectors> pixels(block, pixel, channel);
  for (int64_t line = 0; line < block.lines; ++line, pixels.next_line(block)) {
    MG_UNROLL
    for (int entry = 0; entry < (kWays - 1) * Step + Width; ++entry) {
      MG_EACH_VECTOR {
        const UintVec x = Term::widen(pixels.sources[entry] + (channel + v * kLanes) * Term::kSize, kLanes);
        MG_EACH_WAY {
          const int tap = entry - way * Step;
          if (tap >= 0 && tap < Width) Term::add(pixels.sums[way][v], x, pixels.weight(tap, v));
        }
      }
    }
  }
  pixels.write(to);
}

// Returns how many of the channels it took.
template <class Term, int Width, int Step>
[[gnu::noinline]] int64_t slide_along(const DepthwiseBlock& given, Range channels, uint32_t* sums) {
  constexpr int64_t kPair = 2 * int64_t{kLanes};
  const DepthwiseBlock block = given;
  const int64_t whole = channels.count / kPair * kPair;
  for (int64_t pixel = 0; pixel < block.target.row_count; pixel += kWays) {
    for (int64_t at = 0; at < whole; at += kPair)
      slide_window<Term, Width, Step, 2>(block, pixel, channels.first + at, sums + pixel * kSumColumns + at);
  }
  return whole;
}

template <class Term>
MG_INLINE int64_t slide_if_common(const DepthwiseBlock& block, Range channels, uint32_t* sums) {
  if (block.step == 2 && block.width == 3) return slide_along<Term, 3, 2>(block, channels, sums);
  if (block.step != 1) return 0;
  if (block.width == 1) return slide_along<Term, 1, 1>(block, channels, sums);
  if (block.width == 3) return slide_along<Term, 3, 1>(block, channels, sums);
  if (block.width == 5) return slide_along<Term, 5, 1>(block, channels, sums);
  return block.width == 7 ? slide_along<Term, 7, 1>(block, channels, sums) : 0;
}

template <class Term>
void convolve_channels(const DepthwiseBlock& block) {
  const WordTarget& target = block.target;
  alignas(kCacheLine) uint32_t sums[kDepthwisePixels * kSumColumns];
  for (int64_t first = 0; first < target.columns; first += kSumColumns) {
    const Range channels{first, lesser(kSumColumns, target.columns - first)};
    prefetch_target(target, {0, target.row_count}, channels);
    for (int64_t at = slide_if_common<Term>(block, channels, sums); at < channels.count; at += kLanes) {
      const int64_t count = lesser(kLanes, channels.count - at);
      for (int64_t pixel = 0; pixel < target.row_count; pixel += kWays)
        sum_taps<Term>(block, pixel, first + at, count, sums + pixel * kSumColumns + at);
    }
    finish_tile<Term::kOperand>(target, {sums, nullptr, {0, target.row_count}, channels});
  }
}

template <DType Half>
struct HalfTerm {
  static constexpr DType kOperand = Half;
  static constexpr int64_t kSize = 2;
  static MG_INLINE UintVec widen(const std::byte* pixel, int64_t count) {
    return bit_cast<UintVec>(widen_halves(Half, load_lanes<ShortVec>(pixel, count)));
  }
  static MG_INLINE void add(UintVec& sum, UintVec x, UintVec weights) {
    sum = bit_cast<UintVec>(bit_cast<Vec>(sum) + bit_cast<Vec>(x) * bit_cast<Vec>(weights));
  }
};

}  // namespace
}  // namespace mg::cpu::MG_ISA
