#pragma once

#include <span>
#include <vector>

#include "schedule/view.h"

namespace mg::cpu {

// The fewest nested loops that walk several views of one shape together. There are at least two.
struct LoopNest {
  Ints extents;               // outermost first
  std::vector<Ints> strides;  // by view, in bytes

  LoopNest() = default;
  LoopNest(const Shape& shape, const AxisOrder& order, std::span<const View> views);

  size_t depth() const { return extents.size(); }
};

constexpr int64_t divide_rounding_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace mg::cpu
