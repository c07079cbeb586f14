#include <algorithm>
#include <cmath>

#include "cpu/steps/layers.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

// Loops of a fixed length are vectorised.
template <class T>
void subtract_multiple(T* __restrict row, const T* __restrict other, T factor, int64_t count) {
  constexpr int64_t kBlock = 4;
  for (; count >= kBlock; count -= kBlock, row += kBlock, other += kBlock) {
    T block[kBlock];
    for (int64_t i = 0; i < kBlock; ++i) block[i] = row[i] - factor * other[i];
    std::copy_n(block, kBlock, row);
  }
  for (int64_t i = 0; i < count; ++i) row[i] -= factor * other[i];
}

// Overwrites the matrix.
template <class T>
T eliminate(T* matrix, int64_t size) {
  T product = 1;
  for (int64_t column = 0; column < size; ++column) {
    T* const top = matrix + column * size;
    T* best = top;
    for (T* row = top + size; row < matrix + size * size; row += size) {
      if (std::abs(row[column]) > std::abs(best[column]) || std::isnan(row[column])) best = row;
    }
    if (best != top) std::swap_ranges(top + column, top + size, best + column);
    const T pivot = top[column];
    product *= best == top ? pivot : -pivot;
    for (T* row = top + size; row < matrix + size * size; row += size) {
      const T factor = pivot == 0 ? 0 : row[column] / pivot;
      subtract_multiple(row + column + 1, top + column + 1, factor, size - column - 1);
    }
  }
  return product;
}

template <class T>
StepFunction determinants(Ref matrices, Ref result, int64_t count, int64_t size) {
  return [=](const Frame& frame) {
    parallel_for(frame.threads, count, std::pow(size + 3, 3) / 6, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        frame.at<T>(result)[i] = eliminate(frame.at<T>(matrices) + i * size * size, size);
    });
  };
}

}  // namespace

void plan_determinant(Planner& planner, const Node& node) {
  const size_t rank = planner.graph().rank(node.operands[0]);
  const View x = read_working(planner, node.operands[0], row_major(rank));
  const View copy = planner.temporary(x.dtype, x.shape, row_major(rank));
  emit_copy(planner, x, copy);
  const WorkingResult result(planner, node.result(), row_major(rank - 2));
  const auto step = x.dtype == DType::Float64 ? determinants<double> : determinants<float>;
  result.emit("determinant", step(copy.ref, result.view().ref, result.view().count(), x.shape.back()));
}

}  // namespace mg::cpu
