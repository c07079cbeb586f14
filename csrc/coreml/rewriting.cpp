#include "coreml/rewriting.h"

#include "ir/ops/ops.h"
#include "passes/simplify.h"

namespace mg::coreml {
namespace {

// Rules feed each other, but in no chain as long as this.
constexpr int kMostRounds = 24;

using TensorRule = Rewritten (*)(const Node&, const ops::Tensors&);

// Says whether the rule changed anything.
bool apply(Graph& graph, TensorRule rule) {
  bool has_changed = false;
  Graph result = rewrite(graph, [&](Graph& target, const Node& node) {
    ops::Tensors operands;
    for (const ValueId id : node.operands) operands.push_back({&target, id});
    try {
      const Rewritten replacement = rule(node, operands);
      if (!replacement) return kNoValue;
      has_changed = true;
      return ops::astype(*replacement, target.dtype(node.result())).id;
    } catch (const Error& error) {
      // Some decompositions need fixed shapes.
      if (error.kind() != ErrorKind::Shape || rule != rewrite_fused) throw;
      return kNoValue;
    }
  });
  if (has_changed) graph = simplify(result, Folding::Weights);
  return has_changed;
}

void apply_until_done(Graph& graph, TensorRule rule) {
  for (int round = 0; round < kMostRounds && apply(graph, rule); ++round) continue;
}

}  // namespace

Graph rewrite_for_coreml(const Graph& source) {
  Graph graph = map_regions(source, rewrite_for_coreml);
  apply_until_done(graph, rewrite_fused);
  apply(graph, rewrite_attention);
  apply(graph, rewrite_sort);
  apply_until_done(graph, rewrite_primitive);
  apply_until_done(graph, rewrite_high_rank);
  return graph;
}

}  // namespace mg::coreml
