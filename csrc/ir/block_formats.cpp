#include "ir/block_formats.h"

#include <bit>
#include <cmath>
#include <string>

#include "base/element.h"
#include "base/error.h"

namespace mg {
namespace {

using Meaning = PackedNumbers::Meaning;

// The words that the table is written in.

constexpr PackedNumbers number(int value) { return {.offset = value}; }
constexpr PackedNumbers bits(int at, int width, int run) { return {.low = {at, width, run}}; }
constexpr PackedNumbers join(PackedNumbers low, PackedNumbers high) { return {low.low, high.low}; }
constexpr PackedNumbers six_bits(int at) { return {.low = {at, 6}, .is_six_bits = true}; }
constexpr PackedNumbers half(int at) { return {.low = {at, 16}, .meaning = Meaning::Float16}; }
constexpr PackedNumbers brain(int at) { return {.low = {at, 16}, .meaning = Meaning::BFloat16}; }
constexpr PackedNumbers exponent(int at) { return {.low = {at, 8}, .meaning = Meaning::Exponent}; }
constexpr GroupFactor operator*(PackedNumbers of_unit, PackedNumbers of_group) { return {of_unit, of_group}; }

constexpr PackedNumbers operator-(PackedNumbers x, int offset) {
  x.offset -= offset;
  return x;
}

constexpr PackedNumbers as_signed(PackedNumbers x) {
  x.meaning = Meaning::Signed;
  return x;
}

constexpr PackedNumbers levels(std::span<const float> table, PackedNumbers x) {
  x.meaning = Meaning::Level;
  x.levels = table;
  return x;
}

constexpr PackedNumbers flip(int mask, PackedNumbers x) {
  x.flip = mask;
  return x;
}

constexpr GroupFactor factor(GroupFactor product) { return product; }
constexpr GroupFactor factor(PackedNumbers of_unit) { return {of_unit}; }

#define MG_LEVELS(name, ...) constexpr float name[] = {__VA_ARGS__};
#define MG_FORMAT(...)
#include "ir/block_formats.def"
#undef MG_LEVELS
#undef MG_FORMAT

constexpr BlockFormat kFormats[] = {
#define MG_LEVELS(...)
#define MG_FORMAT(name, elements, bytes, group, code, scale, minimum) \
  {name, elements, bytes, group, code, factor(scale), factor(minimum)},
#include "ir/block_formats.def"
#undef MG_LEVELS
#undef MG_FORMAT
};

// The width may reach past the byte.
BitPiece start_of(BitField field, int index) {
  if (field.width == 0) return {};
  const int bit = index / field.run * field.width;
  return {field.at + bit / 8 * field.run + index % field.run, bit % 8, field.width};
}

}  // namespace

bool PackedNumbers::is_planar(int count) const {
  const auto fits = [&](BitField field) {
    return field.width == 0 || (8 % field.width == 0 && count * field.width % (8 * field.run) == 0);
  };
  return flip == 0 && fits(low) && fits(high);
}

BitPlace PackedNumbers::locate(int index) const {
  index ^= flip;
  if (is_six_bits) {
    // Four of each kind have a byte to themselves, whose top bits complete a nibble of the other four.
    const int kind = index / 8;
    const int own = low.at + 4 * kind + index % 4;
    if (index % 8 < 4) return {{own, 0, 6}, {}};
    return {{low.at + 8 + index % 4, 4 * kind, 4}, {own, 6, 2}};
  }
  const BitPiece first = start_of(low, index);
  const int beyond = first.shift + first.width - 8;
  if (beyond > 0) return {{first.byte, first.shift, first.width - beyond}, {first.byte + 1, 0, beyond}};
  return {first, start_of(high, index)};
}

float PackedNumbers::value_of(uint32_t bits) const {
  const auto whole = static_cast<int>(bits);
  switch (meaning) {
    case Meaning::Signed:
      return static_cast<float>(whole - (whole >> (width() - 1) << width()));
    case Meaning::Level:
      return levels[bits];
    case Meaning::Float16:
      return std::bit_cast<Float16>(static_cast<uint16_t>(bits));
    case Meaning::BFloat16:
      return std::bit_cast<BFloat16>(static_cast<uint16_t>(bits));
    case Meaning::Exponent:
      return std::ldexp(1.0F, whole - 128);
    default:
      return static_cast<float>(whole + offset);
  }
}

std::span<const BlockFormat> block_formats() { return kFormats; }

const BlockFormat& block_format(std::string_view name) {
  for (const BlockFormat& format : kFormats) {
    if (format.name == name) return format;
  }
  std::string known;
  for (const BlockFormat& format : kFormats) known.append(known.empty() ? "" : ", ").append(format.name);
  fail(ErrorKind::Unsupported, "there is no packed format '", name, "'; the formats are ", known);
}

}  // namespace mg
