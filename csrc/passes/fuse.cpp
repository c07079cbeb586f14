#include "passes/fuse.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/element.h"
#include "ir/ops/ops.h"
#include "passes/fuse_quantized.h"
#include "passes/simplify.h"

namespace mg {
namespace {

// Models hold these constants rounded to their dtype, or typed with a few digits.
bool is_near(double value, double expected, DType dtype) {
  const double tolerance = dtype == DType::BFloat16 ? 4e-3 : dtype == DType::Float16 ? 1e-3 : 2e-6;
  return std::fabs(value - expected) <= std::fabs(expected) * (dtype == DType::Float64 ? 1e-14 : tolerance);
}

bool is_multiple(const Graph& graph, ValueId value, double factor, ValueId of) {
  const Scaled scaled = split_factor(graph, value);
  return scaled.value == of && is_near(scaled.factor, factor, graph.dtype(of));
}

bool is_cube(const Graph& graph, ValueId value, ValueId x) {
  const Node* product = graph.producer(value, Op::Multiply);
  return product && either_order(*product, [&](ValueId square, ValueId last) {
           const Node* inner = graph.producer(square, Op::Multiply);
           return last == x && inner && inner->operands == ValueIds{x, x};
         });
}

// sqrt(2 / pi) * (x + 0.044715 x^3)
bool is_tanh_argument(const Graph& graph, ValueId value, ValueId x) {
  const DType dtype = graph.dtype(x);
  const Scaled outer = split_factor(graph, value);
  const Node* sum = graph.producer(outer.value, Op::Add);
  if (!sum || !is_near(outer.factor, std::sqrt(2 / std::numbers::pi), dtype)) return false;
  return either_order(*sum, [&](ValueId first, ValueId second) {
    const Scaled term = split_factor(graph, second);
    return first == x && is_near(term.factor, 0.044715, dtype) && is_cube(graph, term.value, x);
  });
}

// Whether `value` is 1 + erf(x / sqrt 2), giving false, or its tanh approximation, giving true.
std::optional<bool> match_gate(const Graph& graph, ValueId value, ValueId x) {
  const Node* sum = graph.producer(value, Op::Add);
  if (!sum) return std::nullopt;
  return either_order(*sum, [&](ValueId curve, ValueId one) -> std::optional<bool> {
    const Node* node = graph.producer(curve);
    if (!node || graph.scalar(one) != 1.0) return std::nullopt;
    if (node->op == Op::Erf && is_multiple(graph, node->operands[0], 1 / std::numbers::sqrt2, x))
      return false;
    if (node->op == Op::Tanh && is_tanh_argument(graph, node->operands[0], x)) return true;
    return std::nullopt;
  });
}

// A constant that runs along a convolution's channels, as a vector.
ValueId per_channel(Pass& pass, ValueId value, const Dims& result) {
  const TensorData* data = pass.graph().constant(value);
  return data && runs_along_channels(data->shape, result) ? pass.reshape(value, {data->count()}) : kNoValue;
}

// Whether weights can take these factors, or divisors, without overflowing where the result would not.
bool can_scale_weights(const TensorData& factors, bool divides) {
  constexpr double kLargestFactor = 0x1p64;
  if (factors.dtype == DType::Float16) return false;
  for (int64_t offset = 0; offset < factors.nbytes(); offset += itemsize(factors.dtype)) {
    const double size = std::fabs(load_double(factors.dtype, factors.address() + offset));
    if (std::isnan(size) || (divides ? 1 / size : size) > kLargestFactor) return false;
  }
  return true;
}

// In log(sum(exp(x - max(x)))) the maximum's term is exactly 1. Summing the others apart from it keeps the
// log-probability of a confident class from rounding to 0.
ValueId stabilize_log_sum_exp(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  const Node* sum = graph.producer(node.operands[0], Op::ReduceSum);
  const Node* powers = sum ? graph.producer(sum->operands[0], Op::Exp) : nullptr;
  const Node* shift = powers ? graph.producer(powers->operands[0], Op::Subtract) : nullptr;
  const Node* peak = shift ? graph.producer(shift->operands[1], Op::ReduceMax) : nullptr;
  if (!peak || peak->operands[0] != shift->operands[0] || !peak->attrs.flag(Attr::KeepDims)) return kNoValue;
  if (peak->attrs.ints(Attr::Axes) != sum->attrs.ints(Attr::Axes)) return kNoValue;
  const auto total = [&](ops::Tensor x) {
    return ops::Tensor{&graph, graph.add(Op::ReduceSum, {x.id}, sum->attrs)};
  };
  const ops::Tensor x{&graph, shift->operands[0]}, maximum{&graph, shift->operands[1]};
  // The two sums share no value with each other or with `shift`, as computing one is quicker than storing it.
  const ops::Tensor gap = x + ops::negative(maximum);
  const ops::Tensor others = total(ops::where(ops::equal(gap, 0), 0, ops::exp(gap)));
  const ops::Tensor maxima = total(ops::astype(ops::equal(x, maximum), x.dtype()));
  return ops::log1p(others + (maxima - 1)).id;
}

ValueId apply_rules(Pass& pass, const Node& node, Folding folding) {
  if (node.op == Op::Log) return stabilize_log_sum_exp(pass, node);
  if (node.op == Op::Cast) {
    const ValueId conv = folding == Folding::Weights ? fuse_half_batch_norm(pass, node) : kNoValue;
    if (conv != kNoValue) return conv;
    if (const ValueId norm = narrow_norm(pass, node); norm != kNoValue) return norm;
  }
  if (node.op == Op::Attention || node.op == Op::ReduceMax) {
    if (const ValueId shared = share_repeated_heads(pass, node); shared != kNoValue) return shared;
  }
  if (node.op == Op::MatMul) {
    const ValueId attention = fuse_attention(pass, node);
    return attention != kNoValue ? attention : fuse_linear(pass, node);
  }
  if (node.op != Op::Add && node.op != Op::Subtract && node.op != Op::Multiply && node.op != Op::Divide)
    return fuse_quantized(pass, node);
  ValueId result = fuse_linear(pass, node);
  if (result == kNoValue) result = fuse_into_convolution(pass, node, folding);
  if (result == kNoValue) result = fuse_norm(pass, node);
  if (result == kNoValue) result = fuse_gelu(pass, node);
  return result;
}

}  // namespace

Scaled split_factor(const Graph& graph, ValueId value) {
  // PyTorch scales a half in float32, where the factor keeps its digits.
  if (const ValueId wide = before_rounding(graph, value); wide != value) {
    const Scaled scaled = split_factor(graph, wide);
    const Node* widen = graph.producer(scaled.value, Op::Cast);
    const bool is_widened = widen && graph.dtype(widen->operands[0]) == graph.dtype(value);
    return is_widened ? Scaled{widen->operands[0], scaled.factor} : Scaled{value, 1};
  }
  const Node* node = graph.producer(value);
  if (!node || (node->op != Op::Multiply && node->op != Op::Divide)) return {value, 1};
  const auto split = [&](ValueId x, ValueId number) -> std::optional<Scaled> {
    const std::optional<double> factor = graph.scalar(number);
    if (!factor || graph.rank(x) != graph.rank(value)) return std::nullopt;
    return Scaled{x, node->op == Op::Divide ? 1 / *factor : *factor};
  };
  const auto scaled =
      node->op == Op::Divide ? split(node->operands[0], node->operands[1]) : either_order(*node, split);
  return scaled.value_or(Scaled{value, 1});
}

ValueId before_rounding(const Graph& graph, ValueId value) {
  const Node* cast = graph.producer(value, Op::Cast);
  const bool rounds = cast && is_half(graph.dtype(value)) && graph.dtype(cast->operands[0]) == DType::Float32;
  return rounds ? cast->operands[0] : value;
}

bool runs_along_channels(const Shape& shape, const Dims& result) {
  if (shape.size() + 1 < result.size() || shape.size() > result.size()) return false;
  const int64_t channels = shape[shape.size() + 1 - result.size()];
  return result[1] == Dim(channels) && element_count(shape) == channels;
}

ValueId as_vector(Pass& pass, ValueId value, const Dims& dims) {
  const Dims& own = pass.graph().type(value).dims;
  if (own.empty() || own.size() > dims.size() || own.back() != dims.back()) return kNoValue;
  if (own.size() == 1) return value;
  const bool leading_ones = std::all_of(own.begin(), own.end() - 1, [](Dim dim) { return dim == Dim(1); });
  return leading_ones && pass.graph().constant(value) ? pass.reshape(value, {own.back().value()}) : kNoValue;
}

ValueId fuse_linear(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  if (node.op == Op::MatMul) {
    return graph.rank(node.operands[1]) == 2
               ? pass.add(Op::Linear, node.operands, {{Attr::Transposed, false}})
               : kNoValue;
  }
  if (node.op != Op::Add) return kNoValue;
  return either_order(node, [&](ValueId product, ValueId addend) {
    const Node* linear = graph.producer(product);
    if (!linear || !pass.has_one_use(product)) return kNoValue;
    if (linear->op != Op::Linear && linear->op != Op::QuantizedLinear && linear->op != Op::BlockLinear)
      return kNoValue;
    if (linear->operand("bias") != kNoValue) return kNoValue;
    const ValueId bias = as_vector(pass, addend, graph.type(product).dims);
    if (bias == kNoValue) return kNoValue;
    ValueIds operands = linear->operands;
    operands.push_back(bias);
    pass.graph().set_source(linear->source);
    return pass.add(linear->op, operands, linear->attrs);
  });
}

// Batch normalisation with fixed statistics comes apart into these steps.
ValueId fuse_into_convolution(Pass& pass, const Node& node, Folding folding) {
  Graph& graph = pass.graph();
  const auto merge = [&](ValueId convolved, ValueId other) {
    const Node* conv = graph.producer(convolved, Op::Conv);
    if (!conv || !pass.has_one_use(convolved)) return kNoValue;
    const bool scales = node.op == Op::Multiply || node.op == Op::Divide;
    ValueIds operands = conv->operands;
    if (scales && (folding != Folding::Weights || !graph.constant(operands[1]))) return kNoValue;
    const ValueId vector = per_channel(pass, other, graph.type(convolved).dims);
    if (vector == kNoValue) return kNoValue;
    if (scales) {
      if (!can_scale_weights(*graph.constant(other), node.op == Op::Divide)) return kNoValue;
      Shape column(graph.rank(operands[1]), 1);
      column[0] = graph.shape(vector)[0];
      operands[1] = pass.add(node.op, {operands[1], pass.reshape(vector, column)});
    }
    if (const ValueId bias = conv->operand("bias"); bias != kNoValue) {
      operands.back() = pass.add(node.op, {bias, vector});
    } else if (!scales) {
      operands.push_back(node.op == Op::Add ? vector : pass.add(Op::Negative, {vector}));
    }
    graph.set_source(conv->source);
    return pass.add(Op::Conv, operands, conv->attrs);
  };
  if (node.op == Op::Add || node.op == Op::Multiply) return either_order(node, merge);
  return merge(node.operands[0], node.operands[1]);
}

// x * gate * 0.5, with the half on any of the three.
ValueId fuse_gelu(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const Scaled whole = split_factor(graph, node.result());
  const Node* product = graph.producer(whole.value, Op::Multiply);
  if (!product) return kNoValue;
  return either_order(*product, [&](ValueId first, ValueId second) {
    const Scaled gate = split_factor(graph, second);
    const double factor = whole.factor * gate.factor;
    const Scaled x = factor == 0.5 ? Scaled{first, 1} : split_factor(graph, first);
    const std::optional<bool> approximate = match_gate(graph, gate.value, x.value);
    if (!approximate || factor * x.factor != 0.5) return kNoValue;
    return pass.add(Op::Gelu, {x.value}, {{Attr::Approximate, *approximate}});
  });
}

Graph fuse(const Graph& graph, Folding folding) {
  return Pass(graph).run([&](Pass& pass, const Node& node) {
    if (is_float(pass.graph().dtype(node.result()))) {
      const ValueId fused = apply_rules(pass, node, folding);
      if (fused != kNoValue && pass.graph().type(fused) == pass.graph().type(node.result())) return fused;
    } else if (const ValueId codes = keep_codes(pass, node); codes != kNoValue) {
      if (pass.graph().type(codes) == pass.graph().type(node.result())) return codes;
    }
    return simplify_node(pass, node, folding);
  });
}

}  // namespace mg
