#include "passes/pipeline.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "ir/decompose.h"
#include "passes/attention/mask_ranges.h"
#include "passes/fuse.h"
#include "passes/fuse_quantized.h"
#include "passes/precision.h"
#include "passes/simplify.h"

namespace mg {
namespace {

Graph optimize_but_weights(const Graph& graph) {
  return fuse(simplify(graph, Folding::Small), Folding::Small);
}

Graph optimize_level(const Graph& graph) {
  // Weights fold last, so that a linear layer absorbs a transpose instead of copying its weight.
  return fuse(optimize_but_weights(graph), Folding::Weights);
}

Graph at_every_level(const Graph& graph, Graph (*transform)(const Graph&)) {
  if (graph.region_depth() == 0) return transform(graph);
  return transform(
      map_regions(graph, [&](const Graph& region) { return at_every_level(region, transform); }));
}

void collect_buffers(const Graph& graph, std::unordered_set<const Buffer*>& buffers) {
  for (const Node& node : graph.nodes()) {
    for (const ValueId operand : node.operands) {
      if (const TensorData* constant = graph.constant(operand)) buffers.insert(constant->buffer.get());
    }
    for (const GraphPtr& region : node.regions) collect_buffers(*region, buffers);
  }
}

Graph bind_inputs(const Graph& graph, const std::vector<bool>& decides_extent,
                  std::span<const InputBinding> inputs) {
  Pass pass(graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const NamedValue& input = graph.inputs()[i];
    const DType dtype = graph.dtype(input.value);
    ValueId value = pass.graph().add_input(input.name, {dtype, to_dims(inputs[i].shape)});
    if (inputs[i].value) {
      value = pass.graph().add_constant(*inputs[i].value);
    } else if (element_count(inputs[i].shape) == 0) {
      value = pass.graph().add_constant(TensorData::allocate(dtype, inputs[i].shape));
    }
    pass.copier().bind(input.value, value);
  }
  return std::move(pass).run([&](Pass& pass, const Node& node) {
    return simplify_node(pass, node,
                         decides_extent[pass.original().result()] ? Folding::Always : Folding::Small);
  });
}

Graph decompose_missing(Graph graph, const HasFused& has_fused) {
  const auto missing = [&](const Graph& owner, const Node& node) {
    return info(node.op).kind == OpKind::Fused && !has_fused(owner, node);
  };
  while (std::any_of(graph.nodes().begin(), graph.nodes().end(),
                     [&](const Node& node) { return missing(graph, node); })) {
    const Rule rule = [&](Graph& owner, const Node& node) {
      return missing(owner, node) ? decompose(owner, node) : kNoValue;
    };
    graph = simplify(rewrite(graph, rule), Folding::Small);
  }
  return graph;
}

bool lacks_loop(const Graph& graph, const Node& node, const HasFused& has_loop) {
  return decomposes_into_loop(node.op) && !(has_loop && has_loop(graph, node));
}

bool lacks_any_loop(const Graph& graph, const HasFused& has_loop) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(), [&](const Node& node) {
    return lacks_loop(graph, node, has_loop) ||
           std::any_of(node.regions.begin(), node.regions.end(),
                       [&](const GraphPtr& region) { return lacks_any_loop(*region, has_loop); });
  });
}

Graph write_out_loops(const Graph& graph, const HasFused& has_loop) {
  return rewrite(map_regions(graph, [&](const Graph& region) { return write_out_loops(region, has_loop); }),
                 [&](Graph& owner, const Node& node) {
                   return lacks_loop(owner, node, has_loop) ? decompose(owner, node) : kNoValue;
                 });
}

}  // namespace

Graph optimize(const Graph& graph, std::optional<DType> precision, const HasFused& has_loop, bool is_host) {
  if (lacks_any_loop(graph, has_loop))
    return optimize(write_out_loops(graph, has_loop), precision, has_loop, is_host);
  if (!precision) return at_every_level(graph, optimize_level);
  const Graph wide = at_every_level(mark_exact_products(graph), optimize_level);
  if (!is_host) return at_every_level(lower_precision(wide, *precision), optimize_level);
  // The caller's graph holds its own weights anyway. Those that the passes made are better kept as halves.
  std::unordered_set<const Buffer*> given;
  collect_buffers(graph, given);
  const IsKept is_kept = [&](const TensorData& weight) { return given.contains(weight.buffer.get()); };
  return at_every_level(lower_precision_for_host(wide, *precision, is_kept), optimize_but_weights);
}

Graph run_pass(const Graph& graph, std::string_view name) {
  if (name == "simplify") return simplify(graph, Folding::Small);
  if (name == "fuse") return fuse(graph, Folding::Small);
  if (name == "fuse_weights") return fuse(graph, Folding::Weights);
  if (name == "keep_weights_narrow")
    return keep_weights_narrow(extract(graph, graph.outputs()), [](auto&&...) { return true; });
  if (name == "mark_exact_products") return mark_exact_products(graph);
  if (name == "lower_to_float16") return lower_precision(graph, DType::Float16);
  if (name == "lower_to_bfloat16") return lower_precision(graph, DType::BFloat16);
  if (name == "decompose")
    return decompose_missing(extract(graph, graph.outputs()), [](auto&&...) { return false; });
  if (name == "masks_to_ranges")
    return masks_to_ranges(simplify(graph, Folding::Small), [](auto&&...) { return true; });
  if (name == "guard_indices") return guard_indices(extract(graph, graph.outputs())).graph;
  fail(ErrorKind::Usage, "there is no pass named '", name, "'");
}

std::vector<bool> values_deciding_extents(const Graph& graph) {
  std::vector<bool> decides(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    for (const ValueId operand : node->extent_operands()) decides[operand] = true;
    if (!decides[node->result()] || node->op == Op::Shape) continue;
    for (const ValueId operand : node->operands) decides[operand] = true;
  }
  return decides;
}

GuardedGraph specialize(const Graph& graph, const std::vector<bool>& decides_extent,
                        std::span<const InputBinding> inputs, const HasFused& has_fused) {
  Graph result = bind_inputs(graph, decides_extent, inputs);
  // Fusing again finds what only sizes could prove.
  result = masks_to_ranges(fuse(result, Folding::Small), has_fused);
  result = keep_weights_narrow(std::move(result), has_fused);
  return guard_indices(decompose_missing(std::move(result), has_fused));
}

}  // namespace mg
