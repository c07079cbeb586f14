#include "cpu/kernels/layers/search.h"

#include "cpu/kernels/tile.h"

namespace mg::cpu::MG_ISA {
namespace {

// Each lane takes a row. Those past the end take the last one again.
void first_best(const float* rows, int64_t count, int64_t length, bool largest, int64_t* places) {
  for (int64_t first = 0; first < count; first += kLanes) {
    const float* starts[kLanes];
    MG_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) starts[lane] = rows + lesser(first + lane, count - 1) * length;
    Vec top = splat(-kInfinity);
    IntVec best{};
    for (int i = 0; i < length; ++i) {
      Vec values{};
      MG_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) values[lane] = starts[lane][i];
      values *= largest ? 1.0F : -1.0F;
      const IntVec is_better = ~((values <= top) | is_nan(top));
      best = is_better ? IntVec{} + i : best;
      top = is_better ? values : top;
    }
    for (int64_t lane = 0; lane < lesser(kLanes, count - first); ++lane) places[first + lane] = best[lane];
  }
}

}  // namespace

const SearchKernels search_kernels = {first_best};

}  // namespace mg::cpu::MG_ISA
