// Convolution as a product of words: a row for each output pixel, which reads its window where it lies.
#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/narrow/patch.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

// A task's patch stays in its core's second-level cache while the weights pass.
constexpr int64_t kLargestPatch = 400 << 10;
constexpr int64_t kFewestRows = 64;
constexpr int64_t kCachedWeightBytes = 512 << 10;
// For the cost model.
constexpr double kTaskCycles = 1200;
constexpr double kNearBytesPerCycle = 32;
constexpr double kFarBytesPerCycle = 6;
constexpr double kFinishCycles = 4;  // for a vector

// How the result is cut into tasks.
struct Cut {
  PixelBox box;  // the first
  int64_t strips;
};

int64_t even_part(int64_t total, int64_t most) { return ceil_div(total, ceil_div(total, most)); }

// Of at most about this many pixels.
PixelBox box_of(const ConvShape& s, int64_t rows) {
  const int64_t width = s.x.output;
  if (rows < width) return {{0, 1}, {0, 1}, {0, std::min(round_up(even_part(width, rows), 16), width)}};
  if (rows < width * s.y.output) return {{0, 1}, {0, even_part(s.y.output, rows / width)}, {0, width}};
  return {{0, even_part(s.batch * s.z.output, rows / (width * s.y.output))}, {0, s.y.output}, {0, width}};
}

int64_t count_boxes(const ConvShape& s, const PixelBox& box) {
  return ceil_div(s.batch * s.z.output, box.planes.count) * ceil_div(s.y.output, box.lines.count) *
         ceil_div(s.x.output, box.pixels.count);
}

// In cycles, until the last thread is done.
double estimate(const NarrowPart::Problem& problem, const WordLayout& layout, const Cut& cut,
                int64_t patch_bytes) {
  const NarrowKernels& kernels = problem.kernels;
  const int64_t tasks =
      count_boxes(problem.shape, cut.box) * layout.sets * ceil_div(layout.strips, cut.strips);
  const auto rounds = static_cast<double>(ceil_div(tasks, problem.threads));
  const auto rows =
      static_cast<double>(round_up(cut.box.count(), std::max<int64_t>(2 * kernels.most_words, 6)));
  const auto columns = static_cast<double>(cut.strips * kernels.strip_columns);
  const double arithmetic = rows * columns *
                            (static_cast<double>(layout.words) / kernels.speed +
                             kFinishCycles / static_cast<double>(kernels.lanes));
  const auto weights = static_cast<double>(cut.strips * layout.strip_bytes);
  const double far_share = layout.bytes() <= kCachedWeightBytes ? 1 / rounds : 1;
  const double fetching = weights * (far_share / kFarBytesPerCycle + (1 - far_share) / kNearBytesPerCycle);
  // From layer to layer a thread keeps its pixels in its own cache, unless it shares them with other threads.
  const bool shares_pixels = cut.strips < layout.strips;
  const double moving =
      shares_pixels
          ? (static_cast<double>(patch_bytes) + rows * columns * static_cast<double>(layout.element_bytes)) /
                kFarBytesPerCycle
          : static_cast<double>(patch_bytes) / kNearBytesPerCycle;
  const double task =
      std::max(arithmetic, fetching) + std::min(arithmetic, fetching) / 2 + moving + kTaskCycles;
  if (tasks == 1 || problem.threads == 1) return rounds * task;
  // Cores rarely run at one speed, and the last task is time that the others spend waiting.
  return (rounds + 0.2) * task + kMinTaskCycles / 2;
}

Cut choose_cut(const NarrowPart::Problem& problem, const WordLayout& layout) {
  const ConvShape& s = problem.shape;
  const auto patch_bytes = [&](const PixelBox& box) { return Patch(problem, layout, box).bytes(); };
  int64_t most_rows = kMostWordRows;
  while (most_rows > kFewestRows && patch_bytes(box_of(s, most_rows)) > kLargestPatch) most_rows /= 2;
  Cut best{box_of(s, most_rows), layout.strips};
  double least = estimate(problem, layout, best, patch_bytes(best.box));
  const int64_t fewest_parts = ceil_div(s.output_pixels(), most_rows);
  int64_t last_count = 0;
  for (int64_t more = 0; problem.threads > 1 && more < 4 * problem.threads; ++more) {
    const PixelBox box = box_of(s, ceil_div(s.output_pixels(), fewest_parts + more));
    if (std::exchange(last_count, box.count()) == box.count()) continue;
    const int64_t bytes = patch_bytes(box);
    const int64_t pairs = ceil_div(layout.strips, 2);
    for (int64_t parts = 1; parts <= std::min<int64_t>(pairs, 4 * problem.threads); ++parts) {
      const Cut cut{box, std::min(2 * ceil_div(pairs, parts), layout.strips)};
      if (const double cycles = estimate(problem, layout, cut, bytes); cycles < least) {
        best = cut;
        least = cycles;
      }
    }
  }
  return best;
}

bool are_finite(const uint16_t* bfloats, int64_t count) {
  int16_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, static_cast<int16_t>(bfloats[i] & 0x7FFF));
  return largest < 0x7F80;
}

class WordProduct final : public NarrowPart {
 public:
  explicit WordProduct(const Problem& problem)
      : NarrowPart(problem),
        layout_(problem_),
        cut_(choose_cut(problem_, layout_)),
        patch_(problem_, layout_, cut_.box),
        segments_(patch_.segments()),
        column_parts_(ceil_div(layout_.strips, cut_.strips)) {}

