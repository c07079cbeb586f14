#include "cpu/linalg/gemm.h"

#include <algorithm>

#include "cpu/linalg/blas.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

// A block of b, the next one and the rows of a in use share the second-level cache.
constexpr int64_t kBlockRows = 120;
constexpr int64_t kBlockDepth = 1024;
constexpr int64_t kBlockFloats = 32 << 10;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kCachedRowFloats = 128 << 10;
// Cores rarely run at one speed, and the last task is time that the others spend waiting.
constexpr int64_t kTasksPerThread = 12;
constexpr int64_t kFewestTasksPerThread = 4;
constexpr int64_t kFewestBlockRows = 4 * kTileRows;

bool is_ready(const Matrix& b) { return b.panel_bytes != 0 && b.format == Format::Float32; }

// Making panels costs about as much as two rows do without them.
bool suits_row_kernel(const Gemm& gemm) {
  if (gemm.b.block_size != 0 && gemm.b.depth % kCodeGroup != 0) return false;
  if (gemm.b.panel_bytes == 0 && gemm.b.columns == 1) return true;
  return gemm.rows <= (is_ready(gemm.b) ? 1 : 2);
}

// The size of equal parts that are at most about `limit` and a multiple of `unit`.
int64_t even_part(int64_t total, int64_t limit, int64_t unit) {
  return round_up(ceil_div(total, ceil_div(total, limit)), unit);
}

// Where rows [first, first + count) of a packed matrix's panels lie; roughly, when it is quantised.
Lookahead locate(const Matrix& b, Range depth, int64_t panel) {
  if (b.panel_bytes == 0) return {};
  return {b.data + panel * b.panel_bytes + b.panel_bytes * depth.first / b.depth, b.panel_bytes,
          b.panel_bytes * depth.count / b.depth};
}

}  // namespace

GemmPlan::GemmPlan(const Gemm& shape, int threads, int64_t batches) {
  const Matrix& b = shape.b;
  if (b.panel_bytes == 0 && suits_blas(shape.rows, b.depth, b.columns)) {
    method_ = Method::Blas;
    return;
  }
  const int64_t width = gemm_kernels().panel_width;
  // Fetching a weight costs as much as using it on a few rows.
  const double cycles = static_cast<double>(batches * (shape.rows + 4)) * static_cast<double>(b.depth) *
                        static_cast<double>(round_up(b.columns, width)) / 16;
  threads_ = threads_for(threads, cycles);
  const int64_t wanted =
      threads_ == 1 ? 1 : ceil_div(threads_for(threads_ * kTasksPerThread, cycles), batches);

  block_depth_ = even_part(b.depth, kBlockDepth, kCodeGroup);
  block_rows_ = even_part(shape.rows, kBlockRows, kTileRows);
  block_columns_ = std::clamp(kBlockFloats / block_depth_, width, kBlockColumns) / width * width;
  block_columns_ = even_part(b.columns, block_columns_, width);
  if (suits_row_kernel(shape)) {
    method_ = Method::Rows;
    block_columns_ = even_part(b.columns, kBlockColumns, width);
  }
  const auto count_blocks = [&] {
    row_blocks_ = ceil_div(shape.rows, block_rows_);
    column_blocks_ = ceil_div(b.columns, block_columns_);
  };
  // Threads that split one operand each read all of the other, so the larger is split first.
  const int64_t fewest_rows = is_ready(b) ? kFewestBlockRows : 2 * kFewestBlockRows;
  for (count_blocks(); tasks() < wanted; count_blocks()) {
    // Short blocks are slower, but not as slow as idle threads.
    const bool is_short_of_tasks =
        block_columns_ == width && tasks() * batches < kFewestTasksPerThread * threads_;
    const bool can_split_rows = block_rows_ >= (is_short_of_tasks ? 1 : 2) * fewest_rows;
    if (can_split_rows && (shape.rows > b.columns || block_columns_ == width)) {
      block_rows_ = even_part(shape.rows, block_rows_ / 2, kTileRows);
    } else if (block_columns_ > width) {
      block_columns_ = round_up(block_columns_ / 2, width);
    } else {
      break;
    }
  }
  choose_band(shape, batches);
}

