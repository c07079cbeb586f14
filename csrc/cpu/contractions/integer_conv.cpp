// A convolution of dequantised bytes by dequantised bytes multiplies the bytes, and scales the sums.
#include "cpu/linalg/integer_conv.h"

#include "base/error.h"
#include "cpu/constant_expression.h"
#include "cpu/contractions/contractions.h"
#include "cpu/contractions/fused_result.h"
#include "cpu/contractions/weights.h"
#include "passes/fuse_quantized.h"

namespace mg::cpu {
namespace {

struct Operands {
  DequantizedBytes input;
  DequantizedBytes weight;
};

// Only the weight's parameters may vary, and then by output channel. Only the input's zero point may be
// computed.
std::optional<Operands> match_operands(const Graph& graph, const Node& node) {
  if (node.op != Op::Conv || graph.dtype(node.result()) != DType::Float32) return std::nullopt;
  const Shape filters = graph.shape(node.operand("weight"));
  const int64_t depth = element_count(filters) / filters[0];
  if (node.attrs.integer(Attr::Groups) != 1 || depth > kMostIntegerDepth) return std::nullopt;
  const std::optional<DequantizedBytes> x = match_dequantized_bytes(graph, node.operand("x"));
  const std::optional<DequantizedBytes> weight =
      x ? match_dequantized_bytes(graph, node.operand("weight")) : std::nullopt;
  if (!x || !weight || graph.type(x->codes) != TensorType{x->dtype, graph.type(node.operand("x")).dims})
    return std::nullopt;
  for (const ValueId fixed : {x->scale.value, weight->codes, weight->scale.value, weight->zero_point.value}) {
    if (fixed != kNoValue && !graph.constant(fixed)) return std::nullopt;
  }
  const bool fits = x->scale.count == 1 && x->zero_point.count == 1 &&
                    weight->scale.is_per(filters[0], depth) && weight->zero_point.is_per(filters[0], depth) &&
                    x->suits_integers(graph) && weight->suits_integers(graph);
  return fits ? std::optional(Operands{*x, *weight}) : std::nullopt;
}

std::shared_ptr<const PackedIntegers> pack_once(Planner& planner, const DequantizedBytes& weight,
                                                const ConvShape& shape) {
  const Graph& graph = planner.graph();
  const TensorData& codes = *graph.constant(weight.codes);
  std::string zero_points(shape.out_channels, 0);
  for (int64_t i = 0; i < shape.out_channels; ++i) {
    zero_points[i] = static_cast<char>(static_cast<int>(weight.zero_point.entry(graph, i, 0)));
  }
  const std::string key = str("filter quads ", weight.dtype, ' ', shape.taps(), ' ',
                              ConstantExpression(graph, weight.codes).key(), zero_points);
  return planner.weights().get<PackedIntegers>(codes, key, [&] {
    const IntegerMatrix source{bytes_of(codes.address(), weight.dtype),
                               bytes_of(zero_points.data(), weight.dtype), shape.in_channels * shape.taps(),
                               shape.out_channels, shape.taps()};
    auto made = std::make_shared<PackedIntegers>(source, planner.threads());
    codes.buffer->release_pages(codes.offset, codes.nbytes());
    return made;
  });
}

}  // namespace

ValueId quantized_input(const Graph& graph, const Node& node) {
  const std::optional<Operands> operands = match_operands(graph, node);
  return operands ? operands->input.codes : kNoValue;
}

bool plan_integer_conv(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const std::optional<Operands> operands = match_operands(graph, node);
  if (!operands) return false;
  const DequantizedBytes& x = operands->input;
  const ConvShape shape = conv_shape(graph, node);
  const std::shared_ptr<const PackedIntegers> packed = pack_once(planner, operands->weight, shape);
  std::vector<float> scales(shape.out_channels);
  for (int64_t i = 0; i < shape.out_channels; ++i) {
    scales[i] = static_cast<float>(x.scale.entry(graph, 0, 1) * operands->weight.scale.entry(graph, i, 1));
  }
  const View image = planner.read_dense(x.codes, channels_last(graph.rank(x.codes)));
  const bool is_computed = x.zero_point.value != kNoValue && !graph.constant(x.zero_point.value);
  const Ref computed_zero = is_computed ? planner.read(x.zero_point.value).ref : Ref{};
  const auto fixed_zero = static_cast<int32_t>(is_computed ? 0 : x.zero_point.entry(graph, 0, 0));
  const IntegerConvolution conv(shape, planner.threads());
  const Ref workspace = conv.workspace_bytes() > 0 ? planner.scratch(conv.workspace_bytes()) : Ref{};
  FusedResult result(planner, "integer conv", node.result(), node.operand("bias"),
                     FusedResult::Layout::ChannelsLast);
  result.emit({image.ref}, [=, rows = shape.output_pixels(), output = result.refs()](const Frame& frame) {
    const int32_t zero_point = is_computed ? bytes_of(frame.at(computed_zero), image.dtype)[0] : fixed_zero;
    conv.run({bytes_of(frame.at(image), image.dtype), zero_point, rows, &packed->weights,
              frame.at(output.sums), frame.at(workspace), scales.data(), 1, output.epilogue(frame)});
  });
  return true;
}

}  // namespace mg::cpu
