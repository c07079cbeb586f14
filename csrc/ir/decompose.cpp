#include "ir/decompose.h"

#include <numbers>

#include "ir/block_decoding.h"
#include "ir/ops/nn.h"
#include "ir/safeguards.h"

namespace mg::ops {
namespace {

Tensor plain_gelu(Tensor x, bool approximate) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor gate =
      approximate ? tanh((x + x * x * x * 0.044715) * kSqrtTwoOverPi) : erf(x * (std::numbers::sqrt2 / 2));
  return x * 0.5 * (gate + 1);
}

Tensor plain_softmax(Tensor x, int64_t axis) {
  const Tensor powers = exp(x - reduce(Op::ReduceMax, x, Ints{axis}, true));
  return powers / sum(powers, Ints{axis}, true);
}

Tensor plain_linear(const Tensors& operands, bool transposed) {
  const Tensor result = matmul(operands[0], transposed ? matrix_transpose(operands[1]) : operands[1]);
  return operands.size() == 3 ? result + operands[2] : result;
}

Tensor plain_attention(const Tensors& operands, const Attributes& attrs) {
  const Tensor query = widen(operands[0]);
  const Tensor key = widen(operands[1]);
  const std::optional<Tensor> mask = whole_mask(operands, attrs);
  // Query heads that share a key head become more rows against it, so keys and values are not repeated.
  const Extent rows = extent(query, 1) / extent(key, 1) * extent(query, 2);
  const auto by_key_head = [&](Tensor x) {
    return reshape(x, {extent(x, 0), extent(key, 1), rows, extent(x, 3)});
  };
  const auto by_query_head = [&](Tensor x) {
    return reshape(x, join({extents(query, 0, 3), {extent(x, 3)}}));
  };

  Tensor scores = by_query_head(matmul(by_key_head(query), matrix_transpose(key))) * attrs.real(Attr::Scale);
  if (mask) scores = where(hides(*mask), *mask, scores + *mask);
  const auto weigh = [&](Tensor values) {
    return by_query_head(matmul(by_key_head(softmax(scores, 3)), values));
  };
  const Tensor result =
      mask ? with_visible_values(widen(operands[2]), *mask, weigh) : weigh(widen(operands[2]));
  if (!attrs.flag(Attr::ZeroMaskedRows)) return result;
  return where(equal(reduce(Op::ReduceMax, scores, Ints{3}, true), -kInfinity), 0, result);
}

Tensor times_first_columns(const Node& node, Tensor x, Tensor weight) {
  const ValueId bias = node.operand("bias");
  return linear(x, slice_axis(weight, 1, 0, extent(x, -1)),
                bias == kNoValue ? std::nullopt : OptionalOperand(Tensor{x.graph, bias}));
}

// Not through `dequantize`, which would round float64 scales.
Tensor plain_quantized_linear(const Node& node, const Tensors& operands) {
  Tensor levels = operands[1];
  if (node.attrs.integer(Attr::Bits) == 4)
    levels = merge_axes(stack({bitwise_and(levels, 15), bitwise_right_shift(levels, 4)}, 3), 2, 4);
  const Tensor blocks = (levels - expand_dims(operands[3], {2})) * expand_dims(operands[2], {2});
  return times_first_columns(node, operands[0], merge_axes(blocks, 1, 3));
}

Tensor plain_block_linear(const Node& node, const Tensors& operands) {
  const Tensor weight = emit(Op::Dequantize, {operands.begin() + 1, operands.begin() + 5},
                             Attributes(node.attrs).set(Attr::DType, operands[0].dtype()));
  return times_first_columns(node, operands[0], weight);
}

Tensor plain_form(const Node& node, const Tensors& operands) {
  const Attributes& attrs = node.attrs;
  const Tensor x = operands[0];
  switch (node.op) {
    case Op::Gelu:
      return plain_gelu(widen(x), attrs.flag(Attr::Approximate));
    case Op::Softmax:
      return plain_softmax(widen(x), attrs.integer(Attr::Axis));
    case Op::LayerNorm:
      return standardize(conditioned_rows(x, true), {-1}, attrs.real(Attr::Epsilon)) * operands[1] +
             operands[2];
    case Op::RmsNorm: {
      const Tensor wide = conditioned_rows(x, false);
      return wide * reciprocal(sqrt(mean(square(wide), Ints{-1}, true) + attrs.real(Attr::Epsilon))) *
             operands[1];
    }
    case Op::Linear:
      return plain_linear(operands, attrs.flag(Attr::Transposed));
    case Op::Attention:
      return plain_attention(operands, attrs);
    case Op::QuantizedLinear:
      return plain_quantized_linear(node, operands);
    case Op::Dequantize:
      return plain_dequantize(operands, block_format(attrs.text(Attr::Format)),
                              attrs.integer(Attr::BlockSize));
    case Op::BlockLinear:
      return plain_block_linear(node, operands);
    case Op::IntegerLinear:
      return matmul(astype(x, DType::Int32) - operands[2], astype(operands[1], DType::Int32) - operands[3]);
    default:
      fail(ErrorKind::Unsupported, Graph::describe(node), " has no decomposition");
  }
}

}  // namespace
}  // namespace mg::ops

namespace mg {

ValueId decompose(Graph& graph, const Node& node) {
  ops::Tensors operands;
  for (const ValueId id : node.operands) operands.push_back({&graph, id});
  return ops::astype(ops::plain_form(node, operands), graph.dtype(node.result())).id;
}

}  // namespace mg
