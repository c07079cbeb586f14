#include "coreml/random_bits.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/error.h"
#include "coreml/lowering.h"

namespace mg::coreml {

bool uses_random_bits(const Graph& graph, const Node& node) {
  std::unordered_set<ValueId> seen;
  for (ValueIds pending = node.operands; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    const Node* maker = graph.producer(value);
    if (!maker || graph.dtype(value) != DType::UInt32 || !seen.insert(value).second) continue;
    if (maker->op == Op::RandomSeed) return true;
    for (const ValueId operand : maker->operands) pending.push_back(operand);
  }
  return false;
}

MilId lower_random(MilLowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph;
  MilProgram& mil = lowering.mil;
  const MilType type = lowering.type(node.result());
  // The steps of the hash only pass on their shape.
  if (node.op == Op::RandomSeed) return mil.integers({0, 0});
  if (node.op != Op::Cast) {
    const auto* widest = std::find_if(node.operands.begin(), node.operands.end(), [&](ValueId operand) {
      return graph.type(operand) == graph.type(node.result());
    });
    if (widest != node.operands.end()) return lowering[*widest];
  }
  const Node* shift = graph.producer(node.operands[0], Op::ShiftRight);
  const std::optional<double> dropped = shift ? graph.scalar(shift->operands[1]) : std::nullopt;
  if (node.op != Op::Cast || !dropped || !is_float(graph.dtype(node.result())))
    fail(ErrorKind::Unsupported, "the bits of a random seed");
  const double count = std::exp2(32 - *dropped);
  const bool is_scalar = type.shape.empty();
  const MilId shape = is_scalar ? mil.integers({1}) : shape_of(mil, lowering[node.operands[0]]);
  const MilId drawn = mil.add("random_uniform", {MilElement::Float32, is_scalar ? Shape{1} : type.shape},
                              {{"shape", shape},
                               {"low", mil.number(MilElement::Float32, 0)},
                               {"high", mil.number(MilElement::Float32, count)},
                               {"seed", mil.integer(-1)}});
  // A draw may have been rounded up to its bound.
  const MilId whole =
      mil.binary("minimum", mil.unary("floor", drawn), mil.number(MilElement::Float32, count - 1));
  return mil.cast(is_scalar ? as_scalar(mil, whole) : whole, type.element);
}

}  // namespace mg::coreml
