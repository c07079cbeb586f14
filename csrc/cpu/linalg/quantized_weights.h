// Reading a weight in any packed format, a column at a time, for the code that repacks it.
#pragma once

#include <span>
#include <vector>

#include "cpu/kernels/gemm.h"
#include "ir/block_formats.h"

namespace mg::cpu {

// Float32 [columns, blocks], or one value for all.
struct BlockParameter {
  const std::byte* values = nullptr;
  bool is_single = true;
};

// The operands of `block_linear`. Each row of the data is a column of the matrix.
struct QuantizedWeights {
  const BlockFormat& format;
  const uint8_t* data;
  int64_t row_bytes;
  int64_t block_size;
  BlockParameter scales;
  BlockParameter zero_points;
  BlockParameter biases;
  int64_t depth;
  int64_t columns;

  // How many elements of a column share all their parameters.
  int64_t run() const;
  // Whether panels can hold it. Only the layout is read, so the pointers may be null.
  bool is_packable() const;
  // Whether any block has a minimum, as `BlockFactors` means it.
  bool has_minimums() const;
  // Whether every block's zero point, as `BlockFactors` means it, is this code.
  bool has_zero_at(float code) const;
};

// An element is (code - zero_point) * scale - minimum, where the code is unsigned or picks a level.
struct BlockFactors {
  float zero_point;
  float scale;
  float minimum;
};

// What it returns is valid until the next call.
class ColumnReader {
 public:
  // The codes are padded to a multiple of `padding` elements, and then by a group more.
  ColumnReader(const QuantizedWeights& source, int64_t padding);

  // Codes of up to 4 bits take 4, and wider ones 8.
  int bits() const { return bits_; }
  // From the lowest bit up.
  const uint8_t* codes(int64_t column);
  // One for each run.
  std::span<const BlockFactors> factors(int64_t column);

 private:
  // A format's scales or minimums, with their places worked out once.
  class FactorReader {
   public:
    FactorReader(const GroupFactor& factor, int groups);
    float read(const uint8_t* unit, int group) const;

   private:
    const GroupFactor& factor_;
    BitPlace of_unit_;
    std::vector<BitPlace> of_groups_;
  };

  void unpack(const uint8_t* unit, uint8_t* codes) const;
  void join_nibbles();

  const QuantizedWeights& source_;
  const BlockFormat& format_;
  int bits_;
  bool is_planar_;
  int64_t units_;
  FactorReader own_scales_;
  FactorReader own_minimums_;
  std::vector<BitPlace> places_;
  std::vector<int64_t> parameter_of_;  // by run
  std::vector<uint8_t> codes_;
  std::vector<BlockFactors> factors_;
};

}  // namespace mg::cpu
