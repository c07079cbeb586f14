// Attention and the linear layers.
#include <array>
#include <limits>

#include "ir/ops/ops.h"
#include "ir/safeguards.h"
#include "metal/workarounds/rules.h"

namespace mg::metal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// MPSGraph fuses matmul, softmax and matmul into its own attention, which leaks memory in float32 on
// macOS 15. An identity or a zero is optimised away; adding this is not.
constexpr double kFusionBreaker = 1e-20;
// Fused attention with a mask has been wrong for larger batches on macOS 26.2.
constexpr int64_t kMaxMaskedBatch = 9;
// Queries are taken in tiles whose scores stay this small, far inside the limit on any one tensor.
constexpr int64_t kMaxScores = int64_t{1} << 28;

ValueId optional_operand(const Node& node, size_t index) {
  return index < node.operands.size() ? node.operands[index] : kNoValue;
}

ValueId attend(Rewriter& r, ValueId query, ValueId key, ValueId value, ValueId mask, double scale) {
  const DType dtype = r.dtype(query);
  const Shape keys = r.shape(key);
  if (is_half(dtype) && r.shape(value) == keys && keys[2] <= kMaxInnerExtent &&
      (mask == kNoValue || (keys[0] <= kMaxMaskedBatch && r.may_assume(Assumption::LeadingMask)))) {
    ValueIds operands{query, key, value};
    for (ValueId& x : operands) x = r.pack(x, {Op::Broadcast});
    if (mask != kNoValue) operands.push_back(mask);
    return r.add(Op::Attention, operands,
                 {{Attr::Scale, scale}, {Attr::Causal, false}, {Attr::ZeroMaskedRows, false}});
  }
  const auto wide = [&](ValueId x) { return r.cast(x, DType::Float32); };
  ValueId scores = r.add(Op::MatMul, {wide(query), r.swap_last_axes(wide(key))});
  scores = r.add(Op::Add, {scores, r.real(scores, kFusionBreaker)});
  scores = r.add(Op::Multiply, {scores, r.real(scores, scale)});
  if (mask != kNoValue) {
    const ValueId bias = wide(mask);
    const ValueId hidden = r.add(Op::LessEqual, {bias, r.real(bias, hiding_mask(dtype))});
    scores = r.select(hidden, bias, r.add(Op::Add, {scores, bias}));
  }
  const ValueId weights = r.add(Op::Softmax, {scores}, {{Attr::Axis, int64_t{3}}});
  return r.cast(r.add(Op::MatMul, {weights, wide(value)}), dtype);
}

// Query heads that share a key head become one longer head, so keys and values are never repeated.
ValueId attend_in_groups(Rewriter& r, const Node& node, ValueId mask) {
  const Shape queries = r.shape(node.operands[0]);
  const Shape keys = r.shape(node.operands[1]);
  const int64_t group = queries[1] / keys[1];
  const int64_t rows = group * queries[2];
  const ValueId query = r.reshape(node.operands[0], {queries[0], keys[1], rows, queries[3]});
  const Shape masks = mask == kNoValue ? Shape(4, 1) : r.shape(mask);
  if (group > 1 && masks[1] * masks[2] > 1) {
    const int64_t heads = masks[1] == 1 ? 1 : keys[1];
    mask = r.broadcast(mask, {masks[0], heads * group, queries[2], masks[3]});
    mask = r.reshape(mask, {masks[0], heads, rows, masks[3]});
  }
  const int64_t tile = std::max<int64_t>(kMaxScores / (keys[0] * keys[1] * keys[2]), 1);
  const ValueId result = r.concat_tiles(2, rows, tile, [&](int64_t begin, int64_t end) {
    const bool per_row = mask != kNoValue && r.shape(mask)[2] > 1;
    return attend(r, r.slice(query, 2, begin, end), node.operands[1], node.operands[2],
                  per_row ? r.slice(mask, 2, begin, end) : mask, node.attrs.real(Attr::Scale));
  });
  return r.reshape(result, r.shape(node.result()));
}

bool comes_from_softmax(const Graph& graph, ValueId x) {
  const Node* node = graph.producer(x);
  while (node && (is_view(graph, *node) || node->op == Op::Cast)) node = graph.producer(node->operands[0]);
  return node && node->op == Op::Softmax;
}

}  // namespace

