#pragma once

#include <cstddef>

#include "cpu/copy_kernels.h"
#include "cpu/loop_nest.h"

namespace mg::cpu {

// A copy between two layouts of one shape and dtype, in blocks that stay in cache. Only the views' strides
// are kept, so the addresses may differ from call to call.
class StridedCopy {
 public:
  StridedCopy(const View& source, const View& destination);

  void run(const std::byte* from, std::byte* to, int threads) const;
  // Copies blocks [begin, end) on this thread.
  void run_blocks(const std::byte* from, std::byte* to, int64_t begin, int64_t end) const;
  int64_t blocks() const { return blocks_; }
  double cycles() const { return static_cast<double>(blocks_) * block_cycles_; }

 private:
  void copy_block(const std::byte* from, std::byte* to, int64_t index) const;

  LoopNest loops_;
  CopyFunction function_;
  MatrixCopy block_;
  int64_t row_blocks_;
  int64_t column_blocks_;
  int64_t blocks_;
  double block_cycles_;
};

}  // namespace mg::cpu
