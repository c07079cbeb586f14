#include <algorithm>

#include "cpu/copy_kernels.h"
#include "cpu/kernels/layers/sampling.h"
#include "cpu/loop_nest.h"
#include "cpu/steps/layers.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
// Along the innermost axis, this many lines are transposed together, so that they can be summed as vectors.
constexpr int64_t kBandLines = 16;
constexpr int64_t kMostBandFloats = 128 << 10;

// x is [lines, extent, width], and the result [lines, points, width].
struct WeightedGather {
  WeightedRows shape;
  int64_t lines;
  int64_t extent;
  Ref x;
  Ref indices;
  Ref weights;
  Ref result;

  bool suits_bands() const {
    return shape.width == 1 && lines >= kBandLines &&
           (extent + shape.points) * kBandLines <= kMostBandFloats &&
           extent <= 2 * shape.terms * shape.points;
  }

  void sum(const Frame& frame, const float* rows, int64_t width, int64_t first, int64_t count,
           float* to) const {
    sampling_kernels().sum_rows({rows, width, frame.at<int64_t>(indices) + first,
                                 frame.at<float>(weights) + first, shape.terms, shape.points, count,
                                 shape.skips_zeros, to});
  }

  void sum_band(const Frame& frame, int64_t line) const {
    const int64_t count = std::min(kBandLines, lines - line);
    const int64_t points = shape.points;
    auto* band = reinterpret_cast<float*>(thread_scratch((extent + points) * count * kFloatBytes));
    float* sums = band + extent * count;
    const CopyFunction copy = copy_kernels().find(kFloatBytes);
    copy(band, frame.at<float>(x) + line * extent,
         {extent, count, kFloatBytes, extent * kFloatBytes, count * kFloatBytes, kFloatBytes});
    sum(frame, band, count, 0, points, sums);
    copy(frame.at<float>(result) + line * points, sums,
         {count, points, kFloatBytes, count * kFloatBytes, points * kFloatBytes, kFloatBytes});
  }

  void operator()(const Frame& frame) const {
    const int64_t points = shape.points;
    if (suits_bands()) {
      const auto cycles = static_cast<double>(8 * extent + (8 + 2 * shape.terms) * points);
      return parallel_for(frame.threads, divide_rounding_up(lines, kBandLines), cycles,
                          [&](int64_t begin, int64_t end) {
                            for (int64_t band = begin; band < end; ++band) sum_band(frame, band * kBandLines);
                          });
    }
    const double cycles = static_cast<double>(shape.terms + 1) * (2 + static_cast<double>(shape.width) / 8);
    parallel_for(frame.threads, lines * points, cycles, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t count = std::min(end - begin, points - begin % points);
        sum(frame, frame.at<float>(x) + begin / points * extent * shape.width, shape.width, begin % points,
            count, frame.at<float>(result) + begin * shape.width);
        begin += count;
      }
    });
  }
};

}  // namespace

void plan_weighted_gather(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const int64_t axis = node.attrs.integer(Attr::Axis);
  const View indices = planner.read_dense(node.operands[1]);
  const View weights = read_working(planner, node.operands[2], row_major(indices.rank()));
  // One axis of points leaves the axes as they are, so the result can keep x's order.
  const bool keeps_order = indices.rank() == 2 && graph.rank(node.operands[0]) > 2;
  const AxisOrder order =
      keeps_order ? planner.order_of(node.operands[0]) : row_major(graph.rank(node.operands[0]));
  const View x = read_working(planner, node.operands[0], order);
  const WorkingResult result(planner, node.result(),
                             keeps_order ? order : row_major(graph.rank(node.result())));
  const int64_t width = View::dense({}, x.dtype, x.shape, order).strides[axis];
  const WeightedRows shape{.width = width,
                           .terms = indices.shape[0],
                           .points = indices.count() / indices.shape[0],
                           .skips_zeros = node.attrs.flag(Attr::SkipZeros)};
  result.emit("weighted_gather", WeightedGather{shape, x.count() / (x.shape[axis] * width), x.shape[axis],
                                                x.ref, indices.ref, weights.ref, result.view().ref});
}

}  // namespace mg::cpu
