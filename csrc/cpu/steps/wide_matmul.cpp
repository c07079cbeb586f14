#include <algorithm>

#include "cpu/loop_nest.h"
#include "cpu/steps/steps.h"
#include "cpu/thread_pool.h"
#include "cpu/wide_matmul_kernels.h"
#include "eval/families.h"

namespace mg::cpu {

void plan_wide_matmul(Planner& planner, const Node& node) {
  constexpr int64_t kBlock = 128;
  const View result = planner.write(node.result());
  const DType dtype = itemsize(result.dtype) < 4 ? DType::Int32 : result.dtype;
  const View a = converted(planner, planner.read_dense(node.operands[0]), dtype);
  const View b = converted(planner, planner.read_dense(node.operands[1]), dtype);
  const View c =
      dtype == result.dtype ? result : planner.temporary(dtype, result.shape, row_major(result.rank()));
  const auto batch_of = [](const View& matrix) {
    return Shape(matrix.shape.begin(), matrix.shape.end() - 2);
  };
  const int64_t rows = c.shape[c.rank() - 2];
  const int64_t columns = c.shape.back();
  const int64_t depth = a.shape.back();
  const int64_t size = itemsize(dtype);
  const int64_t across = divide_rounding_up(columns, kBlock);
  const int64_t blocks = divide_rounding_up(rows, kBlock) * across;
  const double cycles = static_cast<double>(std::min(rows, kBlock) * std::min(columns, kBlock)) *
                        static_cast<double>(depth) / 4;
  planner.emit("matmul", [=, multiply = wide_matmul_kernels().find(dtype), batch = batch_of(c),
                          a_batch = batch_of(a), b_batch = batch_of(b)](const Frame& frame) {
    parallel_for(frame.threads, element_count(batch) * blocks, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t matrix = task / blocks;
        const int64_t row = task % blocks / across * kBlock;
        const int64_t column = task % across * kBlock;
        multiply(
            {frame.at(a) + (eval::broadcast_index(matrix, batch, a_batch) * rows + row) * depth * size,
             frame.at(b) + (eval::broadcast_index(matrix, batch, b_batch) * depth * columns + column) * size,
             frame.at(c) + ((matrix * rows + row) * columns + column) * size, std::min(kBlock, rows - row),
             std::min(kBlock, columns - column), depth, columns});
      }
    });
  });
  if (dtype != result.dtype) emit_cast(planner, c, result);
}

}  // namespace mg::cpu
