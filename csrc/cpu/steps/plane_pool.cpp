// Pooling of planar images, whose rows are too short to take one by one. A band of rows is copied with its
// padding, and each tap of the window is then one pass over the whole band.
#include <algorithm>
#include <cmath>

#include "cpu/copy_kernels.h"
#include "cpu/element_functions.h"
#include "cpu/linalg/conv.h"
#include "cpu/steps/layers.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kBandFloats = 1536;
constexpr int64_t kLongestRow = 512;
// Every position along a row is pooled, and some are kept.
constexpr int64_t kMostStride = 3;
constexpr int64_t kMostReach = 64;

struct PlanePool {
  ConvAxis y;
  ConvAxis x;
  bool is_max;
  int64_t pitch = x.source(x.output - 1, x.window - 1) + x.pad + 1;
  int64_t band_rows = std::min(y.output, kBandFloats / pitch);
  // The input's rows are dealt out by their remainder, so that a tap reads consecutive rows whatever the
  // stride.
  int64_t extra_rows = (y.window - 1) * y.dilation / y.stride;
  int64_t phase_floats = (band_rows + extra_rows) * pitch;
  ElementFunction combine = element_function(is_max ? Op::Maximum : Op::Add, DType::Float32);
  ElementFunction divide = element_function(Op::Divide, DType::Float32);
  CopyFunction copy = copy_kernels().find(kFloatBytes);

  void fill(float* to, float value, int64_t count) const {
    copy(to, &value, {1, count, 0, 0, 0, kFloatBytes});
  }
  void pad(float* to, int64_t count) const { fill(to, is_max ? -INFINITY : 0, count); }

  // The padding at the rows' ends is there already.
  void load_band(const float* plane, Range rows, float* phases) const {
    const int64_t count = rows.count + extra_rows;
    const int64_t width = std::min(x.input, pitch - x.pad);
    for (int64_t phase = 0; phase < y.stride; ++phase) {
      float* to = phases + phase * phase_floats;
      const int64_t top = y.source(rows.first, 0) + phase;
      const int64_t first = std::clamp<int64_t>(ceil_div(-top, y.stride), 0, count);
      const int64_t end = width > 0 ? std::clamp(ceil_div(y.input - top, y.stride), first, count) : first;
      pad(to, first * pitch);
      pad(to + end * pitch, (count - end) * pitch);
      if (first == end) continue;
      copy(to + first * pitch + x.pad, plane + (top + first * y.stride) * x.input,
           {end - first, width, y.stride * x.input * kFloatBytes, kFloatBytes, pitch * kFloatBytes,
            kFloatBytes});
    }
  }

  void pool_band(const float* phases, int64_t rows, const float* divisors, float* columns, float* windows,
                 float* out) const {
    const float* down = phases;
    for (int64_t reach = y.dilation; reach < y.window * y.dilation; reach += y.dilation, down = columns)
      combine(columns, down, phases + reach % y.stride * phase_floats + reach / y.stride * pitch, nullptr,
              rows * pitch);
    const float* across = down;
    for (int64_t reach = x.dilation; reach < x.window * x.dilation; reach += x.dilation, across = windows)
      combine(windows, across, down + reach, nullptr, rows * pitch - (x.window - 1) * x.dilation);
    copy(out, across,
         {rows, x.output, pitch * kFloatBytes, x.stride * kFloatBytes, x.output * kFloatBytes, kFloatBytes});
    if (!is_max) divide(out, out, divisors, nullptr, rows * x.output);
  }

  void run(const float* input, float* output, int64_t planes, int threads) const {
    const int64_t bands = ceil_div(y.output, band_rows);
    const int64_t floats = band_rows * pitch;
    const auto cycles = static_cast<double>(floats * (y.window + x.window + 2)) / 6;
    parallel_for(threads, planes * bands, cycles, [&](int64_t begin, int64_t end) {
      auto* divisors =
          reinterpret_cast<float*>(thread_scratch((3 * floats + y.stride * phase_floats) * kFloatBytes));
      float* phases = divisors + 3 * floats;
      fill(divisors, static_cast<float>(y.window * x.window), floats);
      pad(phases, y.stride * phase_floats);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t plane = task / bands;
        const int64_t top = task % bands * band_rows;
        const Range rows{top, std::min(band_rows, y.output - top)};
        load_band(input + plane * y.input * x.input, rows, phases);
        pool_band(phases, rows.count, divisors, divisors + floats, divisors + 2 * floats,
                  output + (plane * y.output + top) * x.output);
      }
    });
  }
};

}  // namespace

bool plan_plane_pool(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const ValueId operand = node.operands[0];
  if (graph.rank(operand) != 4 || graph.dtype(operand) != DType::Float32 || planner.deferred(operand))
    return false;
  const Shape shape = graph.shape(operand);
  ConvAxis axes[2];
  for (const size_t i : {0, 1}) {
    const auto along = [&](Attr attr) { return node.attrs.ints(attr)[i]; };
    axes[i] = {shape[2 + i],           graph.shape(node.result())[2 + i],
               along(Attr::Window),    along(Attr::Strides),
               along(Attr::Dilations), along(Attr::Pads)};
    if (axes[i].stride > kMostStride || axes[i].window * axes[i].dilation > kMostReach) return false;
  }
  if (axes[1].output * axes[1].stride > kLongestRow || planner.order_of(operand).back() == 1) return false;
  const PlanePool pool{axes[0], axes[1], node.op == Op::MaxPool};
  const Ref from = planner.read_dense(operand).ref;
  const Ref to = planner.write(node.result()).ref;
  planner.emit(std::string(info(node.op).name), [=, planes = shape[0] * shape[1]](const Frame& frame) {
    pool.run(frame.at<float>(from), frame.at<float>(to), planes, frame.threads);
  });
  return true;
}

}  // namespace mg::cpu
