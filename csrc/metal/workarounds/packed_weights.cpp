// Packed weights that a segment expands on every run, since they cannot go straight into a product.
#include <array>
#include <cmath>

#include "base/element.h"
#include "base/error.h"
#include "ir/decompose.h"
#include "ir/rewrite.h"
#include "metal/workarounds/rules.h"
#include "passes/simplify.h"

namespace mg::metal {
namespace {

constexpr int64_t kMaxExpandedRows = 32768;

bool holds_only_bytes(const TensorData* constant) {
  if (!constant) return false;
  const int64_t count = constant->count();
  for (int64_t i = 0; i < count; ++i) {
    const double value = number_at(*constant, i);
    if (value < 0 || value > 255 || value != std::floor(value)) return false;
  }
  return true;
}

// MPSGraph's dequantisation takes plain codes, and zero points of the same dtype.
bool suits_mpsgraph(const Graph& graph, const Node& node) {
  const std::string& format = node.attrs.text(Attr::Format);
  const ValueId zero_points = node.operand("zero_points");
  return (format == "u4" || format == "u8") && node.attrs.integer(Attr::BlockSize) % kBlockMultiple == 0 &&
         (graph.dtype(zero_points) == DType::UInt8 || holds_only_bytes(graph.constant(zero_points)));
}

ValueId dequantize(Rewriter& r, ValueIds operands, const std::string& format, int64_t block_size,
                   DType dtype) {
  return r.add(Op::Dequantize, std::move(operands),
               {{Attr::Format, format}, {Attr::BlockSize, block_size}, {Attr::DType, dtype}});
}

// Each tile of output features is cut from the packed rows, so a large weight is never whole once expanded.
ValueId tile_weight(Rewriter& r, const Node& node) {
  if (node.op != Op::BlockLinear) return kNoValue;
  const Shape shape = r.shape(node.result());
  return r.concat_tiles(shape.size() - 1, shape.back(), kMaxExpandedRows, [&](int64_t begin, int64_t end) {
    ValueIds operands = node.operands;
    for (size_t i = 1; i < operands.size(); ++i) {
      if (r.graph.rank(operands[i]) > 0) operands[i] = r.slice(operands[i], 0, begin, end);
    }
    return r.add(node.op, operands, node.attrs);
  });
}

ValueId expand_weight(Rewriter& r, const Node& node) {
  if (node.op != Op::BlockLinear || multiplies_codes(r, node)) return kNoValue;
  const ValueId x = node.operand("x");
  const ValueId weight =
      dequantize(r, {node.operands.begin() + 1, node.operands.begin() + 5}, node.attrs.text(Attr::Format),
                 node.attrs.integer(Attr::BlockSize), r.dtype(x));
  ValueIds operands{x, r.slice(weight, 1, 0, r.shape(x).back())};
  if (const ValueId bias = node.operand("bias"); bias != kNoValue) operands.push_back(bias);
  return r.add(Op::Linear, operands, {{Attr::Transposed, true}});
}

ValueId decode_with_primitives(Rewriter& r, const Node& node) {
  return node.op != Op::Dequantize || suits_mpsgraph(r.graph, node) ? kNoValue : decompose(r.graph, node);
}

ValueId unpack_nibbles(Rewriter& r, ValueId packed) {
  const Shape shape = r.shape(packed);
  packed = r.reshape(packed, {shape[0], shape[1], 1});
  const ValueId pairs = r.concat({r.with(Op::And, packed, 15), r.with(Op::ShiftRight, packed, 4)}, 2);
  return r.reshape(pairs, {shape[0], 2 * shape[1]});
}

}  // namespace

Graph expand_packed_weights(Graph graph, const System& system) {
  const auto is_packed = [](const Node& node) {
    return node.op == Op::Dequantize || node.op == Op::BlockLinear;
  };
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(), is_packed)) return graph;
  static constexpr std::array kRules = {tile_weight, expand_weight, decode_with_primitives};
  const Rule rule = [&](Graph& target, const Node& node) {
    return Rewriter(target, kRules, &system).apply(node);
  };
  return simplify(rewrite(graph, rule), Folding::Small);
}

// Leaves the lowering a matrix of bytes, with a scale in the result's dtype and a byte of zero point for each
// block, and no bias. Nothing ships a dequantisation to bfloat16.
ValueId dequantize_whole_bytes(Rewriter& r, const Node& node) {
  if (node.op != Op::Dequantize) return kNoValue;
  const DType dtype = r.dtype(node.result());
  const Shape rows = as_rows(r.shape(node.result()));
  const int64_t block_size = node.attrs.integer(Attr::BlockSize);
  const Shape blocks{rows[0], rows[1] / block_size};
  const auto per_block = [&](const char* name, DType type) {
    const ValueId given = r.cast(node.operand(name), type);
    return r.pack(r.graph.rank(given) == 0 ? r.broadcast(given, blocks) : r.reshape(given, blocks),
                  {Op::Broadcast});
  };
  ValueId bytes = r.reshape(node.operand("data"), as_rows(r.shape(node.operand("data"))));
  if (node.attrs.text(Attr::Format) == "u4") bytes = unpack_nibbles(r, bytes);

  // Half precision will do only where the result is still rounded once.
  const bool has_biases = r.graph.scalar(node.operand("biases")) != 0;
  const bool stays_half = dtype == DType::Float16 && r.dtype(node.operand("scales")) == dtype && !has_biases;
  const DType computed = stays_half ? dtype : DType::Float32;
  ValueId values = dequantize(r,
                              {bytes, per_block("scales", computed), per_block("zero_points", DType::UInt8),
                               r.graph.add_scalar(computed, 0)},
                              "u8", block_size, computed);
  if (has_biases) {
    values = r.add(Op::Add, {r.reshape(values, {blocks[0], blocks[1], block_size}),
                             r.reshape(per_block("biases", computed), {blocks[0], blocks[1], 1})});
  }
  return r.reshape(r.cast(values, dtype), r.shape(node.result()));
}

}  // namespace mg::metal
