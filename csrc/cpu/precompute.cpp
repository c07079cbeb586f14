#include "cpu/precompute.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "cpu/constant_expression.h"
#include "cpu/program.h"
#include "ir/rewrite.h"

namespace mg::cpu {
namespace {

// For one program, beyond the size of the constants that the values come from.
constexpr int64_t kMostGrowth = 8 << 20;
// A larger constant is taken for a weight.
constexpr int64_t kMostSeedBytes = 64 << 10;

// Of a value that depends on constants alone.
struct Ancestry {
  int64_t largest_constant = 0;  // bytes
  bool is_costly = false;        // whether it takes more than a few operations for each element
};

std::vector<std::optional<Ancestry>> trace_ancestries(const Graph& graph) {
  std::vector<std::optional<Ancestry>> ancestries(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const OpKind kind = info(node.op).kind;
    std::optional<Ancestry> ancestry = Ancestry{0, kind == OpKind::Contraction || kind == OpKind::Fused};
    for (const ValueId operand : node.operands) {
      const TensorData* constant = graph.constant(operand);
      const std::optional<Ancestry> parent = constant ? Ancestry{constant->nbytes()} : ancestries[operand];
      if (!parent) {
        ancestry.reset();
        break;
      }
      ancestry = {std::max(ancestry->largest_constant, parent->largest_constant),
                  ancestry->is_costly || parent->is_costly};
    }
    ancestries[node.result()] = ancestry;
  }
  return ancestries;
}

bool is_view(Op op) {
  return op == Op::Reshape || op == Op::Transpose || op == Op::Slice || op == Op::Broadcast;
}

// These steps compute their weights themselves, and keep only the packed form.
bool packs(const Graph& graph, const Node& node, size_t operand) {
  const bool is_of_halves = node.op == Op::Linear && is_half(graph.dtype(node.result()));
  const bool is_weight = node.op == Op::BlockLinear || node.op == Op::IntegerLinear
                             ? operand >= 1 && operand <= 4
                             : operand == 1 && (node.op == Op::Conv || node.op == Op::ConvTranspose ||
                                                node.op == Op::Recurrent || is_of_halves);
  return is_weight && is_constant_expression(graph, node.operands[operand]);
}

// From the outputs back, the first values that depend on constants alone and are worth keeping.
std::vector<bool> choose_values(const Graph& graph) {
  const std::vector<std::optional<Ancestry>> ancestries = trace_ancestries(graph);
  std::vector<bool> is_output(graph.value_count());
  for (const NamedValue& output : graph.outputs()) is_output[output.value] = true;
  std::vector<bool> is_read = is_output;
  std::vector<bool> chosen(graph.value_count());
  int64_t room = kMostGrowth;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const ValueId value = node->result();
    if (!is_read[value]) continue;
    if (const std::optional<Ancestry>& ancestry = ancestries[value];
        ancestry && !is_output[value] && !is_view(node->op)) {
      const int64_t growth =
          element_count(graph.shape(value)) * itemsize(graph.dtype(value)) - ancestry->largest_constant;
      const bool may_grow = ancestry->is_costly || ancestry->largest_constant <= kMostSeedBytes;
      if (growth <= (may_grow ? room : 0)) {
        room -= std::max<int64_t>(growth, 0);
        chosen[value] = true;
        continue;
      }
    }
    for (size_t i = 0; i < node->operands.size(); ++i) {
      if (!packs(graph, *node, i)) is_read[node->operands[i]] = true;
    }
  }
  return chosen;
}

// A graph with no inputs, whose one output is the value.
GraphPtr graph_of(const Graph& graph, ValueId value) {
  std::set<size_t> needed;
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const std::optional<size_t> index = graph.producer_index(pending.back());
    pending.pop_back();
    if (!index || !needed.insert(*index).second) continue;
    const ValueIds& operands = graph.nodes()[*index].operands;
    pending.insert(pending.end(), operands.begin(), operands.end());
  }
  const auto part = std::make_shared<Graph>();
  GraphCopier copier(graph, *part);
  for (const size_t index : needed) copier.copy(graph.nodes()[index]);
  part->set_outputs({{"value", copier[value]}});
  return part;
}

std::string recipe_of(const Graph& graph) {
  std::string recipe = "cpu";
  for (const Node& node : graph.nodes()) {
    recipe += str(" %", node.result(), '=', info(node.op).name);
    for (const ValueId operand : node.operands) {
      const TensorData* constant = graph.constant(operand);
      recipe += constant ? ' ' + WeightCache::value_key(*constant) : str(" %", operand);
    }
    for (const Attributes::Entry& entry : node.attrs.entries()) {
      // As text, a real would be rounded.
      const double* real = std::get_if<double>(&entry.second);
      recipe += real ? str(',', std::bit_cast<uint64_t>(*real))
                     : std::visit([](const auto& attribute) { return str(',', attribute); }, entry.second);
    }
  }
  return recipe;
}

// Programs that need the same value share it.
TensorData compute(const Graph& graph, ValueId value, int threads) {
  const GraphPtr part = graph_of(graph, value);
  const auto run = [&] {
    const auto shared = std::make_shared<SharedState>();
    shared->options.threads = threads;
    TensorData result = TensorData::allocate(graph.dtype(value), graph.shape(value));
    CpuProgram(part, shared).run({}, {&result, 1}, nullptr);
    return result;
  };
  return derive_constant(graph.dtype(value), graph.shape(value), [&] { return recipe_of(*part); }, run);
}

}  // namespace

GraphPtr precompute_constants(GraphPtr graph, int threads) {
  const std::vector<bool> chosen = choose_values(*graph);
  if (std::find(chosen.begin(), chosen.end(), true) == chosen.end()) return graph;
  const auto result = std::make_shared<Graph>();
  GraphCopier copier(*graph, *result);
  copier.copy_inputs();
  for (const Node& node : graph->nodes()) {
    if (chosen[node.result()]) {
      copier.bind(node.result(), result->add_constant(compute(*graph, node.result(), threads)));
    } else {
      copier.copy(node);
    }
  }
  copier.copy_outputs();
  result->remove_dead_code();
  return result;
}

}  // namespace mg::cpu
