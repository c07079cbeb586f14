// The kernels that multiply by a packed weight without expanding it.
#pragma once

#include "cuda/steps/followers.h"
#include "cuda/steps/packed/decoder.h"

namespace mg::cuda {

struct PackedProduct {
  const PackedDecoder& decoder;
  View x;  // a dense matrix
  std::optional<View> bias;
  const Followers& followers;

  int64_t columns() const { return followers.layout().shape.back(); }
};

// For any dtype and any sizes.
inline constexpr int64_t kMostPlainRows = 8;
void multiply_plain_rows(Planner& planner, const PackedProduct& product);

// These two use tensor cores, and need whole pieces. The second takes any number of rows of halves.
bool can_stream(const PackedProduct& product);
void multiply_streamed_rows(Planner& planner, const PackedProduct& product);
void multiply_packed_tiles(Planner& planner, const PackedProduct& product);

// The start and the end of the first two kernels. The blocks share out the weight's rows evenly, and each
// takes those from `left` to `right - 1`. The end adds up `partial[warp][row][width]`, which is in shared
// memory.
KernelWriter begin_packed_rows(Planner& planner, const PackedProduct& product, int64_t blocks, int64_t warps);
void finish_packed_rows(Planner& planner, KernelWriter& kernel, const PackedProduct& product, int64_t width);

}  // namespace mg::cuda
