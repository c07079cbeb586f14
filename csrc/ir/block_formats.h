// The rows of block_formats.def, which explains the terms, and how to read a unit of one on the host.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace mg {

// Far beyond any real block, and small enough that sizes in bits cannot overflow.
inline constexpr int64_t kMaxBlockSize = int64_t{1} << 40;

struct BitField {
  int at = 0;
  int width = 0;  // 0 for no field
  int run = 1;
};

// Some adjacent bits of one byte of a unit.
struct BitPiece {
  int byte = 0;
  int shift = 0;
  int width = 0;

  uint32_t read(const uint8_t* unit) const { return (unit[byte] >> shift) & ((1U << width) - 1); }
};

// Every number's bits lie in at most two bytes. The second piece goes above the first, and may be empty.
struct BitPlace {
  BitPiece low;
  BitPiece high;

  uint32_t read(const uint8_t* unit) const { return low.read(unit) | high.read(unit) << low.width; }
};

// A sequence of numbers in a unit: where their bits are, and what those stand for.
struct PackedNumbers {
  enum class Meaning : uint8_t { Unsigned, Signed, Level, Float16, BFloat16, Exponent };

  BitField low;
  BitField high;
  bool is_six_bits = false;  // at `low.at`, in place of the fields' own layout
  int flip = 0;
  Meaning meaning = Meaning::Unsigned;
  int offset = 0;  // added to an unsigned number
  std::span<const float> levels;

  int width() const { return low.width + high.width; }
  // A constant has no bits, so it is its offset.
  bool is_constant(int value) const { return width() == 0 && offset == value; }
  // Whether the first `count` fill whole runs of bytes, in order, and none straddles two bytes.
  bool is_planar(int count) const;
  BitPlace locate(int index) const;
  float value_of(uint32_t bits) const;
  float read(const uint8_t* unit, int index) const { return value_of(locate(index).read(unit)); }
};

// A group's scale or minimum.
struct GroupFactor {
  PackedNumbers of_unit;
  PackedNumbers of_group = {.offset = 1};

  float read(const uint8_t* unit, int group) const {
    return of_unit.read(unit, 0) * of_group.read(unit, group);
  }
};

struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
  int group;
  PackedNumbers code;
  GroupFactor scale;
  GroupFactor minimum;

  bool has_scale() const { return !scale.of_unit.is_constant(1); }
  bool has_minimum() const { return !minimum.of_unit.is_constant(0); }
  bool has_factors() const { return has_scale() || has_minimum(); }
  // For whole units.
  int64_t bytes_of(int64_t count) const { return count / elements * bytes; }
  int64_t elements_in(int64_t size) const { return size / bytes * elements; }
};

std::span<const BlockFormat> block_formats();
// Raises for an unknown name.
const BlockFormat& block_format(std::string_view name);

}  // namespace mg
