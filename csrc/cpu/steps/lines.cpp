// Ops that treat each line along one axis by itself: softmax, running totals and argmax.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/element.h"
#include "cpu/element_functions.h"
#include "cpu/kernels/layers/search.h"
#include "cpu/loop_nest.h"
#include "cpu/norm_kernels.h"
#include "cpu/steps/steps.h"
#include "cpu/thread_pool.h"
#include "eval/eval.h"

namespace mg::cpu {
namespace {

using SearchFunction = int64_t (*)(const void* values, int64_t count);
using ScanFunction = void (*)(void* out, const void* values, int64_t count);

template <class T, bool Largest>
int64_t first_best(const void* values, int64_t count) {
  const T* x = static_cast<const T*>(values);
  int64_t best = 0;
  T top = x[0];
  for (int64_t i = 0; i < count; ++i) {
    if (std::isnan(x[i])) return i;
    // As arithmetic, since a branch on this would often be mispredicted.
    best = std::max(best, i * (Largest ? x[i] > top : x[i] < top));
    top = Largest ? std::max(top, x[i]) : std::min(top, x[i]);
  }
  return best;
}

// Finds the best block with vector folds, then the best element in it.
struct ArgReduction {
  static constexpr int64_t kBlocks = 128;

  SearchFunction search;
  FoldFunction fold;
  int64_t size;

  int64_t operator()(const std::byte* line, int64_t length) const {
    if (length < 64) return search(line, length);
    // Balances the scalar search of one block against that of the blocks' tops.
    const int64_t block = length < 1024 ? 32 : length < 16384 ? 64 : 256;
    // The first entry is the best so far, and wins ties.
    alignas(64) std::byte tops[(kBlocks + 1) * 8];
    std::memcpy(tops, line, size);
    int64_t best = 0;
    for (int64_t start = 0; start < length;) {
      const int64_t width = std::min(block, length - start);
      const int64_t blocks = std::min(kBlocks, (length - start) / width);
      fold(tops + size, line + start * size, blocks, width);
      if (const int64_t found = search(tops, blocks + 1); found > 0) {
        best = start + (found - 1) * width;
        std::memcpy(tops, tops + found * size, size);
      }
      start += blocks * width;
    }
    return best + search(line + best * size, std::min(block, length - best));
  }
};

// Floats run in double, so that a long sum does not stall; integers in uint64, which wraps.
template <class T, bool Product>
void scan(void* out, const void* values, int64_t count) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
  Wide total = Product ? 1 : static_cast<Wide>(-0.0);
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<Wide>(static_cast<const T*>(values)[i]);
    total = Product ? total * x : total + x;
    static_cast<T*>(out)[i] = static_cast<T>(total);
  }
}

}  // namespace

AxisOrder with_innermost(Planner& planner, ValueId value, int64_t axis) {
  AxisOrder order = planner.order_of(value);
  order.erase(std::find(order.begin(), order.end(), axis));
  order.push_back(axis);
  return order;
}

Lines read_lines(Planner& planner, ValueId value, int64_t axis) {
  AxisOrder order = with_innermost(planner, value, axis);
  View view = read_working(planner, value, order);
  const int64_t length = view.shape[axis];
  const int64_t count = view.count() / length;
  return {std::move(view), std::move(order), count, length};
}

void plan_softmax(Planner& planner, const Node& node) {
  const Lines x = read_lines(planner, node.operands[0], node.attrs.integer(Attr::Axis));
  const WorkingResult result(planner, node.result(), x.order);
  planner.allow_in_place(result.view(), x.view);
  result.emit("softmax", [from = x.view.ref, to = result.view().ref, rows = x.count,
                          n = x.length](const Frame& frame) {
    parallel_for(frame.threads, rows, 60 + 1.5 * static_cast<double>(n), [&](int64_t begin, int64_t end) {
      norm_kernels().softmax(frame.at<float>(from) + begin * n, frame.at<float>(to) + begin * n, end - begin,
                             n);
    });
  });
}

void plan_arg_reduction(Planner& planner, const Node& node) {
  const int64_t axis = node.attrs.integer(Attr::Axis);
  const Lines x = read_lines(planner, node.operands[0], axis);
  const bool largest = node.op == Op::ArgMax;
  const SearchFunction search = visit_dtype(x.view.dtype, [&]<class T>(T) -> SearchFunction {
    if constexpr (!kIsHalf<T>) return largest ? first_best<T, true> : first_best<T, false>;
    return nullptr;
  });
  const ArgReduction find{search,
                          element_kernels().find_fold(largest ? Op::Maximum : Op::Minimum, x.view.dtype),
                          itemsize(x.view.dtype)};
  const Ref to =
      planner.write(node.result(), node.attrs.flag(Attr::KeepDims) ? x.order : without_axes(x.order, {axis}))
          .ref;
  const bool goes_across = x.view.dtype == DType::Float32 && x.length < 128 && x.count >= 8;
  planner.emit(std::string(info(node.op).name), [find, goes_across, largest, from = x.view.ref, to,
                                                 rows = x.count, n = x.length](const Frame& frame) {
    parallel_for(frame.threads, rows, 20 + static_cast<double>(n) / 2, [&](int64_t begin, int64_t end) {
      if (goes_across) {
        return search_kernels().first_best(frame.at<float>(from) + begin * n, end - begin, n, largest,
                                           frame.at<int64_t>(to) + begin);
      }
      for (int64_t row = begin; row < end; ++row)
        frame.at<int64_t>(to)[row] = find(frame.at(from) + row * n * find.size, n);
    });
  });
}

void plan_cumulative(Planner& planner, const Node& node) {
  const int64_t axis = node.attrs.integer(Attr::Axis);
  const AxisOrder order = planner.order_of(node.operands[0]);
  const View x = read_working(planner, node.operands[0], order);
  const WorkingResult result(planner, node.result(), order);
  planner.allow_in_place(result.view(), x);
  const int64_t length = x.shape[axis];
  const int64_t inner = result.view().strides[axis];
  const int64_t outer = x.count() / (length * inner);
  const int64_t size = itemsize(x.dtype);
  const ElementFunction combine = element_function(reduction_step(node.op), x.dtype);
  const ScanFunction scan_line = visit_dtype(x.dtype, [&]<class T>(T) -> ScanFunction {
    if constexpr (!kIsHalf<T>) return node.op == Op::CumulativeProd ? scan<T, true> : scan<T, false>;
    return nullptr;
  });
  // With axes inside, a strip of neighbouring lines advances together.
  const int64_t strip = std::min(inner, 4096 / size);
  const int64_t strips = divide_rounding_up(inner, strip);
  result.emit(std::string(info(node.op).name), [=, from = x.ref, to = result.view().ref](const Frame& frame) {
    parallel_for(frame.threads, outer * strips, static_cast<double>(length * (12 + strip)) / 4,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t task = begin; task < end; ++task) {
                     const int64_t column = task % strips * strip;
                     const int64_t offset = (task / strips * length * inner + column) * size;
                     const std::byte* in = frame.at(from) + offset;
                     std::byte* out = frame.at(to) + offset;
                     if (inner == 1) {
                       scan_line(out, in, length);
                       continue;
                     }
                     const int64_t width = std::min(strip, inner - column);
                     const int64_t pitch = inner * size;
                     std::memmove(out, in, width * size);
                     for (int64_t i = 1; i < length; ++i)
                       combine(out + i * pitch, out + (i - 1) * pitch, in + i * pitch, nullptr, width);
                   }
                 });
  });
}

}  // namespace mg::cpu
