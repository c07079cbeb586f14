// The single-threaded pieces of products and convolutions of narrow types. cpu/narrow/ puts them together.
//
// Processors multiply narrow numbers a *word* at a time: 32 bits that hold two halves or four bytes, which
// are neighbours along the depth. Weights lie in *strips* of [words][strip_columns] words.
#pragma once

#include "base/dtype.h"
#include "cpu/kernels/gemm.h"

namespace mg::cpu {

inline constexpr int64_t kWordSize = 4;
// The most rows in a block, and the most columns in a strip or lanes in a vector.
inline constexpr int64_t kMostWordRows = 512;
inline constexpr int64_t kWidestStrip = 16;

// How 8-bit codes stand for reals: (code - zero_point) * scale.
struct Quantizer {
  float scale = 1;
  float inverse = 1;
  int32_t zero_point = 0;
  // The reals of the lowest and the highest code.
  float low = 0;
  float high = 0;
};

// What becomes of a sum once it is scaled and has its bias, in the order of the fields.
struct Finish {
  bool is_rounded = false;  // only sums of bytes: to the nearest real that has a code
  Quantizer rounding;
  const std::byte* residual = nullptr;  // laid out like the result, which it may be
  DType residual_dtype = DType::Float32;
  Quantizer residual_codes;
  bool is_bounded = false;
  float low = -__builtin_inff();
  float high = __builtin_inff();
  Activation activation = Activation::None;
  float slope = 0;  // of LeakyRelu
  std::byte* result = nullptr;
  DType dtype = DType::Float32;  // int32 takes the exact sums, with none of the above
  Quantizer codes;
};

// A sum of integers becomes (sum - offset - zero_point * row_sum) * scale + bias. One of floats takes only
// the bias. The arrays start at the block's first column, and are padded to whole vectors.
struct ColumnTerms {
  const float* bias = nullptr;  // only floats may lack it
  const float* scales = nullptr;
  const int32_t* offsets = nullptr;
  const int32_t* zero_points = nullptr;
  const int32_t* row_sums = nullptr;  // null if all the zero points are 0
};

struct WordRow {
  int64_t source;  // in bytes, from `a`; it grows from row to row
  int64_t place;   // of its first column in the result, in elements
};

// Where a block's sums go.
struct WordTarget {
  const WordRow* rows;
  int64_t row_count;
  int64_t columns;
  ColumnTerms terms;
  Finish finish;
};

// The sums of some rows and columns of a block, in lines of kSumColumns.
inline constexpr int64_t kSumColumns = 64;
struct SumTile {
  const uint32_t* sums;
  const uint8_t* lines;  // by row of the block; null if the rows are consecutive
  Range rows;
  Range columns;
};

// x86 without VNNI adds each two products of bytes in 16 bits, with saturation. Where two weights could
// saturate, one is moved out of its strip to a spill: an extra vector, which is multiplied after the others.
struct SpillPlace {
  int32_t segment;
  int32_t byte;
};
struct Spills {
  const SpillPlace* places;
  const int8_t* weights;
  int64_t count;
};
// 255 times a sum of two weights up to this size still fits in 16 bits.
inline constexpr int kLargestPair = 128;

// A row of the left operand is some *segments* of equal length, such as the lines of a window in an image.
struct WordBlock {
  const std::byte* a;
  bool is_signed;           // of a's bytes
  int64_t row_stride;       // the usual distance between rows; all memory between two rows can be read
  const int64_t* segments;  // in bytes, from the row's source
  int64_t segment_count;
  int64_t segment_words;
  const std::byte* b;
  int64_t strip_bytes;
  const Spills* spills;  // for each strip; may be null
  WordTarget target;
};

// Some neighbouring pixels of a depthwise convolution, whose columns are its channels. Its window is some
// lines of taps. Tap t of pixel p is the entry `p * step + t` of a line of `sources`.
struct DepthwiseBlock {
  const std::byte* const* sources;  // [lines][line_entries], readable up to a multiple of 4 pixels
  int64_t lines;
  int64_t line_entries;
  int64_t width;
  int64_t step;
  bool is_signed;
  const std::byte* weights;  // [channels / lanes][taps][lanes], widened to float32 or int32
  WordTarget target;
};
inline constexpr int64_t kDepthwisePixels = 32;

// Runs of bytes, each xor `flip`.
struct PixelCopy {
  const std::byte* from;
  int64_t from_stride;
  std::byte* to;
  int64_t to_stride;
  int64_t count;
  int64_t bytes;
  uint8_t flip;
};

enum class ByteSign : uint8_t { Unsigned, Signed, Either };

struct NarrowKernels {
  const char* name;
  int64_t lanes;
  int64_t strip_columns;
  // A segment has a multiple of the first. One instruction takes its largest divisor up to the second.
  int64_t fewest_words;
  int64_t most_words;
  // Products of two words in a cycle, roughly.
  double speed;
  // False if the words are taken apart and multiplied as float32.
  bool is_native;
  ByteSign sign;  // how it can read the left operand; weights are signed
  bool needs_spills;

  void (*multiply)(const WordBlock& block);
  void (*depthwise)(const DepthwiseBlock& block);
  // Makes a strip of a run of words for each of its columns.
  void (*strip_of_columns)(const std::byte* const* columns, int64_t words, std::byte* strip);
  // Makes `words` words of each strip from twice as many rows of halves.
  void (*strips_of_rows)(const std::byte* const* rows, int64_t words, int64_t columns, std::byte* strips,
                         int64_t strip_bytes);
  void (*copy_pixels)(const PixelCopy& copy);
  // Rounds floats times a factor to halves.
  void (*narrow_row)(const float* from, float factor, void* to, int64_t count);
};

// How many words of a segment one instruction takes.
__attribute__((always_inline)) constexpr int64_t words_per_step(int64_t segment_words, int64_t most_words) {
  while (segment_words % most_words != 0) --most_words;
  return most_words;
}

}  // namespace mg::cpu
