#include "ir/decompose.h"

#include <numbers>

#include "base/element.h"
#include "ir/block_decoding.h"
#include "ir/ops/nn.h"
#include "ir/ops/plain_forms.h"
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

Tensor plain_attention(const Tensors& operands, const Attributes& attrs, double softcap = 0,
                       std::optional<Tensor> sinks = {}) {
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
  if (softcap != 0) scores = tanh(scores / softcap) * softcap;
  if (mask) scores = where(hides(*mask), *mask, scores + *mask);
  Tensor logits = scores;
  if (sinks) {
    const Tensor column = broadcast_to(along_axis(*sinks, 1, 4), join({extents(query, 0, 3), {1}}));
    logits = concat({scores, astype(column, scores.dtype())}, 3);
  }
  const Tensor weights = slice_axis(softmax(logits, 3), 3, 0, extent(key, 2));
  const auto weigh = [&](Tensor values) { return by_query_head(matmul(by_key_head(weights), values)); };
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
bool are_absent(Tensor sinks) {
  const TensorData* data = sinks.graph->constant(sinks.id);
  for (int64_t offset = 0; data && offset < data->nbytes(); offset += itemsize(data->dtype)) {
    if (load_double(data->dtype, data->address() + offset) != -kInfinity) return false;
  }
  return data != nullptr;
}

// Gathers each sequence's pages and turns the ranges into a mask, which leaves `attention`.
Tensor plain_cached_attention(const Tensors& operands, const Attributes& attrs) {
  Graph& graph = *operands[0].graph;
  const Tensor sinks = operands[6];
  const bool has_mask = operands.size() == 8;
  DType dtype = result_type({operands[0], operands[1], operands[2]});
  if (has_mask) dtype = promote_types(dtype, operands[7].dtype());
  const auto in_order = [&](Tensor cache) {
    return astype(merge_axes(permute_dims(take(cache, operands[3], 0), {0, 2, 1, 3, 4}), 2, 4), dtype);
  };
  const Tensor keys = in_order(operands[1]);

  Tensor mask = has_mask ? astype(operands[7], dtype) : Operand(0).to(graph, dtype);
  // What hides a key in float16 is far too high to do so in a wider dtype.
  if (has_mask && hiding_mask(operands[7].dtype()) != hiding_mask(dtype))
    mask = where(hides(operands[7]), mask * 0x1p100, mask);
  const Tensor place = along_axis(astype(iota(graph, extent(keys, 2)), DType::Int32), 3, 4);
  const auto limit = [&](Tensor x) {
    return expand_dims(astype(clip(x, 0, extent(keys, 2).operand()), DType::Int32), {1, 3});
  };
  mask = where(logical_and(less_equal(limit(operands[4]), place), less(place, limit(operands[5]))), mask,
               -kInfinity);

  const Tensors whole{astype(operands[0], dtype), keys, in_order(operands[2]), mask};
  const Attributes plain{
      {Attr::Scale, attrs.real(Attr::Scale)}, {Attr::Causal, false}, {Attr::ZeroMaskedRows, true}};
  const double softcap = attrs.real(Attr::Softcap);
  if (!are_absent(sinks)) return plain_attention(whole, plain, softcap, sinks);
  return softcap == 0 ? emit(Op::Attention, whole, plain) : plain_attention(whole, plain, softcap);
}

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

Tensor plain_weighted_gather(const Tensors& operands, const Attributes& attrs) {
  // Term by term, only one is in memory at a time; but each adds nodes.
  constexpr int64_t kMostSeparateTerms = 64;
  const Tensor x = widen(operands[0]);
  const int64_t axis = attrs.integer(Attr::Axis);
  const auto weighted = [&](Tensor indices, Tensor weights) {
    weights = reshape(widen(weights), join({extents(weights), repeated(x.rank() - axis - 1, 1)}));
    const Tensor products = take(x, indices, axis) * weights;
    return attrs.flag(Attr::SkipZeros) ? where(equal(weights, 0), 0, products) : products;
  };
  const int64_t terms = operands[1].dims()[0].value();
  if (terms == 0 || terms > kMostSeparateTerms) return sum(weighted(operands[1], operands[2]), Ints{axis});
  const Tensors indices = unstack(operands[1]);
  const Tensors weights = unstack(operands[2]);
  Tensor total = weighted(indices[0], weights[0]);
  for (int64_t term = 1; term < terms; ++term) total = total + weighted(indices[term], weights[term]);
  return total;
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
    case Op::CachedAttention:
      return plain_cached_attention(operands, attrs);
    case Op::QuantizedLinear:
      return plain_quantized_linear(node, operands);
    case Op::Dequantize:
      return plain_dequantize(operands, block_format(attrs.text(Attr::Format)),
                              attrs.integer(Attr::BlockSize));
    case Op::BlockLinear:
      return plain_block_linear(node, operands);
    case Op::IntegerLinear:
      return matmul(astype(x, DType::Int32) - operands[2], astype(operands[1], DType::Int32) - operands[3]);
    case Op::WeightedGather:
      return plain_weighted_gather(operands, attrs);
    case Op::Fourier:
      return plain_fourier(operands, attrs.flag(Attr::Inverse));
    case Op::Determinant:
      return plain_determinant(widen(x));
    case Op::Recurrent:
      return plain_recurrent(operands, attrs);
    case Op::NonMaxSuppression:
      return plain_non_max_suppression(operands);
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
