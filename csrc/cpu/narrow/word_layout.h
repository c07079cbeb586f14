// How a convolution's weights become strips of words.
#pragma once

#include "cpu/narrow/part.h"

namespace mg::cpu {

// The depth runs over the taps, and within each over its channels, which are padded with zeros.
//
// Groups that would leave most of a strip empty are merged into a *set*, whose weights are zero wherever a
// column meets another group's channel.
struct WordLayout {
  explicit WordLayout(const NarrowPart::Problem& problem);

  std::string name() const;
  int64_t bytes() const;
  WordWeights pack(const Filters& filters, std::byte* memory, int threads) const;

  const NarrowKernels& kernels;
  ConvShape shape;
  int64_t element_bytes;
  int64_t merged = 1;  // groups in a set
  int64_t sets;
  // Of a set.
  int64_t channels;
  int64_t columns;
  int64_t strips;
  int64_t tap_bytes;
  // The taps along a line of the window are one segment, unless they are apart.
  int64_t segment_taps;
  int64_t segment_words;
  int64_t words;
  int64_t strip_bytes;
};

}  // namespace mg::cpu
