// Pooling is separable: the rows under a window are combined into one padded row, which is then pooled along
// its length. A planar image is treated as many images of one channel, so one method serves both layouts.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/element.h"
#include "cpu/contractions/epilogue_nodes.h"
#include "cpu/copy_kernels.h"
#include "cpu/element_functions.h"
#include "cpu/steps/steps.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

// Up to this stride, and below this many channels, it pays to pool every position and keep some.
constexpr int64_t kMaxWastedStride = 4;
constexpr int64_t kManyChannels = 32;

struct PoolAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  // Negative in the padding.
  int64_t source(int64_t position, int64_t tap) const {
    const int64_t at = position * stride + tap * dilation - before;
    return at < input ? at : -1;
  }
  int64_t padded() const { return before + input + after; }
};

struct PoolKernel {
  PoolAxis depth;
  PoolAxis height;
  PoolAxis width;
  int64_t channels;
  int64_t size;
  ElementFunction combine;
  FoldFunction fold;
  ElementFunction divide;  // null for a maximum
  CopyFunction copy;
  uint64_t padding = 0;  // an element's bits
  uint64_t taps = 0;
  // Halves are pooled as float32, a row at a time.
  ElementFunction widen = nullptr;
  ElementFunction narrow = nullptr;

  int64_t pixel() const { return channels * size; }
  int64_t stored_pixel() const { return widen ? pixel() / 2 : pixel(); }
  // The padded row, the pooled one before its stride is applied, the divisors, and a row to narrow.
  int64_t scratch_size() const { return 2 * (width.padded() + width.output) * pixel(); }

  void fill(std::byte* to, const uint64_t& element, int64_t pixels) const {
    copy(to, &element, {1, pixels * channels, 0, 0, 0, size});
  }

  void combine_rows(const std::byte* image, int64_t z, int64_t y, std::byte* row, std::byte* spare) const {
    const std::byte* total = nullptr;
    for (int64_t i = 0; i < depth.window; ++i) {
      for (int64_t j = 0; j < height.window; ++j) {
        if (depth.source(z, i) < 0 || height.source(y, j) < 0) continue;
        const std::byte* next =
            image + (depth.source(z, i) * height.input + height.source(y, j)) * width.input * stored_pixel();
        if (widen) {
          widen(total ? spare : row, next, nullptr, nullptr, width.input * channels);
          next = total ? spare : row;
        }
        if (total) combine(row, total, next, nullptr, width.input * channels);
        total = total ? row : next;
      }
    }
    if (!total) return fill(row, padding, width.input);
    if (total != row) std::memcpy(row, total, width.input * pixel());
  }

  void combine_taps(const std::byte* row, std::byte* out, int64_t pixels) const {
    if (width.window == 1) std::memcpy(out, row, pixels * pixel());
    for (int64_t tap = 1; tap < width.window; ++tap) {
      combine(out, tap == 1 ? row : out, row + tap * width.dilation * pixel(), nullptr, pixels * channels);
    }
  }

  void pool_row(const std::byte* row, std::byte* spare, std::byte* out) const {
    const int64_t step = width.stride * pixel();
    if (width.stride == 1) return combine_taps(row, out, width.output);
    if (width.stride <= kMaxWastedStride && channels < kManyChannels) {
      combine_taps(row, spare, (width.output - 1) * width.stride + 1);
      return copy(out, spare, {width.output, channels, step, size, pixel(), size});
    }
    for (int64_t x = 0; x < width.output; ++x) {
      if (channels == 1 && width.dilation == 1) {
        fold(out + x * size, row + x * step, 1, width.window);
      } else {
        combine_taps(row + x * step, out + x * pixel(), 1);
      }
    }
  }

