#include "passes/attention/pad_features.h"

#include <algorithm>

#include "ir/ops/ops.h"
#include "ir/rewrite.h"

namespace mg {
namespace {

// Tensor cores read this many halves at a time.
constexpr int64_t kFeatureMultiple = 8;

}  // namespace

Graph pad_attention_features(Graph graph, const HasFused& has_fused) {
  const auto lacks_kernel = [&](const Graph& owner, const Node& node) {
    return node.op == Op::Attention && is_half(owner.dtype(node.result())) && !has_fused(owner, node);
  };
  if (std::ranges::none_of(graph.nodes(), [&](const Node& node) { return lacks_kernel(graph, node); }))
    return graph;
  return rewrite(graph, [&](Graph& owner, const Node& node) {
    if (!lacks_kernel(owner, node)) return kNoValue;
    const int64_t result_width = owner.shape(node.result())[3];
    const int64_t widest = std::max(owner.shape(node.operands[0])[3], result_width);
    const int64_t width = (widest + kFeatureMultiple - 1) / kFeatureMultiple * kFeatureMultiple;
    ValueIds operands = node.operands;
    for (size_t i = 0; i < 3; ++i) {
      const int64_t missing = width - owner.shape(operands[i])[3];
      if (missing > 0)
        operands[i] = ops::pad({&owner, operands[i]}, ops::repeated(4, 0), {0, 0, 0, missing}).id;
    }
    const ValueId padded = owner.add(Op::Attention, operands, node.attrs);
    if (!has_fused(owner, *owner.producer(padded))) return kNoValue;
    return ops::slice_axis({&owner, padded}, 3, 0, result_width).id;
  });
}

}  // namespace mg
