#include "cpu/steps/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kBlockBytes = 16 << 10;
// A transposed block reads one cache line or more from each of this many places.
constexpr int64_t kTransposedColumns = 32;

}  // namespace

StridedCopy::StridedCopy(const View& source, const View& destination)
    : loops_(source.shape, destination.order(), std::array{source, destination}),
      function_(copy_kernels().find(itemsize(source.dtype))) {
  Ints& extents = loops_.extents;
  Ints& from = loops_.strides[0];
  Ints& to = loops_.strides[1];
  const size_t column = loops_.depth() - 1;
  const size_t row = column - 1;

  // The rows are the source's fastest loop if the columns are not, and else the longest when the matrix is
  // tiny.
  size_t chosen = column;
  for (size_t loop = 0; loop < column; ++loop) {
    if (from[loop] != 0 && std::abs(from[loop]) < std::abs(from[chosen])) chosen = loop;
  }
  const bool transposes = chosen != column;
  if (!transposes) {
    const bool tiny = extents[row] * extents[column] < 64;
    chosen = tiny ? std::max_element(extents.begin(), extents.end() - 1) - extents.begin() : row;
  }
  for (Ints* list : {&extents, &from, &to}) std::swap((*list)[chosen], (*list)[row]);

  const int64_t size = itemsize(source.dtype);
  const int64_t limit = kBlockBytes / size;
  const int64_t columns =
      std::min(extents[column], transposes ? std::max(kTransposedColumns, limit / extents[row]) : limit);
  const int64_t rows = std::min(extents[row], limit / columns);
  block_ = {rows, columns, from[row], from[column], to[row], to[column]};
  row_blocks_ = divide_rounding_up(extents[row], rows);
  column_blocks_ = divide_rounding_up(extents[column], columns);
  blocks_ = element_count({extents.data(), row}) * row_blocks_ * column_blocks_;
  const bool by_vectors = from[column] == 0 || from[column] == size;
  block_cycles_ =
      20 + static_cast<double>(rows * columns) * (by_vectors ? static_cast<double>(size) / 16 : 1);
}

void StridedCopy::copy_block(const std::byte* from, std::byte* to, int64_t index) const {
  const size_t row_loop = loops_.depth() - 2;
  const int64_t column = index % column_blocks_ * block_.columns;
  index /= column_blocks_;
  const int64_t row = index % row_blocks_ * block_.rows;
  index /= row_blocks_;
  for (size_t loop = row_loop; loop-- > 0; index /= loops_.extents[loop]) {
    from += index % loops_.extents[loop] * loops_.strides[0][loop];
    to += index % loops_.extents[loop] * loops_.strides[1][loop];
  }
  MatrixCopy matrix = block_;
  matrix.rows = std::min(matrix.rows, loops_.extents[row_loop] - row);
  matrix.columns = std::min(matrix.columns, loops_.extents.back() - column);
  function_(to + row * matrix.to_row + column * matrix.to_column,
            from + row * matrix.from_row + column * matrix.from_column, matrix);
}

void StridedCopy::run_blocks(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const {
  if (blocks_ == 1 && begin < end) return function_(to, from, block_);
  for (int64_t index = begin; index < end; ++index) copy_block(from, to, index);
}

void StridedCopy::run(const std::byte* from, std::byte* to, int threads) const {
  parallel_for(threads, blocks_, block_cycles_,
               [&](int64_t begin, int64_t end) { run_blocks(from, to, begin, end); });
}

}  // namespace mg::cpu
