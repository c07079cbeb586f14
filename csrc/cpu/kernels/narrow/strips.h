// Laying out the operands. `Arrange(strip, words)` turns plain rows of a strip into what the instruction
// wants.
#pragma once

#include "cpu/kernels/narrow/lanes.h"
#include "cpu/kernels/narrow/words.h"
#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

using Arrangement = void (*)(std::byte* strip, int64_t words);

MG_INLINE void keep_rows(std::byte* /*strip*/, int64_t /*words*/) {}

// Puts the two words of each column side by side, for the instructions that multiply small matrices.
MG_INLINE void pair_rows(std::byte* strip, int64_t words) {
  for (int64_t word = 0; word < words; word += 2, strip += 2 * sizeof(Vec)) {
    const Vec first = load(strip);
    const Vec second = load(strip + sizeof(Vec));
    store(strip, interleave<0>(first, second, kEachLane));
    store(strip + sizeof(Vec), interleave<kLanes / 2>(first, second, kEachLane));
  }
}

template <int64_t Width, Arrangement Arrange>
void strip_of_columns(const std::byte* const* columns, int64_t words, std::byte* strip) {
  for (int64_t word = 0; word < words; word += kLanes) {
    const int64_t count = lesser(kLanes, words - word);
    for (int64_t first = 0; first < Width; first += kLanes) {
      alignas(Vec) float square[kLanes * kLanes];
      for (int i = 0; i < kLanes; ++i)
        store(square + i * kLanes, load_lanes<Vec>(columns[first + i] + word * kWordSize, count));
      transpose_square(square, kLanes, square, kLanes);
      for (int i = 0; i < count; ++i)
        store(strip + ((word + i) * Width + first) * kWordSize, load(square + i * kLanes));
    }
  }
  Arrange(strip, words);
}

template <int64_t Width, Arrangement Arrange>
void strips_of_rows(const std::byte* const* rows, int64_t words, int64_t columns, std::byte* strips,
                    int64_t strip_bytes) {
  for (int64_t first = 0; first < columns; first += Width, strips += strip_bytes) {
    for (int64_t at = 0; at < Width && first + at < columns; at += kLanes) {
      const int64_t count = lesser(kLanes, columns - first - at);
      for (int64_t word = 0; word < words; ++word) {
        const auto low = load_lanes<ShortVec>(rows[2 * word] + (first + at) * 2, count);
        const auto high = load_lanes<ShortVec>(rows[2 * word + 1] + (first + at) * 2, count);
        store(strips + (word * Width + at) * kWordSize, load_uint16(&low) | load_uint16(&high) << 16);
      }
    }
    Arrange(strips, words);
  }
}

// Copies a run of at least one V. The last may overlap the one before.
template <class V>
MG_INLINE void copy_runs(const PixelCopy& copy) {
  const auto [from, from_stride, to, to_stride, count, bytes, flip] = copy;
  const V flips = V{} + flip;
  const int64_t last = bytes - static_cast<int64_t>(sizeof(V));
  for (int64_t i = 0; i < count; ++i) {
    const std::byte* source = from + i * from_stride;
    std::byte* target = to + i * to_stride;
    for (int64_t at = 0; at < last; at += sizeof(V)) store(target + at, load<V>(source + at) ^ flips);
    store(target + last, load<V>(source + last) ^ flips);
  }
}

[[maybe_unused]] void copy_pixels(const PixelCopy& copy) {
  using Sixteen = uint8_t __attribute__((vector_size(16)));
  using Four = uint8_t __attribute__((vector_size(4)));
  using One = uint8_t __attribute__((vector_size(1)));
  if (copy.bytes >= static_cast<int64_t>(sizeof(ByteLanes))) return copy_runs<ByteLanes>(copy);
  if (copy.bytes >= 16) return copy_runs<Sixteen>(copy);
  copy.bytes >= 4 ? copy_runs<Four>(copy) : copy_runs<One>(copy);
}

}  // namespace
}  // namespace mg::cpu::MG_ISA
