// Layer norm and RMS norm. Halves are widened and narrowed a few rows at a time.
#include <algorithm>

#include "cpu/element_functions.h"
#include "cpu/norm_kernels.h"
#include "cpu/steps/steps.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kTileFloats = 2048;

struct NormStep {
  int64_t rows;
  int64_t columns;
  float epsilon;
  Ref x;
  Ref residual;
  Ref scale;
  Ref bias;
  // The result, in either form or in both.
  Ref wide;
  Ref half;
  ElementFunction widen = nullptr;
  ElementFunction narrow = nullptr;

  void run_rows(const Frame& frame, int64_t first, int64_t count, float* tile) const {
    const int64_t start = first * columns;
    const auto floats = [&](Ref ref) {
      return ref.block == kNoBlock ? nullptr : frame.at<float>(ref) + start;
    };
    if (widen) widen(tile, frame.at<uint16_t>(x) + start, nullptr, nullptr, count * columns);
    float* y = wide.block == kNoBlock ? tile : floats(wide);
    norm_kernels().norm({widen ? tile : floats(x), floats(residual), frame.at<float>(scale),
                         frame.at<float>(bias), y, count, columns, epsilon});
    if (narrow) narrow(frame.at<uint16_t>(half) + start, y, nullptr, nullptr, count * columns);
  }

  void operator()(const Frame& frame) const {
    parallel_for(frame.threads, rows, 80 + static_cast<double>(columns), [&](int64_t row, int64_t end) {
      if (!narrow) return run_rows(frame, row, end - row, nullptr);
      const int64_t most = std::max<int64_t>(kTileFloats / columns, 1);
      auto* tile = reinterpret_cast<float*>(thread_scratch(most * columns * sizeof(float)));
      for (; row < end; row += most) run_rows(frame, row, std::min(most, end - row), tile);
    });
  }
};

// A user that rounds the value to a half, as for a product.
const Node* find_narrowing(const Planner& planner, ValueId value) {
  for (const Node* user : planner.users(value)) {
    if (user->op == Op::Cast && is_half(planner.graph().dtype(user->result()))) return user;
  }
  return nullptr;
}

}  // namespace

void plan_norm(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const Node* sum = planner.deferred(node.operands[0]);
  const ValueId input = (sum ? *sum : node).operands[0];
  const AxisOrder order = with_innermost(planner, input, static_cast<int64_t>(graph.rank(input)) - 1);
  const View x = planner.read_dense(input, order);
  const View residual = sum ? planner.read_dense(sum->operands[1], order) : View{};
  NormStep step{x.count() / x.shape.back(),
                x.shape.back(),
                static_cast<float>(node.attrs.real(Attr::Epsilon)),
                x.ref,
                residual.ref,
                read_working(planner, node.operands[1], {0}).ref,
                node.op == Op::LayerNorm ? read_working(planner, node.operands[2], {0}).ref : Ref{}};
  const auto write = [&](ValueId value) {
    const View result = planner.write(value, order);
    planner.allow_in_place(result, x);
    if (sum) planner.allow_in_place(result, residual);
    if (is_half(result.dtype)) step.narrow = cast_kernels().find(DType::Float32, result.dtype);
    (is_half(result.dtype) ? step.half : step.wide) = result.ref;
  };
  if (is_half(x.dtype)) step.widen = cast_kernels().find(x.dtype, DType::Float32);
  const Node* cast = is_half(x.dtype) ? nullptr : find_narrowing(planner, node.result());
  if (!cast || planner.sole_user(node.result()) != cast) write(node.result());
  if (cast) {
    planner.absorb(*cast);
    write(cast->result());
  }
  planner.emit((sum ? "add+" : "") + std::string(info(node.op).name) + (cast ? "+cast" : ""), step);
}

}  // namespace mg::cpu
