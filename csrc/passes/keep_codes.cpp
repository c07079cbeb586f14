// Activations that pass between 8-bit codes and reals, with one constant scale and zero point.
#include <cmath>

#include "passes/fuse_quantized.h"

namespace mg {
namespace {

// Within these, a code's real and the scale's reciprocal are ordinary numbers.
bool is_plain_scale(double scale) { return scale > 0x1p-100 && scale < 0x1p100; }

bool is_code(double number, DType dtype) {
  const double lowest = dtype == DType::Int8 ? -128 : 0;
  return number >= lowest && number <= lowest + 255 && number == std::floor(number);
}

// If the value is this op of another and a number, gives the number and steps back to the other.
std::optional<double> peel(const Graph& graph, ValueId& value, Op op) {
  const Node* node = graph.producer(value, op);
  const std::optional<double> number = node ? graph.scalar(node->operands[1]) : std::nullopt;
  if (number) value = node->operands[0];
  return number;
}

}  // namespace

std::optional<FixedCodes> match_quantizing(const Graph& graph, ValueId codes) {
  const DType dtype = graph.dtype(codes);
  const Node* cast = graph.producer(codes, Op::Cast);
  if (!cast || (dtype != DType::Int8 && dtype != DType::UInt8)) return std::nullopt;
  ValueId value = cast->operands[0];
  const double lowest = dtype == DType::Int8 ? -128 : 0;
  if (graph.dtype(value) != DType::Float32 || peel(graph, value, Op::Minimum) != lowest + 255 ||
      peel(graph, value, Op::Maximum) != lowest) {
    return std::nullopt;
  }
  const double zero_point = peel(graph, value, Op::Add).value_or(0);
  const Node* round = graph.producer(value, Op::Rint);
  if (!round) return std::nullopt;
  value = round->operands[0];
  std::optional<double> scale = peel(graph, value, Op::Divide);
  if (!scale) scale = 1 / peel(graph, value, Op::Multiply).value_or(1);
  if (!is_plain_scale(*scale) || !is_code(zero_point, dtype) ||
      graph.type(value).dims != graph.type(codes).dims)
    return std::nullopt;
  return FixedCodes{codes, value, dtype, static_cast<float>(*scale), static_cast<int32_t>(zero_point)};
}

std::optional<FixedCodes> match_dequantizing(const Graph& graph, ValueId reals) {
  const std::optional<DequantizedBytes> bytes =
      graph.dtype(reals) == DType::Float32 ? match_dequantized_bytes(graph, reals) : std::nullopt;
  if (!bytes || graph.type(bytes->codes) != TensorType{bytes->dtype, graph.type(reals).dims})
    return std::nullopt;
  for (const QuantizationParameter& parameter : {bytes->scale, bytes->zero_point}) {
    if (parameter.count != 1 || (parameter.value != kNoValue && !graph.constant(parameter.value)))
      return std::nullopt;
  }
  const double scale = bytes->scale.entry(graph, 0, 1);
  const double zero_point = bytes->zero_point.entry(graph, 0, 0);
  if (!is_plain_scale(scale) || !is_code(zero_point, bytes->dtype)) return std::nullopt;
  return FixedCodes{bytes->codes, reals, bytes->dtype, static_cast<float>(scale),
                    static_cast<int32_t>(zero_point)};
}

ValueId keep_codes(Pass& pass, const Node& node) {
  const Graph& graph = pass.graph();
  const std::optional<FixedCodes> result = match_quantizing(graph, node.result());
  if (!result) return kNoValue;
  const auto codes_of = [&](ValueId reals) {
    const std::optional<FixedCodes> source = match_dequantizing(graph, reals);
    return source && source->is_like(*result) ? source->codes : kNoValue;
  };
  if (const ValueId same = codes_of(result->reals); same != kNoValue) return same;
  const Node* mover = graph.producer(result->reals);
  if (!mover) return kNoValue;
  const Op op = mover->op;
  if (op != Op::Reshape && op != Op::Transpose && op != Op::Slice && op != Op::Concat) return kNoValue;
  ValueIds operands = mover->operands;
  for (size_t i = 0; i < (op == Op::Concat ? operands.size() : 1); ++i) {
    operands[i] = codes_of(operands[i]);
    if (operands[i] == kNoValue) return kNoValue;
  }
  return pass.add(op, operands, mover->attrs);
}

}  // namespace mg
