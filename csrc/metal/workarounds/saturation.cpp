#include "metal/workarounds/saturation.h"

#include <cmath>

#include "metal/workarounds/rewriter.h"

namespace mg::metal {
namespace {

// Rounded values, or those plus a zero point.
bool is_whole(const Graph& graph, ValueId x, bool may_add = true) {
  if (const std::optional<double> number = graph.scalar(x)) return *number == std::floor(*number);
  const Node* node = graph.producer(x);
  if (!node) return false;
  if (node->op == Op::Cast) return is_integer(graph.dtype(node->operands[0]));
  if (node->op != Op::Add) return node->op == Op::Rint;
  return may_add && is_whole(graph, node->operands[0], false) && is_whole(graph, node->operands[1], false);
}

}  // namespace

std::optional<Saturation> match_saturation(const Graph& graph, const Node& cast) {
  const DType dtype = cast.attrs.dtype();
  const Node* upper = graph.producer(cast.operands[0], Op::Minimum);
  const Node* lower = upper ? graph.producer(upper->operands[0], Op::Maximum) : nullptr;
  if (!lower || !is_integer(dtype) || !is_float(graph.dtype(cast.operands[0]))) return std::nullopt;
  const std::optional<double> lowest = graph.scalar(lower->operands[1]);
  const std::optional<double> highest = graph.scalar(upper->operands[1]);
  const double range = std::ldexp(1.0, bit_count(dtype));
  const double first = is_signed_integer(dtype) ? -range / 2 : 0;
  if (!lowest || !highest || !(first <= *lowest && *lowest <= *highest && *highest < first + range))
    return std::nullopt;
  return Saturation{lower->operands[0], lower->operands[1], upper->operands[1]};
}

const Node* undone_saturation(const Graph& graph, const Node& cast) {
  const Node* inner = graph.producer(cast.operands[0], Op::Cast);
  if (!inner || graph.dtype(inner->operands[0]) != cast.attrs.dtype()) return nullptr;
  const std::optional<Saturation> found = match_saturation(graph, *inner);
  return found && is_whole(graph, found->value) && is_whole(graph, found->lowest) &&
                 is_whole(graph, found->highest)
             ? inner
             : nullptr;
}

}  // namespace mg::metal