// A thread takes consecutive tasks, and fetches least if they form a square. The rows that it comes back to
// must stay in its cache.
void GemmPlan::choose_band(const Gemm& shape, int64_t batches) {
  const int64_t share = ceil_div(tasks() * batches, threads_);
  const auto rows_of = [&](int64_t band) {
    return std::min(ceil_div(share, band), row_blocks_) * block_rows_;
  };
  const auto fetched = [&](int64_t band) {
    return rows_of(band) + std::max(std::min(band, share), ceil_div(share, row_blocks_)) * block_columns_;
  };
  band_ = column_blocks_;
  for (int64_t band = 1; band < column_blocks_; band *= 2) {
    const bool stays_cached =
        share <= band * row_blocks_ || rows_of(band) * shape.b.depth <= kCachedRowFloats;
    if (stays_cached && fetched(band) < fetched(band_)) band_ = band;
  }
}

std::pair<int64_t, int64_t> GemmPlan::corner(int64_t task) const {
  const int64_t first = task / (band_ * row_blocks_) * band_;
  const int64_t width = std::min(band_, column_blocks_ - first);
  const int64_t within = task - first * row_blocks_;
  return {within / width * block_rows_, (first + within % width) * block_columns_};
}

void GemmPlan::run(const Gemm& gemm, int64_t task) const {
  if (method_ == Method::Blas) return multiply_with_blas(gemm);
  const auto [row, column] = corner(task);
  Gemm part = gemm;
  part.a += row * gemm.a_stride;
  part.rows = std::min(block_rows_, gemm.rows - row);
  part.c += row * gemm.c_stride + column;
  part.epilogue = gemm.epilogue.at(row, column);
  const Range columns{column, std::min(block_columns_, gemm.b.columns - column)};
  if (method_ == Method::Rows) return run_by_rows(part, columns);
  run_by_tiles(part, columns, task + 1 < tasks() ? corner(task + 1).second : column);
}

void GemmPlan::run_by_rows(const Gemm& part, Range columns) {
  const GemmKernels& kernels = gemm_kernels();
  float sums[kBlockColumns];
  for (int64_t row = 0; row < part.rows; ++row) {
    kernels.multiply_row(part.a + row * part.a_stride, part.b, columns, sums);
    kernels.apply_epilogue(part.epilogue.at(row, 0), sums, 0, part.c + row * part.c_stride, 0, 1,
                           columns.count);
  }
}

void GemmPlan::run_by_tiles(const Gemm& part, Range columns, int64_t next_column) const {
  const GemmKernels& kernels = gemm_kernels();
  const Matrix& b = part.b;
  const int64_t panel = columns.first / kernels.panel_width;
  const int64_t next_panel = next_column / kernels.panel_width;
  float* scratch = nullptr;
  if (!is_ready(b))
    scratch = reinterpret_cast<float*>(thread_scratch(block_depth_ * block_columns_ * sizeof(float)));

  for (int64_t k = 0; k < b.depth; k += block_depth_) {
    const int64_t depth = std::min(block_depth_, b.depth - k);
    BlockProduct block{part.a + k,   part.a_stride, scratch,   depth * kernels.panel_width,
                       part.c,       part.c_stride, part.rows, depth,
                       columns.count};
    if (scratch) {
      kernels.make_panels(b, {k, depth}, columns, scratch);
    } else {
      block.b = reinterpret_cast<const float*>(b.data + panel * b.panel_bytes) + k * kernels.panel_width;
      block.panel_stride = b.panel_bytes / static_cast<int64_t>(sizeof(float));
    }
    // The first pass takes the residual, so that it may be the result; later ones add to the result.
    const bool is_last = k + depth == b.depth;
    if (is_last) block.epilogue = part.epilogue;
    block.epilogue.residual = k == 0 ? part.epilogue.residual : part.c;
    block.epilogue.residual_stride = k == 0 ? part.epilogue.residual_stride : part.c_stride;
    block.lookahead = is_last ? locate(b, {0, std::min(block_depth_, b.depth)}, next_panel)
                              : locate(b, {k + depth, depth}, panel);
    kernels.multiply_block(block);
  }
}

void multiply(const Gemm& gemm, int threads) {
  const GemmPlan plan(gemm, threads);
  parallel_tasks(plan.threads(), plan.tasks(), [&](int64_t task) { plan.run(gemm, task); });
}

}  // namespace mg::cpu