  void run(const std::byte* x, std::byte* y, std::byte* scratch, int64_t begin, int64_t end) const {
    std::byte* spare = scratch + width.padded() * pixel();
    std::byte* divisors = spare + width.padded() * pixel();
    fill(scratch, padding, width.padded());
    if (divide) fill(divisors, taps, width.output);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t plane = row / height.output;
      const std::byte* image =
          x + plane / depth.output * depth.input * height.input * width.input * stored_pixel();
      std::byte* stored = y + row * width.output * stored_pixel();
      std::byte* out = narrow ? divisors + width.output * pixel() : stored;
      combine_rows(image, plane % depth.output, row % height.output, scratch + width.before * pixel(), spare);
      pool_row(scratch, spare, out);
      if (divide) divide(out, out, divisors, nullptr, width.output * channels);
      if (narrow) narrow(stored, out, nullptr, nullptr, width.output * channels);
    }
  }
};

// What the step reads and what it writes. The largest of some codes stands for the largest of their reals.
std::pair<ValueId, ValueId> pooled_values(Planner& planner, const Node& node) {
  const std::optional<FixedCodes> before =
      node.op == Op::MaxPool ? match_dequantizing(planner.graph(), node.operands[0]) : std::nullopt;
  const std::optional<FixedCodes> after = before ? find_quantizing(planner, node.result()) : std::nullopt;
  if (!before || !after || !after->is_like(*before)) return {node.operands[0], node.result()};
  absorb_between(planner, node.result(), after->codes);
  return {before->codes, after->codes};
}

}  // namespace

void plan_pool(Planner& planner, const Node& node) {
  const size_t rank = planner.graph().rank(node.result());
  const size_t spatial = rank - 2;
  const auto [input, output] = pooled_values(planner, node);
  const AxisOrder given = planner.order_of(input);
  const bool planar = given.back() != 1;
  const AxisOrder order = planar ? row_major(rank) : channels_last(rank);
  const View x = planner.read_dense(input, order);
  const View result = planner.write(output, order);
  const DType dtype = working_dtype(x.dtype);

  std::array<PoolAxis, 3> axes;
  const Attributes& attrs = node.attrs;
  for (size_t i = 0; i < spatial; ++i) {
    axes[i + 3 - spatial] = {x.shape[i + 2],
                             result.shape[i + 2],
                             attrs.ints(Attr::Window)[i],
                             attrs.ints(Attr::Strides)[i],
                             attrs.ints(Attr::Dilations)[i],
                             attrs.ints(Attr::Pads)[i],
                             attrs.ints(Attr::Pads)[spatial + i]};
  }
  const bool is_max = node.op == Op::MaxPool;
  const Op op = is_max ? Op::Maximum : Op::Add;
  PoolKernel pool{axes[0],
                  axes[1],
                  axes[2],
                  planar ? 1 : x.shape[1],
                  itemsize(dtype),
                  element_function(op, dtype),
                  element_kernels().find_fold(op, dtype),
                  is_max ? nullptr : element_function(Op::Divide, dtype),
                  copy_kernels().find(itemsize(dtype))};
  if (is_half(x.dtype)) {
    pool.widen = cast_kernels().find(x.dtype, dtype);
    pool.narrow = cast_kernels().find(dtype, x.dtype);
  }
  const auto window = static_cast<double>(axes[0].window) * static_cast<double>(axes[1].window) *
                      static_cast<double>(axes[2].window);
  store_double(dtype, &pool.padding, is_max ? -INFINITY : 0);
  store_double(dtype, &pool.taps, window);
  // Padding is not bounded by any tensor's size.
  check_shape({pool.width.padded(), pool.channels, 32, planner.threads()});

  const int64_t rows = result.count() / (pool.width.output * pool.channels);
  const double cycles = static_cast<double>(result.count()) * window / 2;
  const int64_t tasks = std::min<int64_t>(rows, threads_for(planner.threads(), cycles));
  // A cache line apart, so that threads share none.
  const int64_t pitch = (pool.scratch_size() / 64 + 2) * 64;
  const Ref scratch = planner.scratch(tasks * pitch);
  planner.emit(std::string(info(node.op).name), [=, from = x.ref, to = result.ref](const Frame& frame) {
    parallel_tasks(frame.threads, tasks, [&](int64_t task) {
      pool.run(frame.at(from), frame.at(to), frame.at(scratch) + task * pitch, rows * task / tasks,
               rows * (task + 1) / tasks);
    });
  });
}

}  // namespace mg::cpu
