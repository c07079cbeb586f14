// Products of 8-bit layers. MPSGraph aborts on an integer matrix product, but float32 sums are exact to 2^24.
#include "metal/workarounds/rules.h"
#include "passes/pass.h"

namespace mg::metal {
namespace {

// Activations less their zero point lie in a range of 255 that includes 0. So whatever the order, no sum
// passes 255 times the weights of one sign.
constexpr int64_t kMaxWeightSum = (int64_t{1} << 24) / 255;
// Any weights keep to that over this many rows.
constexpr int64_t kExactDepth = 256;

template <class Byte>
bool has_small_sums(const TensorData& weight, const TensorData& zero_points) {
  const int64_t columns = weight.shape[1];
  const int64_t step = zero_points.count() == 1 ? 0 : 1;
  const Byte* zero = zero_points.as<Byte>();
  std::vector<int64_t> magnitudes(columns);
  std::vector<int64_t> sums(columns);
  const Byte* end = weight.as<Byte>() + weight.count();
  for (const Byte* row = weight.as<Byte>(); row != end; row += columns) {
    for (int64_t n = 0; n < columns; ++n) {
      const int centred = row[n] - zero[n * step];
      magnitudes[n] += std::abs(centred);
      sums[n] += centred;
    }
  }
  for (int64_t n = 0; n < columns; ++n) {
    if ((magnitudes[n] + std::abs(sums[n])) / 2 > kMaxWeightSum) return false;
  }
  return true;
}

ValueId before_broadcast(const Graph& graph, ValueId x) {
  const Node* broadcast = graph.producer(x, Op::Broadcast);
  return broadcast ? broadcast->operands[0] : x;
}

// Whether one float32 product over the whole depth is exact, as it is for most trained weights.
bool is_exact_at_once(const Graph& graph, const Node& layer) {
  if (graph.shape(layer.operand("weight"))[0] <= kExactDepth) return true;
  const TensorData* weight = graph.constant(layer.operand("weight"));
  const TensorData* zero_points = graph.constant(before_broadcast(graph, layer.operand("weight_zero_point")));
  if (!weight || !zero_points) return false;
  return weight->dtype == DType::Int8 ? has_small_sums<int8_t>(*weight, *zero_points)
                                      : has_small_sums<uint8_t>(*weight, *zero_points);
}

ValueId centred(Rewriter& r, ValueId bytes, ValueId zero_point) {
  const ValueId values = r.cast(bytes, DType::Float32);
  zero_point = before_broadcast(r.graph, zero_point);
  if (is_filled_with(r.graph, zero_point, 0)) return values;
  return r.add(Op::Subtract, {values, r.cast(zero_point, DType::Float32)});
}

// The sums in the dtype, from products of `tile` rows of the weight each.
ValueId multiply(Rewriter& r, const Node& layer, int64_t tile, DType dtype) {
  const Shape shape = as_rows(r.shape(layer.operand("x")));
  const ValueId rows = r.reshape(centred(r, layer.operand("x"), layer.operand("x_zero_point")), shape);
  const ValueId sum = r.sum_tiles(shape[1], tile, [&](int64_t begin, int64_t end) {
    const ValueId weight =
        centred(r, r.slice(layer.operand("weight"), 0, begin, end), layer.operand("weight_zero_point"));
    return r.cast(r.add(Op::MatMul, {r.slice(rows, 1, begin, end), weight}), dtype);
  });
  return r.reshape(sum, r.shape(layer.result()));
}

}  // namespace

ValueId keep_integer_sums_float(Rewriter& r, const Node& node) {
  if (node.op != Op::Cast || node.attrs.dtype() != DType::Float32) return kNoValue;
  const Node* layer = r.graph.producer(node.operands[0], Op::IntegerLinear);
  if (!layer || !is_exact_at_once(r.graph, *layer)) return kNoValue;
  return multiply(r, *layer, r.shape(layer->operand("weight"))[0], DType::Float32);
}

ValueId expand_integer_linear(Rewriter& r, const Node& node) {
  if (node.op != Op::IntegerLinear) return kNoValue;
  const int64_t depth = r.shape(node.operand("weight"))[0];
  return multiply(r, node, is_exact_at_once(r.graph, node) ? depth : kExactDepth, DType::Int32);
}

}  // namespace mg::metal
