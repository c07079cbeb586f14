// Fused ops that Core ML lacks, or has in a narrower form.
#include <algorithm>
#include <cmath>

#include "coreml/coded_weight.h"
#include "coreml/rewriting.h"
#include "ir/block_formats.h"
#include "ir/decompose.h"
#include "ir/ops/nn.h"
#include "ir/safeguards.h"
#include "passes/fold.h"

namespace mg::coreml {

using namespace ops;  // NOLINT(google-build-using-namespace)

namespace {

Tensor decomposed(Graph& graph, const Node& node) { return {&graph, decompose(graph, node)}; }

// The optimiser picks rows before it decodes them, but Core ML decodes only whole constants.
Rewritten decode_then_pick(const Node& node, Tensors operands) {
  Graph& graph = *operands[0].graph;
  const Node* pick = graph.producer(operands[0].id);
  if (!pick || (pick->op != Op::Gather && pick->op != Op::Slice)) return std::nullopt;
  const Ints axes =
      pick->op == Op::Slice ? pick->attrs.ints(Attr::Axes) : Ints{pick->attrs.integer(Attr::Axis)};
  if (contains(axes, static_cast<int64_t>(graph.rank(pick->operands[0])) - 1)) return std::nullopt;
  for (Tensor& operand : operands) {
    if (operand.rank() > 0) {
      const Node* own = graph.producer(operand.id, pick->op);
      if (!own || own->attrs != pick->attrs ||
          !std::equal(own->operands.begin() + 1, own->operands.end(), pick->operands.begin() + 1))
        return std::nullopt;
      operand.id = own->operands[0];
    }
    if (!graph.constant(operand.id)) return std::nullopt;
  }
  ValueIds picked = pick->operands;
  picked[0] = emit(Op::Dequantize, operands, node.attrs).id;
  return Tensor{&graph, graph.add(pick->op, picked, pick->attrs)};
}

// Quantised activations, whose shape may be flexible.
Tensor decode_bytes(const Node& node, const Tensors& operands, DType dtype) {
  Graph& graph = *operands[0].graph;
  const int64_t block = node.attrs.integer(Attr::BlockSize);
  Tensor values = astype(bitcast(operands[0], dtype), DType::Float32);
  const auto apply = [&](Op op, Tensor parameter, double neutral) {
    if (graph.scalar(parameter.id) == neutral) return;
    const bool is_spread = parameter.rank() > 0 && parameter.dims().back() != Dim(1) && block > 1;
    values = emit(op, {values, astype(is_spread ? repeat(parameter, block, -1) : parameter, DType::Float32)});
  };
  apply(Op::Subtract, operands[2], 0);
  apply(Op::Multiply, operands[1], 1);
  apply(Op::Add, operands[3], 0);
  return values;
}

Rewritten rewrite_dequantize(const Node& node, const Tensors& operands) {
  Graph& graph = *operands[0].graph;
  if (has_constant_codes(graph, node)) return std::nullopt;
  if (const ValueId folded = fold(graph, node, Folding::Always); folded != kNoValue)
    return Tensor{&graph, folded};
  if (const Rewritten picked = decode_then_pick(node, operands)) return picked;
  const std::string& format = node.attrs.text(Attr::Format);
  if (format == "u8" || format == "i8")
    return decode_bytes(node, operands, format == "u8" ? DType::UInt8 : DType::Int8);
  return decomposed(graph, node);
}

Tensor as_block_linear(const Node& node, const Tensors& operands) {
  Tensors packed{operands[0], merge_axes(operands[1], 1, 3), operands[2], operands[3],
                 Operand(0).to(*operands[0].graph, DType::Float32)};
  if (operands.size() == 5) packed.push_back(operands[4]);
  return emit(Op::BlockLinear, packed,
              {{Attr::Format, str('u', node.attrs.integer(Attr::Bits))},
               {Attr::BlockSize, node.attrs.integer(Attr::BlockSize)}});
}

// In float32, so that the weight stays in bytes. Sums below 2**24 are exact.
Rewritten as_float_linear(const Tensors& operands) {
  Graph& graph = *operands[0].graph;
  const auto folded = [&](Tensor x) {
    const Node* node = graph.producer(x.id);
    const ValueId value = node ? fold(graph, *node, Folding::Always) : x.id;
    return Tensor{&graph, value};
  };
  if (!graph.constant(operands[1].id) || !graph.constant(operands[3].id)) return std::nullopt;
  const Tensor rows = folded(bitcast(folded(matrix_transpose(operands[1])), DType::UInt8));
  const Tensor weight = dequantize(rows, operands[1].dtype() == DType::Int8 ? "i8" : "u8", {},
                                   folded(expand_dims(operands[3], {1})));
  return linear(astype(operands[0], DType::Float32) - astype(operands[2], DType::Float32), weight);
}

// Consecutive query heads share a head of x.
Tensor with_query_heads(Tensor x, Tensor query) {
  if (x.dims()[1] == query.dims()[1]) return x;
  Extents shape = extents(x);
  shape.insert(shape.begin() + 2, extent(query, 1) / extent(x, 1));
  return reshape(broadcast_to(expand_dims(x, {2}), shape),
                 {extent(x, 0), extent(query, 1), extent(x, 2), extent(x, 3)});
}

}  // namespace

Rewritten rewrite_fused(const Node& node, const Tensors& operands) {
  if (info(node.op).kind != OpKind::Fused) return std::nullopt;
  Graph& graph = *operands[0].graph;
  switch (node.op) {
    case Op::Gelu:
    case Op::Softmax:
    case Op::LayerNorm:
    case Op::Linear:
    case Op::Attention:
      return std::nullopt;
    case Op::Dequantize:
      return rewrite_dequantize(node, operands);
    case Op::QuantizedLinear:
      return as_block_linear(node, operands);
    case Op::IntegerLinear:
      if (const Rewritten product = as_float_linear(operands)) return product;
      return decomposed(graph, node);
    default:
      return decomposed(graph, node);
  }
}

// Core ML's op has no scale, no causal flag, no grouped heads, and gives NaN for a row that sees nothing.
Rewritten rewrite_attention(const Node& node, const Tensors& operands) {
  if (node.op != Op::Attention) return std::nullopt;
  Tensor query = operands[0];
  const Dim features = query.dims()[3];
  const double scale = node.attrs.real(Attr::Scale);
  if (!features.is_static()) {
    query = query *
            astype(sqrt(extent(query, 3).operand().to(*query.graph, DType::Float32)) * scale, query.dtype());
  } else if (const double factor = scale * std::sqrt(features.value()); std::abs(factor - 1) > 1e-6) {
    query = query * factor;
  }
  Tensors plain{query, with_query_heads(operands[1], query), with_query_heads(operands[2], query)};
  std::optional<Tensor> is_blind;
  if (std::optional<Tensor> mask = whole_mask(operands, node.attrs)) {
    if (operands.size() == 4 && node.attrs.flag(Attr::ZeroMaskedRows)) {
      is_blind = equal(reduce(Op::ReduceMax, *mask, Ints{3}, true), -kInfinity);
      mask = where(*is_blind, 0, *mask);
    }
    if (mask->dims()[3] != operands[1].dims()[2])
      mask = broadcast_to(*mask, join({extents(*mask, 0, 3), {extent(operands[1], 2)}}));
    plain.push_back(*mask);
  }
  const Tensor result = emit(Op::Attention, plain, node.attrs);
  return is_blind ? where(*is_blind, 0, result) : result;
}

}  // namespace mg::coreml
