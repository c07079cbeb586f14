#pragma once

#include "cuda/planner.h"

namespace mg::cuda {

// The halves in a row of a panel, and its bytes. tensor_cores.cuh describes the layout.
inline constexpr int64_t kPanelWidth = 64;
inline constexpr int64_t kPanelRowBytes = 128;

// Lets kernels use tensor_cores.cuh.
void include_tiles(Planner& planner);
// The same, and lets them call `multiply` with so many columns, a multiple of 8 up to 256.
void include_tensor_cores(Planner& planner, DType dtype, int64_t columns, bool across);

}  // namespace mg::cuda
