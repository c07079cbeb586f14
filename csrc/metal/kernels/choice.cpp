#include "metal/kernels/choice.h"

#include <algorithm>
#include <vector>

#include "ir/rewrite.h"

namespace mg::metal {
namespace {

bool is_update(const Node& node) { return node.op == Op::UpdateSlice || node.op == Op::Scatter; }

// The updates and reshapes that lead from an input to the value, in order. Empty unless one is an update.
std::vector<const Node*> update_chain(const Graph& graph, ValueId value) {
  std::vector<const Node*> chain;
  for (const Node* node = graph.producer(value); node; node = graph.producer(value)) {
    if (!is_update(*node) && node->op != Op::Reshape) return {};
    chain.push_back(node);
    value = node->operands[0];
  }
  const auto updates = [](const Node* node) { return is_update(*node); };
  if (graph.constant(value) || std::none_of(chain.begin(), chain.end(), updates)) return {};
  std::reverse(chain.begin(), chain.end());
  return chain;
}

class Chooser {
 public:
  Chooser(const Graph& graph, const KernelWorks& works)
      : graph_(extract(graph, graph.outputs())), works_(works), uses_(use_counts(graph_)) {}

  KernelChoice run() && {
    for (const Node& node : graph_.nodes()) {
      if (!is_update(node) && has_kernel(node)) choose(node);
    }
    find_readers();
    std::vector<NamedValue> outputs = graph_.outputs();
    for (NamedValue& output : outputs) output.value = write_in_place(output.value);
    graph_.set_outputs(std::move(outputs));
    graph_.remove_dead_code();
    return {std::move(graph_), std::move(kernels_)};
  }

 private:
  struct Readers {
    bool kernel = false;
    bool segment = false;
  };

  bool has_kernel(const Node& node) const {
    const std::optional<NodeKernel> kernel = kernel_for(graph_, node);
    return kernel && works_(*kernel);
  }
  void choose(const Node& node) {
    if (auto kernel = kernel_for(graph_, node)) kernels_.emplace(node.result(), *std::move(kernel));
  }

  // Who reads each value, directly or through reshapes.
  void find_readers() {
    readers_.resize(graph_.value_count());
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      const bool is_kernel = kernels_.contains(node->result());
      const Readers added =
          node->op == Op::Reshape ? readers_[node->result()] : Readers{is_kernel, !is_kernel};
      for (const ValueId operand : node->data_operands()) {
        readers_[operand].kernel |= added.kernel;
        readers_[operand].segment |= added.segment;
      }
    }
  }

  // Whether kernels alone read the chain's last state, and nothing reads an earlier one.
  bool serves_only_kernels(std::span<const Node* const> chain) const {
    while (!is_update(*chain.back())) chain = chain.first(chain.size() - 1);
    const Readers& last = readers_[chain.back()->result()];
    return last.kernel && !last.segment && std::all_of(chain.begin(), chain.end(), [&](const Node* link) {
             return uses_[link->operands[0]] == 1;
           });
  }

  // MPSGraph writes every result whole, and is not known to allow one over its operand. So kernels write an
  // output that is an input with some parts replaced. Returns the value that the output is to be.
  ValueId write_in_place(ValueId output) {
    const std::vector<const Node*> chain = update_chain(graph_, output);
    const auto lacks_kernel = [&](const Node* link) { return is_update(*link) && !has_kernel(*link); };
    if (chain.empty() || std::any_of(chain.begin(), chain.end(), lacks_kernel)) return output;
    if (serves_only_kernels(chain)) {
      for (const Node* link : chain) choose(*link);
      return output;
    }
    // A segment that reads the chain computes it for itself, which spares a cut. The kernels then run last,
    // when nothing needs the input any more.
    ValueId value = chain.front()->operands[0];
    for (const Node* link : chain) {
      ValueIds operands = link->operands;
      operands[0] = value;
      graph_.set_source(link->source);
      const Node& repeated = graph_.add_node(link->op, std::move(operands), link->attrs, {});
      choose(repeated);
      value = repeated.result();
    }
    return value;
  }

  Graph graph_;
  const KernelWorks& works_;
  std::vector<uint32_t> uses_;
  std::vector<Readers> readers_;
  std::unordered_map<ValueId, NodeKernel> kernels_;
};

}  // namespace

KernelChoice choose_kernels(const Graph& graph, const KernelWorks& works) {
  return Chooser(graph, works).run();
}

}  // namespace mg::metal
