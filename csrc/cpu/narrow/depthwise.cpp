// Depthwise convolution. The kernel is told where each tap of each pixel lies, be it in the padding.
#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "cpu/narrow/part.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int kPartsPerThread = 2;
constexpr int64_t kLineBytes = 64;
// The kernel takes this many pixels together.
constexpr int64_t kPixelGroup = 4;

class NarrowDepthwise final : public NarrowPart {
 public:
  explicit NarrowDepthwise(const Problem& problem)
      : NarrowPart(problem),
        is_run_(problem.shape.x.dilation == 1 && problem.shape.x.stride < problem.shape.x.window) {
    const ConvShape& s = problem.shape;
    const double cycles = static_cast<double>(s.output_pixels() * s.groups) *
                          static_cast<double>(s.taps() + 4) / static_cast<double>(2 * problem.kernels.lanes);
    const int wanted = problem.threads == 1 ? 1 : threads_for(problem.threads * kPartsPerThread, cycles);
    const int64_t parts = wanted > problem.threads ? wanted - wanted % problem.threads : wanted;
    const int64_t pixels = ceil_div(s.output_pixels(), parts);
    task_pixels_ = round_up(pixels, pixels < s.x.output ? kPixelGroup : s.x.output);
  }

  std::string weight_form() const override { return "depthwise " + std::to_string(problem_.shape.taps()); }
  int64_t weight_bytes() const override {
    return round_up(problem_.shape.groups, problem_.kernels.lanes) * problem_.shape.taps() * kWordSize;
  }
  int64_t tasks() const override { return ceil_div(problem_.shape.output_pixels(), task_pixels_); }

  WordWeights pack(const Filters& filters, std::byte* memory, int /*threads*/) const override {
    const ConvShape& s = problem_.shape;
    const int64_t lanes = problem_.kernels.lanes;
    WordWeights weights{memory};
    if (has_bytes()) weights.column_sums.resize(s.groups);
    std::memset(memory, 0, weight_bytes());
    for (int64_t tap = 0; tap < s.taps(); ++tap) {
      const int64_t line = tap / s.x.window;
      const int64_t offset = filters.taps.at(line / s.y.window, line % s.y.window, tap % s.x.window);
      for (int64_t c = 0; c < s.groups; ++c) {
        const std::byte* from = filters.data + (c * filters.group_stride + offset) * itemsize(filters.dtype);
        std::byte* to = memory + ((c / lanes * s.taps() + tap) * lanes + c % lanes) * kWordSize;
        if (has_bytes()) {
          const int32_t weight =
              code_at(from, filters.dtype) - code_at(filters.zero_points + c, filters.dtype);
          weights.column_sums[c] += weight;
          std::memcpy(to, &weight, kWordSize);
        } else {
          const auto weight = static_cast<float>(load_double(filters.dtype, from));
          std::memcpy(to, &weight, kWordSize);
        }
      }
    }
    return weights;
  }

  void run(const WordWeights& weights, const NarrowOperands& operands, int64_t task) const override {
    const ConvShape& s = problem_.shape;
    const int64_t width = is_run_ ? s.x.window : 1;
    const int64_t step = is_run_ ? s.x.stride : 1;
    const int64_t line_entries = (kDepthwisePixels - 1) * step + width;
    const int64_t table_bytes =
        round_up(s.taps() / width * line_entries * static_cast<int64_t>(sizeof(void*)), kLineBytes);
    const int64_t pixel_bytes = s.groups * itemsize(problem_.image.dtype);
    std::byte* scratch = thread_scratch(table_bytes + term_bytes(s.groups) + pixel_bytes);
    auto** sources = reinterpret_cast<const std::byte**>(scratch);
    std::byte* padding = scratch + table_bytes + term_bytes(s.groups);
    std::memset(padding, operands.zero_point, pixel_bytes);
    WordRow rows[kDepthwisePixels];
    DepthwiseBlock block{
        sources,
        s.taps() / width,
        line_entries,
        width,
        step,
        problem_.image.dtype == DType::Int8,
        weights.data,
        {rows, 0, s.groups,
         make_terms(weights, operands, operands.zero_point, {0, s.groups}, scratch + table_bytes),
         operands.finish}};
    const int64_t end = std::min((task + 1) * task_pixels_, s.output_pixels());
    for (int64_t first = task * task_pixels_; first < end; first += block.target.row_count) {
      const int64_t count = std::min({kDepthwisePixels, end - first, s.x.output - first % s.x.output});
      block.target.row_count = count;
      list_pixels(block, operands.input, padding, {first, count}, sources, rows);
      prefetch_lines(block, first == task * task_pixels_ ? block.lines : s.y.stride);
      problem_.kernels.depthwise(block);
    }
  }

