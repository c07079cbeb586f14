// Products of a packed weight with so few rows that reading the weight takes most of the time.
#pragma once

#include "cuda/steps/followers.h"
#include "cuda/steps/packed_decoder.h"

namespace mg::cuda {

struct PackedProduct {
  const PackedDecoder& decoder;
  View x;  // a dense matrix
  std::optional<View> bias;
  const Followers& followers;
};

inline constexpr int64_t kMostPlainRows = 8;
void multiply_plain_rows(Planner& planner, const PackedProduct& product);

// On tensor cores, for halves in whole pieces.
inline constexpr int64_t kMostFragmentRows = 32;
void multiply_fragment_rows(Planner& planner, const PackedProduct& product);

}  // namespace mg::cuda