  std::string weight_form() const override { return layout_.name(); }
  int64_t weight_bytes() const override { return layout_.bytes(); }
  WordWeights pack(const Filters& filters, std::byte* memory, int threads) const override {
    return layout_.pack(filters, memory, threads);
  }
  int64_t tasks() const override {
    return count_boxes(problem_.shape, cut_.box) * layout_.sets * column_parts_;
  }

  void run(const WordWeights& weights, const NarrowOperands& operands, int64_t task) const override {
    const int64_t set = task / column_parts_ % layout_.sets;
    const int64_t strip = task % column_parts_ * cut_.strips;
    const PixelBox box = locate(task / column_parts_ / layout_.sets);
    const int64_t width = problem_.kernels.strip_columns;
    const Range channels{set * layout_.columns + strip * width,
                         std::min(cut_.strips * width, layout_.columns - strip * width)};
    const int64_t terms_size = term_bytes(channels.count);
    std::byte* terms = thread_scratch(terms_size + (patch_.is_staged() ? patch_.bytes() : 0));
    std::byte* staged = terms + terms_size;
    const std::byte* image = operands.input + set * layout_.channels * problem_.image.channel_stride;
    const bool is_signed = problem_.image.dtype == DType::Int8;
    const int32_t zero_point = operands.zero_point + (!patch_.flips() ? 0 : is_signed ? 128 : -128);
    WordRow rows[kMostWordRows];
    patch_.list_rows(box, rows);
    const int64_t index = set * layout_.strips + strip;
    WordBlock block{patch_.is_staged() ? staged : image,
                    is_signed != patch_.flips(),
                    patch_.row_stride(),
                    segments_.data(),
                    std::ssize(segments_),
                    layout_.segment_words,
                    weights.data + index * layout_.strip_bytes,
                    layout_.strip_bytes,
                    weights.spills.empty() ? nullptr : &weights.spills[index],
                    {rows, box.count(), channels.count,
                     make_terms(weights, operands, zero_point, channels, terms), operands.finish}};
    skip_columns(block.target.finish, channels.first);
    const auto stage = [&] { patch_.stage(box, image, operands.zero_point, staged); };
    if (layout_.merged > 1 && !has_bytes()) return multiply_merged_floats(block, box, staged, stage);
    if (patch_.is_staged()) stage();
    int32_t row_sums[kMostWordRows];
    if (!weights.ones.empty()) {
      sum_rows(block, weights, row_sums);
      block.target.terms.row_sums = row_sums;
    }
    problem_.kernels.multiply(block);
  }

 private:
  PixelBox locate(int64_t index) const {
    const auto take = [&index](int64_t size, int64_t total) {
      const int64_t parts = ceil_div(total, size);
      const int64_t first = index % parts * size;
      index /= parts;
      return Range{first, std::min(size, total - first)};
    };
    const ConvShape& s = problem_.shape;
    const Range pixels = take(cut_.box.pixels.count, s.x.output);
    const Range lines = take(cut_.box.lines.count, s.y.output);
    return {take(cut_.box.planes.count, s.batch * s.z.output), lines, pixels};
  }

  static void skip_columns(Finish& finish, int64_t count) {
    finish.result += count * itemsize(finish.dtype);
    if (finish.residual) finish.residual += count * itemsize(finish.residual_dtype);
  }

  void sum_rows(WordBlock block, const WordWeights& weights, int32_t* sums) const {
    static constexpr int32_t kNoOffsets[kWidestStrip] = {};
    WordRow rows[kMostWordRows];
    for (int64_t i = 0; i < block.target.row_count; ++i) rows[i] = {block.target.rows[i].source, i};
    block.b = weights.ones.data();
    block.spills = nullptr;
    block.target = {rows,
                    block.target.row_count,
                    1,
                    {.offsets = kNoOffsets},
                    {.result = reinterpret_cast<std::byte*>(sums), .dtype = DType::Int32}};
    problem_.kernels.multiply(block);
  }

  // A weight of zero does not hide an element that is not finite. So if there is one, each group is
  // multiplied with the others' channels cleared.
  template <class Stage>
  void multiply_merged_floats(WordBlock block, const PixelBox& box, std::byte* staged,
                              const Stage& stage) const {
    const int64_t bytes = patch_.bytes();
    if (box.count() < cut_.box.count()) std::memset(staged, 0, bytes);
    stage();
    if (are_finite(reinterpret_cast<const uint16_t*>(staged), bytes / 2))
      return problem_.kernels.multiply(block);
    const int64_t group_bytes = layout_.channels / layout_.merged * layout_.element_bytes;
    const int64_t columns = block.target.columns = layout_.columns / layout_.merged;
    for (int64_t group = 0; group < layout_.merged; ++group) {
      stage();
      for (std::byte* pixel = staged; pixel < staged + bytes; pixel += layout_.tap_bytes) {
        std::fill(pixel, pixel + group * group_bytes, std::byte{});
        std::fill(pixel + (group + 1) * group_bytes, pixel + layout_.tap_bytes, std::byte{});
      }
      problem_.kernels.multiply(block);
      block.b += columns * problem_.kernels.fewest_words * kWordSize;
      if (block.target.terms.bias) block.target.terms.bias += columns;
      skip_columns(block.target.finish, columns);
    }
  }

  WordLayout layout_;
  Cut cut_;
  Patch patch_;
  std::vector<int64_t> segments_;
  int64_t column_parts_;
};

}  // namespace

std::shared_ptr<const NarrowPart> plan_word_product(const NarrowPart::Problem& problem) {
  return std::make_shared<WordProduct>(problem);
}

}  // namespace mg::cpu
