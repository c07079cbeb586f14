// All the steps of a recurrent layer: for each, one product with the packed weight, and then the gates.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/host.h"
#include "cpu/constant_expression.h"
#include "cpu/contractions/weights.h"
#include "cpu/kernels/layers/cells.h"
#include "cpu/linalg/gemm.h"
#include "cpu/linalg/packing.h"
#include "cpu/steps/layers.h"
#include "cpu/thread_pool.h"

namespace mg::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kStepsPerInterruptCheck = 256;

// The product of the state with some rows of the weight, and the cell's function that follows it.
struct CellPart {
  Range rows;
  CellFunction function;
  Gemm shape;
  GemmPlan plan;
  int64_t offset;  // of its panels among the packed weights

  // Every other step takes the weights backwards, and so starts with those that are still in the cache.
  void multiply(const Gemm& gemm, bool backwards) const {
    const int64_t shares = std::min<int64_t>(plan.threads(), plan.tasks());
    parallel_tasks(plan.threads(), shares, [&](int64_t share) {
      const int64_t begin = plan.tasks() * share / shares;
      const int64_t end = plan.tasks() * (share + 1) / shares;
      for (int64_t task = begin; task < end; ++task)
        plan.run(gemm, backwards ? begin + end - 1 - task : task);
    });
  }
};

struct RecurrentLayer {
  int64_t steps;
  int64_t batch;
  int64_t size;
  int64_t features;
  int64_t states;
  bool reverse;
  std::array<int64_t, 4> gates{};
  std::vector<CellPart> parts;
  int64_t weight_bytes = 0;
  std::shared_ptr<const std::byte> constant_weights;
  Ref input, fed_weights, bias, initial, lengths, scratch, result;

  void add_part(Range rows, CellFunction function, int threads) {
    const Gemm shape{nullptr, size,
                     batch,   packed_layout(strided_matrix(nullptr, size, rows.count, 1, size)),
                     nullptr, features};
    parts.push_back({rows, function, shape, GemmPlan(shape, threads), weight_bytes});
    weight_bytes += packed_bytes(shape.b);
  }

  void pack_weights(const float* weights, std::byte* to, int threads) const {
    for (const CellPart& part : parts)
      pack(strided_matrix(weights + part.rows.first * size, size, part.rows.count, 1, size), to + part.offset,
           threads);
  }

  // The state lives in the result's last rows. A part that is not the last leaves its output for the next.
  void run_step(const Frame& frame, int64_t time) const {
    float* const outputs = frame.at<float>(result) + time * batch * size;
    float* const hidden = frame.at<float>(result) + steps * batch * size;
    const int64_t* const ends = frame.at<int64_t>(lengths);
    for (const CellPart& part : parts) {
      Gemm gemm = part.shape;
      gemm.a = &part == parts.data() ? hidden : outputs;
      gemm.b.data = (constant_weights ? constant_weights.get() : frame.at(fed_weights)) + part.offset;
      gemm.c = frame.at<float>(scratch) + part.rows.first;
      gemm.epilogue.bias = frame.at<float>(bias) + part.rows.first;
      part.multiply(gemm, time % 2 == 1);
      parallel_for(frame.threads, batch, 2 * static_cast<double>(features), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          float* const output = outputs + row * size;
          if (ends && time >= ends[row]) {
            std::fill_n(output, size, 0.0F);
            continue;
          }
          part.function({frame.at<float>(input) + (time * batch + row) * features,
                         frame.at<float>(scratch) + row * features, gates.data(), size, hidden + row * size,
                         states == 2 ? hidden + (batch + row) * size : nullptr, output});
          if (&part == &parts.back()) std::copy_n(output, size, hidden + row * size);
        }
      });
    }
  }

  void operator()(const Frame& frame) const {
    std::copy_n(frame.at<float>(initial), states * batch * size,
                frame.at<float>(result) + steps * batch * size);
    for (int64_t step = 0; step < steps; ++step) {
      if ((step + 1) % kStepsPerInterruptCheck == 0) check_interrupt();
      run_step(frame, reverse ? steps - 1 - step : step);
    }
  }
};

void choose_parts(RecurrentLayer& layer, const Attributes& attrs, int threads) {
  const std::string& mode = attrs.text(Attr::Mode);
  const std::string& order = attrs.text(Attr::Order);
  const std::string_view letters = mode == "lstm" ? "ifgo" : order.size() == 3 ? "rzn" : "h";
  for (size_t i = 0; i < letters.size(); ++i)
    layer.gates[i] = static_cast<int64_t>(order.find(letters[i])) * layer.size;
  const CellKernels& cells = cell_kernels();
  if (mode == "gru_reset_before") {
    layer.add_part({0, 2 * layer.size}, cells.reset_state, threads);
    return layer.add_part({2 * layer.size, layer.size}, cells.gru_after_reset, threads);
  }
  const CellFunction cell = mode == "lstm"   ? cells.lstm
                            : mode == "gru"  ? cells.gru
                            : mode == "tanh" ? cells.tanh
                                             : cells.relu;
  layer.add_part({0, layer.features}, cell, threads);
}

void prepare_weights(Planner& planner, ValueId value, RecurrentLayer& layer) {
  const int threads = planner.threads();
  if (!is_constant_expression(planner.graph(), value)) {
    const Ref source = read_working(planner, value, row_major(2)).ref;
    layer.fed_weights = planner.scratch(layer.weight_bytes);
    return planner.emit("pack weights", [=](const Frame& frame) {
      layer.pack_weights(frame.at<float>(source), frame.at(layer.fed_weights), threads);
    });
  }
  const ConstantExpression weights(planner.graph(), value);
  const std::string form = str(weights.key(), "recurrent ", layer.parts.size());
  layer.constant_weights = planner.weights().get<std::byte>(weights.largest_constant(), form, [&] {
    std::shared_ptr<std::byte> packed = allocate_weights(layer.weight_bytes);
    layer.pack_weights(weights.evaluate(DType::Float32, threads).as<float>(), packed.get(), threads);
    weights.release_sources();
    return packed;
  });
}

}  // namespace

void plan_recurrent(Planner& planner, const Node& node) {
  const View x = read_working(planner, node.operand("x"), row_major(3));
  const View state = read_working(planner, node.operand("state"), row_major(3));
  RecurrentLayer layer{x.shape[0], x.shape[1],     state.shape[2],
                       x.shape[2], state.shape[0], node.attrs.flag(Attr::Reverse)};
  choose_parts(layer, node.attrs, planner.threads());
  prepare_weights(planner, node.operand("weight"), layer);
  layer.input = x.ref;
  layer.initial = state.ref;
  layer.bias = read_working(planner, node.operand("bias"), row_major(1)).ref;
  if (const ValueId lengths = node.operand("lengths"); lengths != kNoValue)
    layer.lengths = planner.read_dense(lengths).ref;
  layer.scratch = planner.scratch(layer.batch * layer.features * kFloatBytes);
  const WorkingResult result(planner, node.result(), row_major(3));
  layer.result = result.view().ref;
  result.emit("recurrent", std::move(layer));
}

}  // namespace mg::cpu
