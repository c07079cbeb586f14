// What the two forms of Winograd's method share. Each output of a tile takes rounding error from the tile's
// whole patch of input, so a tile whose windows differ widely in size is summed plainly.
#pragma once

#include <span>

#include "cpu/linalg/conv.h"

namespace mg::cpu {

// A patch's largest element may be this many times the largest in each of its windows.
inline constexpr float kWidestRange = 64;
// The transforms amplify, and might overflow above this where a plain sum would not.
inline constexpr float kLargestInput = 0x1p100F;

// Computes these pixels of the output from the weights as they were given.
void sum_plainly(const ConvShape& shape, const ConvOperands& operands, std::span<const int64_t> pixels,
                 int threads);

}  // namespace mg::cpu
