// Recurrent layers, whose loop over time stays on the GPU.
#include <algorithm>

#include "cuda/steps/products.h"

namespace mg::cuda {
namespace {

constexpr const char* kRecurrent =
#include "cuda/steps/recurrent.cuh"
    ;
// What a cluster of eight blocks can hold, and how many of its blocks can run at once.
constexpr int64_t kMostClusterUnits = 256, kMostTogether = 5, kResidentBlocks = 112;

class RecurrentPlanner {
 public:
  RecurrentPlanner(Planner& planner, const Node& node)
      : planner_(planner),
        node_(node),
        x_(operand("x")),
        weight_(operand("weight")),
        bias_(operand("bias")),
        initial_(operand("state")),
        steps_(x_.shape[0]),
        batch_(x_.shape[1]),
        hidden_(weight_.shape[1]) {
    if (node.operand("lengths") != kNoValue) lengths_ = operand("lengths");
    result_ = planner.place_result(node.result(), row_major(3));
    planner.include(kRecurrent);
  }

  void plan() {
    planner_.target.has_clusters&& hidden_ <= kMostClusterUnits ? run_in_clusters() : run_step_by_step();
  }

 private:
  View operand(const char* name) {
    const View view = planner_.view(node_.operand(name));
    return planner_.dense(view, row_major(view.rank()));
  }

  // Declares the constants `C` and the operands `p`.
  KernelWriter begin_kernel() {
    const std::string& order = node_.attrs.text(Attr::Order);
    const std::string_view gates = order.size() == 4 ? "ifgo" : order.size() == 3 ? "rzn" : "h";
    std::string rows;
    for (size_t gate = 0; gate < gates.size(); ++gate)
      rows += str("gate == ", gate, " ? ", order.find(gates[gate]), " : ");
    KernelWriter kernel = planner_.kernel();
    kernel.line("typedef ",
                planner_.define_struct(str("static constexpr int kGates = ", gates.size(), ", kHidden = ",
                                           hidden_, ", kIsRelu = ", node_.attrs.text(Attr::Mode) == "relu",
                                           "; static constexpr int row(int gate) { return ", rows, "0; }")),
                " C;");
    kernel.line("const Sequences<C, ", stored_type(x_.dtype), "> p{", kernel.pointer(x_), ", ",
                kernel.pointer(result_), ", ", lengths_ ? kernel.pointer(*lengths_) : "nullptr", ", ",
                marked_offset(steps_), ", ", marked_offset(batch_), "};");
    return kernel;
  }

  void run_in_clusters() {
    const int64_t blocks = (hidden_ + 31) / 32;
    const int64_t warps = (hidden_ + 15) / 16;
    const int64_t clusters = kResidentBlocks / blocks;
    const int64_t together = std::min({divide_up(batch_, clusters), warps, kMostTogether});
    KernelWriter kernel = begin_kernel();
    kernel.threads = static_cast<int>(32 * warps);
    kernel.cluster = static_cast<int>(blocks);
    kernel.blocks = divide_up(batch_, together) * blocks;
    kernel.line("run_in_cluster<C, ", together, ", ", node_.attrs.flag(Attr::Reverse), ">(p, ",
                kernel.pointer(weight_), ", ", kernel.pointer(bias_), ", ", kernel.pointer(initial_), ");");
    planner_.launch(kernel, "recurrent");
  }

  // Two launches for each step, which are all in the program's one graph.
  void run_step_by_step() {
    const View state = planner_.scratch(x_.dtype, initial_.shape, row_major(3));
    planner_.copy(initial_, state);
    const View recalled = planner_.scratch(x_.dtype, {1, batch_, weight_.shape[0]}, row_major(3));
    const MatmulCall product{state.sliced(0, 0, 1),
                             planner_.for_library(weight_, {0, 1}).transposed({1, 0}).with_unit_axis(0),
                             recalled,
                             {.bias = planner_.for_library(bias_, {0})}};
    const Space units{{batch_, hidden_}, {0, 1}};
    KernelWriter kernel = begin_kernel();
    kernel.begin_map(units);
    kernel.line("const S sequence = i / C::kHidden, unit = i % C::kHidden, last = ",
                marked_offset(state.count() - units.count()), ';');
    kernel.line("auto* const state = ", kernel.pointer(state), " + i;");
    kernel.line("f32 x[C::kGates], recalled[C::kGates], hidden = up(*state), memory = up(state[last]);");
    kernel.line("p.read(x, n0, sequence, unit);");
    kernel.line("EACH(g, C::kGates) recalled[g] = up(", kernel.pointer(recalled),
                "[(sequence * C::kGates + C::row(g)) * C::kHidden + unit]);");
    kernel.line("const bool is_active = n0 < p.length(sequence);");
    kernel.line("if (is_active) advance<C>(x, recalled, hidden, memory);");
    kernel.line("p.write(n0, sequence, unit, is_active ? hidden : 0);");
    kernel.line("typedef ", stored_type(x_.dtype),
                " T; state[last] = down<T>(memory), *state = down<T>(hidden);");
    for (int64_t step = 0; step < steps_; ++step) {
      planner_.add(product, "matmul");
      planner_.launch(kernel, "recurrent", {node_.attrs.flag(Attr::Reverse) ? steps_ - 1 - step : step});
    }
    planner_.copy(state, result_.sliced(0, steps_, state.shape[0]));
  }

  Planner& planner_;
  const Node& node_;
  View x_, weight_, bias_, initial_, result_;
  std::optional<View> lengths_;
  int64_t steps_, batch_, hidden_;
};

}  // namespace

bool has_recurrent_kernel(const Graph& graph, const Node& node) {
  return graph.dtype(node.result()) != DType::Float64 && node.attrs.text(Attr::Mode) != "gru_reset_before";
}

void plan_recurrent(Planner& planner, const Node& node) { RecurrentPlanner(planner, node).plan(); }

}  // namespace mg::cuda