 private:
  // The kernel takes a few channels of each pixel at a time, which the processor cannot foresee. Only the
  // window's last lines are new to this core.
  [[gnu::always_inline]] void prefetch_lines(const DepthwiseBlock& block, int64_t count) const {
    const int64_t pixel_bytes = problem_.shape.groups * itemsize(problem_.image.dtype);
    const int64_t entries = (block.target.row_count - 1) * block.step + block.width;
    for (int64_t line = std::max<int64_t>(block.lines - count, 0); line < block.lines; ++line) {
      const std::byte* const* pixels = block.sources + line * block.line_entries;
      for (int64_t i = 0; i < entries; ++i) {
        for (int64_t byte = 0; byte < pixel_bytes; byte += kLineBytes) __builtin_prefetch(pixels[i] + byte);
      }
    }
  }

  // The pixels lie in one line.
  void list_pixels(const DepthwiseBlock& block, const std::byte* input, const std::byte* padding,
                   Range pixels, const std::byte** sources, WordRow* rows) const {
    const ConvShape& s = problem_.shape;
    const NarrowImage& image = problem_.image;
    const ResultGrid& grid = problem_.grid;
    const int64_t line = pixels.first / s.x.output;
    const int64_t plane = line / s.y.output;
    const int64_t batch = plane / s.z.output;
    const int64_t z = plane % s.z.output;
    const int64_t y = line % s.y.output;
    const int64_t x = pixels.first % s.x.output;
    const int64_t place = grid.start + batch * grid.batch_stride + grid.pixels.at(z, y, x);
    for (int64_t i = 0; i < pixels.count; ++i) rows[i] = {0, place + i * grid.pixels.x};
    const int64_t entries = (round_up(pixels.count, kPixelGroup) - 1) * block.step + block.width;
    const int64_t runs = s.x.window / block.width;
    // From one entry to the next. An axis with one output may have any stride.
    const int64_t spacing = is_run_ ? 1 : s.x.stride;
    const int64_t step = std::min(spacing, s.x.input) * image.pixels.x;
    for (int64_t run = 0; run < runs; ++run) {
      const int64_t start = s.x.source(x, run);
      const auto [begin, count] = entries_inside(s.x, start, spacing, entries);
      const std::byte** table = sources + run * block.line_entries;
      for (int64_t tap_z = 0; tap_z < s.z.window; ++tap_z) {
        for (int64_t tap_y = 0; tap_y < s.y.window; ++tap_y, table += runs * block.line_entries) {
          const int64_t deep = s.z.source(z, tap_z);
          const int64_t down = s.y.source(y, tap_y);
          const int64_t inside = s.z.contains(deep) && s.y.contains(down) ? count : 0;
          std::fill_n(table, begin, padding);
          std::fill(table + begin + inside, table + entries, padding);
          if (inside == 0) continue;
          const std::byte* from =
              input + batch * image.batch_stride + image.pixels.at(deep, down, start + begin * spacing);
          for (int64_t i = 0; i < inside; ++i) table[begin + i] = from + i * step;
        }
      }
    }
  }

  // Whether neighbouring windows share the entries of the table.
  bool is_run_;
  int64_t task_pixels_;
};

}  // namespace

std::shared_ptr<const NarrowPart> plan_narrow_depthwise(const NarrowPart::Problem& problem) {
  const ConvShape& s = problem.shape;
  if (s.groups == 1 || s.groups != s.in_channels || s.groups != s.out_channels ||
      problem.image.channel_stride != itemsize(problem.image.dtype)) {
    return nullptr;
  }
  return std::make_shared<NarrowDepthwise>(problem);
}

}  // namespace mg::cpu