// MPSGraph's attention and normalisation are the textbook formulas. The lowering conditions the rows of a
// norm.
ValueId add_safeguards(Graph& graph, const Node& node) {
  if (node.op != Op::LayerNorm && node.op != Op::Attention) return kNoValue;
  ops::Tensors operands;
  for (const ValueId operand : node.operands) operands.push_back({&graph, operand});
  const DType dtype = operands[0].dtype();
  if (node.op == Op::LayerNorm) {
    for (ops::Tensor& operand : operands) operand = ops::widen(operand);
    return ops::astype(ops::emit(Op::LayerNorm, operands, node.attrs), dtype).id;
  }
  const std::optional<ops::Tensor> mask = ops::whole_mask(operands, node.attrs);
  if (!mask) return kNoValue;
  Attributes attrs = node.attrs;
  attrs.set(Attr::Causal, false);
  // A causal row always sees its first key.
  if (operands.size() == 3) attrs.set(Attr::ZeroMaskedRows, false);
  // No finite float16 is low enough to swallow a score, so a row that is hidden throughout gets no scores.
  if (operands.size() == 4 && dtype == DType::Float16)
    operands[0] = ops::where(ops::all(ops::hides(*mask), Ints{3}, true), 0, operands[0]);
  const auto with_keys = [&](ops::Tensor keys) {
    return ops::with_visible_values(operands[2], *mask, [&](ops::Tensor values) {
      return ops::emit(Op::Attention, {operands[0], keys, values, *mask}, attrs);
    });
  };
  // In float32 the scores are our own, and the mask replaces the hidden ones.
  return (is_half(dtype) ? ops::with_visible_keys(operands[1], *mask, with_keys) : with_keys(operands[1])).id;
}

// For attention that was written out in some way that is not recognised as the fused op.
ValueId keep_softmax_unfused(Rewriter& r, const Node& node) {
  if (node.op != Op::MatMul && node.op != Op::Linear) return kNoValue;
  ValueIds operands = node.operands;
  // YOLO's attention has its softmax on the right, and has aborted MPSGraph's compiler on macOS 26.
  const std::array weighs{comes_from_softmax(r.graph, operands[0]), comes_from_softmax(r.graph, operands[1])};
  if (!weighs[0] && !weighs[1]) return kNoValue;
  const DType dtype = r.dtype(node.result());
  if (dtype != DType::Float32) {
    // Fused halves are wrong only in a batch. There they are multiplied in float32, which can hold the
    // addend.
    if (!is_half(dtype) || node.op != Op::MatMul || r.graph.rank(operands[1]) == 2) return kNoValue;
    for (ValueId& x : operands) x = r.cast(x, DType::Float32);
  }
  for (const size_t i : {0, 1}) {
    if (!weighs[i]) continue;
    // A masked weight stays zero, or a huge value would show through it.
    const ValueId weights = operands[i];
    operands[i] = r.select(r.with(Op::Equal, weights, 0), weights,
                           r.add(Op::Add, {weights, r.real(weights, kFusionBreaker)}));
  }
  return r.cast(r.add(node.op, operands, node.attrs), dtype);
}

// MPSGraph's attention may lack grouped heads, and gives NaN for a fully masked row. It has no causal flag,
// but `add_safeguards` has put that in the mask.
ValueId expand_attention(Rewriter& r, const Node& node) {
  if (node.op != Op::Attention) return kNoValue;
  const ValueId query = node.operands[0];
  const ValueId zero = r.real(query, 0);
  const ValueId hidden = r.real(query, -kInfinity);
  const ValueId mask = optional_operand(node, 3);
  if (mask == kNoValue || !node.attrs.flag(Attr::ZeroMaskedRows)) return attend_in_groups(r, node, mask);
  const ValueId blind = r.add(Op::Equal, {r.reduce(Op::ReduceMax, mask, 3, true), hidden});
  return r.select(blind, zero, attend_in_groups(r, node, r.select(blind, zero, mask)));
}

// One 2-D product, then the bias. Above rank 2, the bias has gone missing and
// half precision has varied between runs.
ValueId expand_linear(Rewriter& r, const Node& node) {
  if (node.op != Op::Linear) return kNoValue;
  const Shape shape = r.shape(node.result());
  const ValueId rows = r.reshape(node.operands[0], as_rows(r.shape(node.operands[0])));
  const ValueId weight = node.operands[1];
  ValueId result =
      r.add(Op::MatMul, {rows, node.attrs.flag(Attr::Transposed) ? r.swap_last_axes(weight) : weight});
  if (const ValueId bias = node.operand("bias"); bias != kNoValue) result = r.add(Op::Add, {result, bias});
  return r.reshape(result, shape);
}

}  // namespace mg::metal
