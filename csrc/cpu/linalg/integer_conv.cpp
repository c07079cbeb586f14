#include "cpu/linalg/integer_conv.h"

#include <algorithm>

#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

// A task's windows stay in its core's cache, but it has enough rows to pay for reading all the weights.
constexpr int64_t kGatherBytes = 48 << 10;
constexpr int64_t kFewestTaskRows = 8 * kTileRows;
constexpr int64_t kMostTaskRows = 20 * kTileRows;
constexpr int64_t kTasksPerThread = 8;

}  // namespace

IntegerConvolution::IntegerConvolution(const ConvShape& shape, int threads)
    : shape_(shape), threads_(threads), depth_(shape.in_channels * shape.taps()) {
  const int64_t rows = shape.output_pixels();
  const int64_t tasks = ceil_div(rows, std::clamp(kGatherBytes / depth_, kFewestTaskRows, kMostTaskRows));
  task_rows_ = tasks < threads * kTasksPerThread ? 0 : round_up(ceil_div(rows, tasks), kTileRows);
  shared_rows_ = task_rows_ ? 0 : band_rows(rows, 2 * depth_, threads * kFewestTaskRows);
}

int64_t IntegerConvolution::window_bytes(int64_t rows) const {
  return shape_.is_pointwise() ? 0 : round_up(rows * depth_, 64);
}

int64_t IntegerConvolution::workspace_bytes() const {
  return window_bytes(shared_rows_) + integer_workspace_bytes(shared_rows_, depth_);
}

void IntegerConvolution::run(const IntegerGemm& gemm) const {
  const Image image{reinterpret_cast<const std::byte*>(gemm.a.data), 1,
                    static_cast<uint8_t>(gemm.a_zero_point)};
  const auto multiply_rows = [&](Range rows, std::byte* memory, int threads) {
    IntegerGemm part = gemm;
    part.rows = rows.count;
    part.c = static_cast<int32_t*>(gemm.c) + rows.first * shape_.out_channels;
    part.workspace = memory + window_bytes(rows.count);
    part.epilogue = gemm.epilogue.at(rows.first, 0);
    if (shape_.is_pointwise()) {
      part.a.data += rows.first * depth_;
    } else {
      part.a.data = reinterpret_cast<const uint8_t*>(memory);
      parallel_for(threads, rows.count, static_cast<double>(depth_) / 8, [&](int64_t begin, int64_t end) {
        gather_windows(shape_, image, {rows.first + begin, end - begin}, memory + begin * depth_);
      });
    }
    multiply(part, threads);
  };
  if (task_rows_ == 0) {
    for (int64_t first = 0; first < gemm.rows; first += shared_rows_) {
      multiply_rows({first, std::min(shared_rows_, gemm.rows - first)}, gemm.workspace, threads_);
    }
    return;
  }
  const int64_t scratch = window_bytes(task_rows_) + integer_workspace_bytes(task_rows_, depth_);
  parallel_tasks(threads_, ceil_div(gemm.rows, task_rows_), [&](int64_t task) {
    const int64_t first = task * task_rows_;
    multiply_rows({first, std::min(task_rows_, gemm.rows - first)}, thread_scratch(scratch), 1);
  });
}

}  // namespace mg::cpu
