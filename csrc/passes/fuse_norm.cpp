// Layer norm and RMS norm. The bare normalisation is recognised first, with a scale of ones and a bias of
// zeros, which the multiplication and the addition that follow then replace.
#include "base/element.h"
#include "passes/fuse.h"

namespace mg {
namespace {

// A larger axis is no layer of features, and its scale of ones would be a weight worth avoiding.
constexpr int64_t kMaxFeatures = int64_t{1} << 20;

// x, when the value is the mean of x over its last axis.
ValueId match_mean(const Graph& graph, ValueId value) {
  const Node* mean = graph.producer(value, Op::ReduceMean);
  if (!mean || !mean->attrs.flag(Attr::KeepDims)) return kNoValue;
  return mean->attrs.ints(Attr::Axes) == Ints{static_cast<int64_t>(graph.rank(value)) - 1} ? mean->operands[0]
                                                                                           : kNoValue;
}

// Epsilon, when the value is mean(x * x) + epsilon.
std::optional<double> match_mean_square(const Graph& graph, ValueId value, ValueId x) {
  const Node* sum = graph.producer(value, Op::Add);
  if (!sum) return std::nullopt;
  return either_order(*sum, [&](ValueId mean, ValueId epsilon) -> std::optional<double> {
    const ValueId squares = match_mean(graph, mean);
    const Node* product = squares == kNoValue ? nullptr : graph.producer(squares, Op::Multiply);
    return product && product->operands == ValueIds{x, x} ? graph.scalar(epsilon) : std::nullopt;
  });
}

std::optional<double> match_root(const Graph& graph, ValueId value, ValueId x) {
  const Node* root = graph.producer(value, Op::Sqrt);
  return root ? match_mean_square(graph, root->operands[0], x) : std::nullopt;
}

std::optional<double> match_inverse_root(const Graph& graph, ValueId value, ValueId x) {
  const Node* node = graph.producer(value);
  if (node && node->op == Op::Divide && graph.scalar(node->operands[0]) == 1.0) {
    return match_root(graph, node->operands[1], x);
  }
  if (node && node->op == Op::Power && graph.scalar(node->operands[1]) == -0.5) {
    return match_mean_square(graph, node->operands[0], x);
  }
  return std::nullopt;
}

ValueId filled_vector(Graph& graph, DType dtype, int64_t length, double number) {
  const TensorData data = TensorData::allocate(dtype, {length});
  for (int64_t i = 0; i < length; ++i) store_double(dtype, data.address() + i * itemsize(dtype), number);
  return graph.add_constant(data);
}

ValueId bare_norm(Pass& pass, ValueId x, std::optional<double> epsilon) {
  if (!epsilon) return kNoValue;
  Graph& graph = pass.graph();
  const Dim features = graph.type(x).dims.back();
  if (!features.is_static() || features.value() > kMaxFeatures) return kNoValue;
  const ValueId ones = filled_vector(graph, graph.dtype(x), features.value(), 1);
  const Node* centred = graph.producer(x, Op::Subtract);
  if (centred && match_mean(graph, centred->operands[1]) == centred->operands[0]) {
    // Only adding -0 changes nothing.
    const ValueId zeros = filled_vector(graph, graph.dtype(x), features.value(), -0.0);
    return pass.add(Op::LayerNorm, {centred->operands[0], ones, zeros}, {{Attr::Epsilon, *epsilon}});
  }
  return pass.add(Op::RmsNorm, {x, ones}, {{Attr::Epsilon, *epsilon}});
}

// Operand 1 is the scale and operand 2 the bias.
ValueId absorb_vector(Pass& pass, ValueId normalised, ValueId other, size_t operand) {
  const Graph& graph = pass.graph();
  const Node* norm = graph.producer(normalised);
  if (!norm || (norm->op != Op::LayerNorm && norm->op != Op::RmsNorm) || !pass.has_one_use(normalised))
    return kNoValue;
  ValueIds operands = norm->operands;
  if (operand >= operands.size()) return kNoValue;
  for (size_t i = operand; i < operands.size(); ++i) {
    if (!is_filled_with(graph, operands[i], i == 1 ? 1 : 0)) return kNoValue;
  }
  operands[operand] = as_vector(pass, other, graph.type(normalised).dims);
  return operands[operand] == kNoValue ? kNoValue : pass.add(norm->op, operands, norm->attrs);
}

}  // namespace

ValueId fuse_norm(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  if (node.op == Op::Subtract) return kNoValue;
  if (node.op == Op::Divide)
    return bare_norm(pass, node.operands[0], match_root(graph, node.operands[1], node.operands[0]));
  return either_order(node, [&](ValueId x, ValueId other) {
    if (node.op == Op::Add) return absorb_vector(pass, x, other, 2);
    const ValueId norm = bare_norm(pass, x, match_inverse_root(graph, other, x));
    return norm != kNoValue ? norm : absorb_vector(pass, x, other, 1);
  });
}

}  // namespace mg
