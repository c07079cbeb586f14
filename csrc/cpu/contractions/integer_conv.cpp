// A convolution of dequantised bytes by dequantised bytes multiplies the bytes, and scales the sums.
#include <algorithm>

#include "cpu/contractions/contractions.h"
#include "cpu/contractions/narrow_step.h"
#include "cpu/steps/steps.h"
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
  const bool is_transposed = node.op == Op::ConvTranspose;
  if ((node.op != Op::Conv && !is_transposed) || graph.dtype(node.result()) != DType::Float32)
    return std::nullopt;
  const Shape filters = graph.shape(node.operand("weight"));
  const int64_t outputs = filters[is_transposed ? 1 : 0];
  if (element_count(filters) / outputs > kMostIntegerDepth) return std::nullopt;
  const int64_t run = element_count(filters) / filters[0] / (is_transposed ? outputs : 1);
  const std::optional<DequantizedBytes> x = match_dequantized_bytes(graph, node.operand("x"));
  const std::optional<DequantizedBytes> weight =
      x ? match_dequantized_bytes(graph, node.operand("weight")) : std::nullopt;
  if (!x || !weight || graph.type(x->codes) != TensorType{x->dtype, graph.type(node.operand("x")).dims})
    return std::nullopt;
  for (const ValueId fixed : {x->scale.value, weight->codes, weight->scale.value, weight->zero_point.value}) {
    if (fixed != kNoValue && !graph.constant(fixed)) return std::nullopt;
  }
  const bool fits = x->scale.count == 1 && x->zero_point.count == 1 && weight->scale.is_per(outputs, run) &&
                    weight->zero_point.is_per(outputs, run) && x->suits_integers(graph) &&
                    weight->suits_integers(graph) &&
                    (!is_transposed || NarrowConvolution::can_transpose(conv_shape(graph, node)));
  return fits ? std::optional(Operands{*x, *weight}) : std::nullopt;
}

// The value in `cast(round(reals), int32)`, which is how importers write a convolution of integers.
ValueId find_integer_form(const Planner& planner, ValueId reals) {
  const Node* round = planner.sole_user(reals);
  const Node* cast = round && round->op == Op::Rint ? planner.sole_user(round->result()) : nullptr;
  const bool is_integer =
      cast && cast->op == Op::Cast && planner.graph().dtype(cast->result()) == DType::Int32;
  return is_integer ? cast->result() : kNoValue;
}

}  // namespace

ValueId quantized_input(const Graph& graph, const Node& node) {
  if (node.op == Op::MaxPool) {
    const std::optional<FixedCodes> x = match_dequantizing(graph, node.operands[0]);
    return x ? x->codes : kNoValue;
  }
  const std::optional<Operands> operands = match_operands(graph, node);
  return operands ? operands->input.codes : kNoValue;
}

bool plan_integer_conv(Planner& planner, const Node& node) {
  const Graph& graph = planner.graph();
  const std::optional<Operands> operands = match_operands(graph, node);
  if (!operands) return false;
  const DequantizedBytes& x = operands->input;
  const DequantizedBytes& weight = operands->weight;
  const std::string name = "integer " + std::string(info(node.op).name);
  std::string zero_points;
  std::vector<float> scales;
  for (int64_t i = 0, count = graph.shape(node.result())[1]; i < count; ++i) {
    zero_points += static_cast<char>(static_cast<int>(weight.zero_point.entry(graph, i, 0)));
    scales.push_back(static_cast<float>(x.scale.entry(graph, 0, 1) * weight.scale.entry(graph, i, 1)));
  }
  const bool is_centred =
      zero_points.find_first_not_of(weight.dtype == DType::Int8 ? '\0' : '\x80') == std::string::npos;
  NarrowStep step = NarrowStep::convolution(planner, node, x.codes, weight.dtype, is_centred);
  step.take_weights(planner, weight.codes, kNoValue, zero_points);
  if (x.zero_point.value != kNoValue && !graph.constant(x.zero_point.value)) {
    step.zero_point = planner.read(x.zero_point.value).ref;
  } else {
    step.fixed_zero_point = static_cast<int32_t>(x.zero_point.entry(graph, 0, 0));
  }
  const bool is_whole = node.operand("bias") == kNoValue &&
                        std::all_of(scales.begin(), scales.end(), [](float scale) { return scale == 1; });
  if (const ValueId sums = is_whole ? find_integer_form(planner, node.result()) : kNoValue;
      sums != kNoValue) {
    absorb_between(planner, node.result(), sums);
    emit_integer_sums(planner, std::move(step), name, sums, ResultLayout::ChannelsLast);
    return true;
  }
  step.fixed_scales = std::move(scales);
  EpilogueNodes nodes(planner, name, node.result(), node.operand("bias"), ResultLayout::ChannelsLast);
  nodes.absorb_quantized();
  std::move(step).emit(planner, nodes);
  return true;
}

}  // namespace mg::cpu
