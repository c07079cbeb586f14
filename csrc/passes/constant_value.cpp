#include "passes/constant_value.h"

#include <set>
#include <vector>

#include "base/error.h"
#include "ir/rewrite.h"

namespace mg {
namespace {

// Importers ask at every node, so a long computation must not be walked each time.
constexpr size_t kMaxNodes = 128;

// The indices of the nodes behind a value, unless it depends on an input or on control flow.
std::optional<std::set<size_t>> nodes_behind(const Graph& graph, ValueId value) {
  std::set<size_t> indices;
  for (std::vector<ValueId> waiting{value}; !waiting.empty();) {
    const ValueId next = waiting.back();
    waiting.pop_back();
    if (graph.constant(next)) continue;
    const std::optional<size_t> index = graph.producer_index(next);
    if (!index || indices.size() == kMaxNodes) return std::nullopt;
    if (!indices.insert(*index).second || from_known_elements(graph, next)) continue;
    const Node& node = graph.nodes()[*index];
    if (info(node.op).kind == OpKind::Control) return std::nullopt;
    waiting.insert(waiting.end(), node.operands.begin(), node.operands.end());
  }
  return indices;
}

}  // namespace

std::optional<TensorData> constant_value(const Graph& graph, ValueId value, Folding folding) {
  if (const TensorData* data = graph.constant(value)) return *data;
  const std::optional<std::set<size_t>> indices = nodes_behind(graph, value);
  if (!indices) return std::nullopt;
  Graph scratch;
  GraphCopier copier(graph, scratch);
  try {
    for (const size_t index : *indices) {
      const Node& node = graph.nodes()[index];
      const std::optional<TensorData> known = from_known_elements(graph, node.result());
      const ValueId folded = known ? scratch.add_constant(*known) : fold(scratch, copier.copy(node), folding);
      if (folded == kNoValue) return std::nullopt;
      copier.bind(node.result(), folded);
    }
  } catch (const Error& error) {
    // Compiling reports it, if anything needs the value.
    if (error.kind() != ErrorKind::Shape && error.kind() != ErrorKind::Bounds) throw;
    return std::nullopt;
  }
  return *scratch.constant(copier[value]);
}

}  // namespace mg
