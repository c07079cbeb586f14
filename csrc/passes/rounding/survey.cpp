#include "passes/rounding/survey.h"

#include <algorithm>

namespace mg::rounding {
namespace {

bool clears_nan(const Graph& graph, const Node& node) {
  const Node* test = node.op == Op::Select ? graph.producer(node.operands[0], Op::IsNan) : nullptr;
  return test && test->operands[0] == node.operands[2] && graph.scalar(node.operands[1]) == 0.0;
}

// Two of these are alike whenever their extents agree by chance, and that would change the program's key.
bool is_filled(const Graph& graph, const Node& node) {
  return node.op == Op::Broadcast && graph.constant(node.operands[0]);
}

}  // namespace

bool is_cache(const Graph& graph, ValueId value) {
  if (graph.rank(value) < 3) return false;
  bool is_extended = false;
  while (const Node* node = graph.producer(value)) {
    const bool extends = node->op == Op::Concat || node->op == Op::Scatter || node->op == Op::UpdateSlice;
    if (!extends && node->op != Op::Reshape && node->op != Op::Pad) return false;
    is_extended |= extends;
    value = node->operands[0];
  }
  return is_extended && !graph.constant(value);
}

size_t WordsHash::operator()(const Words& words) const {
  size_t hash = 0;
  for (const int64_t word : words)
    hash = (hash ^ static_cast<size_t>(word)) * 0x9e3779b97f4a7c15U + (hash >> 29U);
  return hash;
}

uint32_t Outlines::add(Outline outline) {
  if (Words identity = outline.identity(); !identity.empty()) {
    const auto [entry, added] = ids_.try_emplace(std::move(identity), size());
    if (!added) return entry->second;
  }
  outlines_.push_back(std::move(outline));
  return size() - 1;
}

bool can_pass(const TensorType& type) { return is_short(type) && type.dtype != DType::Float64; }

Rounder::Survey::Survey(const Graph& graph, const std::vector<bool>& decides_extent)
    : graph(graph), outline_ids(graph.value_count()) {
  std::vector<bool> is_known(graph.value_count());
  std::vector<bool> is_read(graph.value_count());
  for (const NamedValue& input : graph.inputs()) is_known[input.value] = decides_extent[input.value];
  std::unordered_map<Op, std::vector<size_t>> first_of_kinds;
  for (const Node& node : graph.nodes()) {
    const TensorType& type = graph.type(node.result());
    const bool has_operands = std::all_of(node.operands.begin(), node.operands.end(), [&](ValueId operand) {
      const bool is_cheap = decides_extent[node.result()] || is_short(graph.type(operand));
      return is_cheap && (is_known[operand] || graph.constant(operand));
    });
    const bool is_computed =
        node.op == Op::Shape || (has_operands && (decides_extent[node.result()] || is_short(type)));
    is_known[node.result()] = is_computed;
    for (const ValueId operand : node.operands) is_read[operand] = is_read[operand] || is_computed;

    Role role{static_cast<uint32_t>(roles.size()), is_computed, is_computed && can_pass(type),
              clears_nan(graph, node)};
    std::vector<size_t>& firsts = first_of_kinds[node.op];
    const auto alike = std::find_if(firsts.begin(), firsts.end(), [&](size_t first) {
      return roles[first].is_computed == role.is_computed && roles[first].is_passed == role.is_passed &&
             roles[first].clears_nan == role.clears_nan && graph.nodes()[first].attrs == node.attrs;
    });
    if (!is_filled(graph, node)) {
      if (alike == firsts.end()) {
        firsts.push_back(roles.size());
      } else {
        role.kind = roles[*alike].kind;
      }
    }
    roles.push_back(role);
  }
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    if (!graph.contains(value) || !graph.constant(value)) continue;
    Outline outline{graph.dtype(value), unpadded(graph.shape(value))};
    if (is_read[value] || (outline.dtype == DType::Int64 && is_short(graph.type(value))))
      outline.elements = graph.shared_constant(value);
    outline_ids[value] = constants.add(std::move(outline));
  }
}

}  // namespace mg::rounding
