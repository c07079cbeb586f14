#include "cpu/linalg/quantized_weights.h"

#include <algorithm>
#include <cstring>

namespace mg::cpu {
namespace {

using Meaning = PackedNumbers::Meaning;

float value_at(BlockParameter parameter, int64_t block) {
  float value = 0;
  std::memcpy(&value, parameter.values + (parameter.is_single ? 0 : block * int64_t{sizeof value}),
              sizeof value);
  return value;
}

bool is_zero(BlockParameter parameter) { return parameter.is_single && value_at(parameter, 0) == 0; }

// Moves the bits of as many bytes at once as `Word` has.
template <class Word>
void add_planes(BitField field, int count, int above, const uint8_t* bytes, uint8_t* codes) {
  const auto mask = static_cast<Word>(0x0101010101010101U * ((1U << field.width) - 1));
  for (const uint8_t* end = codes + count; codes < end; bytes += field.run) {
    for (int shift = 0; shift < 8; shift += field.width, codes += field.run) {
      for (int i = 0; i < field.run; i += sizeof(Word)) {
        Word from = 0;
        Word to = 0;
        std::memcpy(&from, bytes + i, sizeof(Word));
        std::memcpy(&to, codes + i, sizeof(Word));
        to |= (from >> shift & mask) << above;
        std::memcpy(codes + i, &to, sizeof(Word));
      }
    }
  }
}

void add_field(BitField field, int count, int above, const uint8_t* unit, uint8_t* codes) {
  if (field.width == 8) {
    std::memcpy(codes, unit + field.at, count);
  } else if (field.width > 0) {
    const auto add = field.run % sizeof(uint64_t) == 0 ? add_planes<uint64_t> : add_planes<uint8_t>;
    add(field, count, above, unit + field.at, codes);
  }
}

// Flipping it makes a code unsigned.
int sign_bit(const PackedNumbers& code) {
  return code.meaning == Meaning::Signed ? 1 << (code.width() - 1) : 0;
}

// The unsigned code of a zero, before any zero point.
float own_zero(const PackedNumbers& code) { return static_cast<float>(sign_bit(code) - code.offset); }

}  // namespace

int64_t QuantizedWeights::run() const {
  if (format.has_factors()) return format.group;
  return scales.is_single && zero_points.is_single && biases.is_single ? depth : std::min(block_size, depth);
}

bool QuantizedWeights::is_packable() const {
  const PackedNumbers& code = format.code;
  const bool is_integer = code.meaning == Meaning::Unsigned || code.meaning == Meaning::Signed;
  return ((is_integer && code.width() <= 8) || code.levels.size() == 16) &&
         (run() % kCodeGroup == 0 || run() >= depth);
}

bool QuantizedWeights::has_minimums() const {
  // After a format's own scale, a zero point is part of the minimum.
  return format.has_minimum() || !is_zero(biases) || (format.has_factors() && !is_zero(zero_points));
}

bool QuantizedWeights::has_zero_at(float code) const {
  code -= own_zero(format.code);
  if (format.has_factors()) return code == 0;
  const int64_t count = zero_points.is_single ? 1 : columns * (format.elements_in(row_bytes) / block_size);
  for (int64_t block = 0; block < count; ++block)
    if (value_at(zero_points, block) != code) return false;
  return true;
}

ColumnReader::FactorReader::FactorReader(const GroupFactor& factor, int groups)
    : factor_(factor), of_unit_(factor.of_unit.locate(0)) {
  for (int group = 0; factor.of_group.width() > 0 && group < groups; ++group)
    of_groups_.push_back(factor.of_group.locate(group));
}

float ColumnReader::FactorReader::read(const uint8_t* unit, int group) const {
  const float of_group = of_groups_.empty() ? static_cast<float>(factor_.of_group.offset)
                                            : factor_.of_group.value_of(of_groups_[group].read(unit));
  return factor_.of_unit.value_of(of_unit_.read(unit)) * of_group;
}

ColumnReader::ColumnReader(const QuantizedWeights& source, int64_t padding)
    : source_(source),
      format_(source.format),
      bits_(format_.code.width() <= 4 ? 4 : 8),
      is_planar_(format_.code.is_planar(format_.elements)),
      units_(ceil_div(source.depth, format_.elements)),
      own_scales_(format_.scale, format_.elements / format_.group),
      own_minimums_(format_.minimum, format_.elements / format_.group),
      codes_(round_up(round_up(source.depth, padding), format_.elements) + kCodeGroup) {
  for (int i = 0; i < format_.elements; ++i) places_.push_back(format_.code.locate(i));
  for (int64_t k = 0; k < source.depth; k += source.run()) parameter_of_.push_back(k / source.block_size);
  factors_.resize(parameter_of_.size());
}

const uint8_t* ColumnReader::codes(int64_t column) {
  const uint8_t* row = source_.data + column * source_.row_bytes;
  const PackedNumbers& code = format_.code;
  const bool is_stream = code.low.run == 1 && code.high.width == 0 && code.flip == 0;
  uint8_t* const words = codes_.data();
  const auto size = std::ssize(codes_);
  std::fill(codes_.begin(), codes_.end(), 0);
  if (is_stream && code.width() == bits_ && !format_.has_factors()) {
    std::memcpy(words, row, units_ * format_.bytes);
  } else {
    for (int64_t unit = 0; unit < units_; ++unit)
      unpack(row + unit * format_.bytes, words + unit * format_.elements);
    if (bits_ == 4) join_nibbles();
  }
  const auto flip = static_cast<uint8_t>(sign_bit(code) * (bits_ == 4 ? 0x11 : 1));
  for (int64_t i = 0; flip != 0 && i < size; ++i) words[i] ^= flip;
  return words;
}

std::span<const BlockFactors> ColumnReader::factors(int64_t column) {
  const int64_t first_parameter = column * (format_.elements_in(source_.row_bytes) / source_.block_size);
  const uint8_t* unit = source_.data + column * source_.row_bytes;
  const bool has_own = format_.has_factors();
  const bool has_minimums = source_.has_minimums();
  const float zero = own_zero(format_.code);
  const int groups = format_.elements / format_.group;
  int group = 0;
  for (size_t run = 0; run < factors_.size(); ++run) {
    const int64_t at = first_parameter + parameter_of_[run];
    const float zero_point = value_at(source_.zero_points, at);
    BlockFactors& block = factors_[run];
    block = {has_own ? zero : zero + zero_point, value_at(source_.scales, at), -value_at(source_.biases, at)};
    if (!has_own) continue;
    if (has_minimums) block.minimum += (own_minimums_.read(unit, group) + zero_point) * block.scale;
    block.scale *= own_scales_.read(unit, group);
    if (++group == groups) {
      group = 0;
      unit += format_.bytes;
    }
  }
  return factors_;
}

void ColumnReader::unpack(const uint8_t* unit, uint8_t* codes) const {
  const PackedNumbers& code = format_.code;
  const int count = format_.elements;
  if (is_planar_) {
    add_field(code.low, count, 0, unit, codes);
    add_field(code.high, count, code.low.width, unit, codes);
  } else {
    for (int i = 0; i < count; ++i) codes[i] = static_cast<uint8_t>(places_[i].read(unit));
  }
}

void ColumnReader::join_nibbles() {
  uint8_t* const codes = codes_.data();
  for (size_t i = 0, size = codes_.size(); i + kCodeGroup <= size; i += kCodeGroup) {
    uint64_t eight = 0;
    std::memcpy(&eight, codes + i, sizeof eight);
    eight = (eight | eight >> 4U) & 0x00FF00FF00FF00FFU;
    eight = (eight | eight >> 8U) & 0x0000FFFF0000FFFFU;
    const auto word = static_cast<uint32_t>(eight | eight >> 16U);
    std::memcpy(codes + i / 2, &word, sizeof word);
  }
}

}  // namespace mg::cpu
