// Exporters cast to float64 for ops that gain nothing by it, such as `isinf`, and Metal has no float64. The
// cast moves past each op that is exact in float32, until it meets a test or a cast back and vanishes.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/element.h"
#include "passes/simplify.h"

namespace mg {
namespace {

// Constants are compared element by element, which is not worth it for a weight.
constexpr int64_t kMostConstantElements = 4096;

enum class Rounding : uint8_t { Exact, Down, Up, ExactOrNan };

// The value before a cast to float64, if float32 holds all of its dtype too.
ValueId before_widening(const Graph& graph, ValueId value) {
  const Node* cast = graph.dtype(value) == DType::Float64 ? graph.producer(value, Op::Cast) : nullptr;
  if (!cast) return kNoValue;
  const DType from = graph.dtype(cast->operands[0]);
  return from == DType::Float32 || itemsize(from) <= 2 ? cast->operands[0] : kNoValue;
}

std::optional<float> rounded(double value, Rounding rounding) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr double kLargest = std::numeric_limits<float>::max();
  const auto near = static_cast<float>(std::isfinite(value) ? std::clamp(value, -kLargest, kLargest) : value);
  if (near == value || std::isnan(value)) return near;
  switch (rounding) {
    case Rounding::Down:
      return near < value ? near : std::nextafter(near, -kInfinity);
    case Rounding::Up:
      return near > value ? near : std::nextafter(near, kInfinity);
    case Rounding::ExactOrNan:
      return std::numeric_limits<float>::quiet_NaN();
    default:
      return std::nullopt;
  }
}

ValueId narrowed_constant(Graph& graph, ValueId value, Rounding rounding) {
  const TensorData* data = graph.constant(value);
  if (!data || data->count() > kMostConstantElements) return kNoValue;
  const TensorData narrowed = TensorData::allocate(DType::Float32, data->shape);
  for (int64_t i = 0; i < data->count(); ++i) {
    const std::optional<float> element =
        rounded(load_double(DType::Float64, data->address() + i * sizeof(double)), rounding);
    if (!element) return kNoValue;
    narrowed.as<float>()[i] = *element;
  }
  return graph.add_constant(narrowed);
}

// A comparison gives the same answers when its constant moves to the right neighbour in float32.
Rounding rounding_for(Op op, size_t operand) {
  if (op == Op::Equal || op == Op::NotEqual) return Rounding::ExactOrNan;
  if (op != Op::Less && op != Op::LessEqual) return Rounding::Exact;
  return (op == Op::Less) == (operand == 1) ? Rounding::Up : Rounding::Down;
}

// The integers before a cast to float64, if the node tests them in a way that rounding to float32 leaves
// alone: that moves only those beyond 2**24, and none across a smaller number or to infinity.
ValueId tested_integers(const Graph& graph, const Node& node, size_t operand) {
  const Node* cast = graph.producer(node.operands[operand], Op::Cast);
  if (!cast || graph.dtype(cast->result()) != DType::Float64 || !is_integer(graph.dtype(cast->operands[0])))
    return kNoValue;
  if (node.op == Op::IsNan || node.op == Op::SignBit) return cast->operands[0];
  if (rounding_for(node.op, operand) == Rounding::Exact) return kNoValue;
  const std::optional<double> other = graph.scalar(node.operands[1 - operand]);
  return other && (!std::isfinite(*other) || std::fabs(*other) < 0x1p23) ? cast->operands[0] : kNoValue;
}

// The node on float32 operands, if each float64 one is a widened value or a constant that allows it.
ValueId in_float32(Pass& pass, const Node& node) {
  Graph& graph = pass.graph();
  ValueIds sources;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const ValueId source = before_widening(graph, node.operands[i]);
    sources.push_back(source == kNoValue ? tested_integers(graph, node, i) : source);
  }
  if (std::all_of(sources.begin(), sources.end(), [](ValueId source) { return source == kNoValue; }))
    return kNoValue;
  ValueIds operands = node.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    ValueId& operand = operands[i];
    if (graph.dtype(operand) != DType::Float64) continue;
    operand = sources[i] != kNoValue ? pass.add(Op::Cast, {sources[i]}, {{Attr::DType, DType::Float32}})
                                     : narrowed_constant(graph, operand, rounding_for(node.op, i));
    if (operand == kNoValue) return kNoValue;
  }
  return pass.add(node.op, operands, node.attrs);
}

// Whether the op only tests, moves or picks its operands' elements, or rounds them to whole numbers.
bool never_rounds(Op op) {
  // clang-format off
  switch (op) {
    case Op::IsNan: case Op::SignBit: case Op::Equal: case Op::NotEqual: case Op::Less: case Op::LessEqual:
    case Op::Abs: case Op::Negative: case Op::Sign: case Op::Floor: case Op::Ceil: case Op::Rint:
    case Op::Minimum: case Op::Maximum: case Op::Select: case Op::Gather: case Op::DynamicSlice:
    case Op::ReduceMin: case Op::ReduceMax: case Op::ArgMin: case Op::ArgMax: case Op::TopK: case Op::MaxPool:
      return true;
    default:
      return info(op).kind == OpKind::Layout;
  }
  // clang-format on
}

// float64 has over twice the digits of float32, so one of these rounded twice equals it rounded once.
bool may_round_twice(Op op) {
  return op == Op::Add || op == Op::Subtract || op == Op::Multiply || op == Op::Divide || op == Op::Sqrt;
}

ValueId without_cast_back(Pass& pass, const Node& cast) {
  const Graph& graph = pass.graph();
  const Node* wide = graph.producer(cast.operands[0]);
  if (!wide || graph.dtype(cast.operands[0]) != DType::Float64 || cast.attrs.dtype() != DType::Float32)
    return kNoValue;
  if (may_round_twice(wide->op)) return in_float32(pass, *wide);
  // `nan_to_num` picks constants that float32 need not hold.
  if (wide->op != Op::Select) return kNoValue;
  ValueIds operands = wide->operands;
  for (const size_t i : {1, 2}) {
    if (!graph.constant(operands[i]) && before_widening(graph, operands[i]) == kNoValue) return kNoValue;
  }
  for (const size_t i : {1, 2}) operands[i] = pass.add(Op::Cast, {operands[i]}, cast.attrs);
  return pass.add(Op::Select, operands);
}

}  // namespace

ValueId avoid_float64(Pass& pass, const Node& node) {
  if (node.op == Op::Cast) return without_cast_back(pass, node);
  const ValueId result = never_rounds(node.op) ? in_float32(pass, node) : kNoValue;
  if (result == kNoValue || pass.graph().dtype(node.result()) != DType::Float64) return result;
  return pass.add(Op::Cast, {result}, {{Attr::DType, DType::Float64}});
}

}  // namespace mg
