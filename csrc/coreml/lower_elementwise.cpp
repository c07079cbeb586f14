#include <cmath>

#include "base/error.h"
#include "coreml/lowering.h"

namespace mg::coreml {
namespace {

// The op that means the same, and takes `x` and maybe `y`. Empty if there is none.
std::string_view same_op(Op op) {
  // clang-format off
  switch (op) {
    case Op::Abs: return "abs";
    case Op::Sign: return "sign";
    case Op::Floor: return "floor";
    case Op::Ceil: return "ceil";
    case Op::Rint: return "round";
    case Op::Sqrt: return "sqrt";
    case Op::Exp: return "exp";
    case Op::Sin: return "sin";
    case Op::Cos: return "cos";
    case Op::Tan: return "tan";
    case Op::Asin: return "asin";
    case Op::Acos: return "acos";
    case Op::Atan: return "atan";
    case Op::Sinh: return "sinh";
    case Op::Cosh: return "cosh";
    case Op::Tanh: return "tanh";
    case Op::Atanh: return "atanh";
    case Op::Erf: return "erf";
    case Op::Sigmoid: return "sigmoid";
    case Op::Not: return "logical_not";
    case Op::Add: return "add";
    case Op::Subtract: return "sub";
    case Op::Multiply: return "mul";
    case Op::Divide: return "real_div";
    case Op::Power: return "pow";
    case Op::Minimum: return "minimum";
    case Op::Maximum: return "maximum";
    case Op::And: return "logical_and";
    case Op::Or: return "logical_or";
    case Op::Xor: return "logical_xor";
    case Op::Equal: return "equal";
    case Op::NotEqual: return "not_equal";
    case Op::Less: return "less";
    case Op::LessEqual: return "less_equal";
    default: return {};
  }
  // clang-format on
}

bool may_wrap(Op op) {
  return op == Op::Abs || op == Op::Negative || op == Op::Add || op == Op::Subtract || op == Op::Multiply ||
         op == Op::Divide || op == Op::Power;
}

// `relu` and `silu`, which the Neural Engine fuses with the layer before them.
std::optional<MilId> as_activation(MilLowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph;
  if ((node.op != Op::Maximum && node.op != Op::Multiply) || !is_float(graph.dtype(node.result())))
    return std::nullopt;
  for (const size_t i : {0, 1}) {
    const ValueId x = node.operands[i];
    const ValueId other = node.operands[1 - i];
    if (graph.type(x) != graph.type(node.result())) continue;
    if (node.op == Op::Maximum && graph.scalar(other) == 0) return lowering.mil.unary("relu", lowering[x]);
    const Node* gate = graph.producer(other, Op::Sigmoid);
    if (node.op == Op::Multiply && gate && gate->operands[0] == x)
      return lowering.mil.unary("silu", lowering[x]);
  }
  return std::nullopt;
}

// Core ML's integer division rounds down, and does not say what a divisor of 0 gives.
MilId divide_integers(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  const auto count_if = [&](std::string_view test, MilId value) {
    const MilType type = mil.type(value).with(MilElement::Bool);
    return mil.cast(mil.add(test, type, {{"x", value}, {"y", mil.integer(0)}}), MilElement::Int32);
  };
  const MilId x = lowering[node.operands[0]];
  const MilId y = lowering[node.operands[1]];
  const bool may_be_zero = lowering.graph.scalar(node.operands[1]).value_or(0) == 0;
  const MilId divisor = may_be_zero ? mil.binary("add", y, count_if("equal", y)) : y;
  const auto rest_after = [&](MilId quotient) {
    return mil.binary("sub", x, mil.binary("mul", quotient, divisor));
  };
  const MilId floored = mil.binary("floor_div", x, divisor);
  const MilId is_too_low =
      mil.binary("mul", count_if("less", floored), count_if("not_equal", rest_after(floored)));
  const MilId quotient = mil.binary("add", floored, is_too_low);
  const MilId result = node.op == Op::Divide ? quotient : rest_after(quotient);
  return may_be_zero ? mil.binary("mul", result, count_if("not_equal", y)) : result;
}

// The sign of Core ML's remainder is not documented, so it gets only magnitudes.
MilId float_remainder(MilProgram& mil, MilId x, MilId y) {
  const MilId magnitude = mil.unary("abs", x);
  const MilId rest = mil.binary("mod", magnitude, mil.unary("abs", y));
  return mil.binary("mul", rest, mil.unary("sign", x));
}

// The shape of Core ML's result comes from the two choices alone, so they are first spread like the
// condition.
MilId lower_select(MilLowering& lowering, const Node& node) {
  const Graph& graph = lowering.graph;
  MilProgram& mil = lowering.mil;
  const Dims& dims = graph.type(node.result()).dims;
  const auto has_extent = [&](ValueId operand, size_t from_end) {
    const Dims& own = graph.type(operand).dims;
    return from_end <= own.size() && own[own.size() - from_end] == dims[dims.size() - from_end];
  };
  bool is_covered = true;
  for (size_t from_end = 1; from_end <= dims.size(); ++from_end)
    is_covered &= has_extent(node.operands[1], from_end) || has_extent(node.operands[2], from_end);

  const MilId condition = lowering[node.operands[0]];
  MilId a = lowering[node.operands[1]];
  if (const MilElement element = mil.type(a).element; !is_covered) {
    const MilId ones = mil.add("fill_like", mil.type(condition).with(element),
                               {{"ref_tensor", condition}, {"value", mil.number(element, 1)}});
    a = mil.binary(element == MilElement::Bool ? "logical_and" : "mul", a, ones);
  }
  return lowering.add("select", node, {{"cond", condition}, {"a", a}, {"b", lowering[node.operands[2]]}});
}

MilId lower_cast(MilLowering& lowering, const Node& node) {
  const DType from = lowering.graph.dtype(node.operands[0]);
  const DType to = node.attrs.dtype();
  if (node.op == Op::Bitcast && (is_float(from) || is_float(to)))
    fail(ErrorKind::Unsupported, "the bits of a float");
  const MilId result = lowering.mil.cast(lowering[node.operands[0]], element_of(to));
  const bool widens = itemsize(from) < itemsize(to) && (is_signed_integer(to) || is_unsigned_integer(from));
  return is_integer(from) && !widens ? wrapped_to(lowering.mil, result, to) : result;
}

MilId lower_arithmetic(MilLowering& lowering, const Node& node) {
  MilProgram& mil = lowering.mil;
  if (const std::optional<MilId> activation = as_activation(lowering, node)) return *activation;
  const MilId x = lowering[node.operands[0]];
  const MilElement element = mil.type(x).element;
  if ((node.op == Op::Divide || node.op == Op::Modulo) && element == MilElement::Int32)
    return divide_integers(lowering, node);
  if (node.op == Op::Modulo) return float_remainder(mil, x, lowering[node.operands[1]]);
  if (node.op == Op::Negative) return mil.binary("mul", x, mil.number(element, -1));
  if (node.op == Op::Log) return lowering.add("log", node, {{"x", x}, {"epsilon", mil.number(element, 0)}});
  const std::string_view op = same_op(node.op);
  if (op.empty()) fail(ErrorKind::Unsupported, "this form of ", info(node.op).name);
  if (node.operands.size() == 1) return mil.unary(op, x);
  return lowering.add(op, node, {{"x", x}, {"y", lowering[node.operands[1]]}});
}

}  // namespace

MilId wrapped_to(MilProgram& mil, MilId x, DType dtype) {
  if (!is_integer(dtype) || itemsize(dtype) > 2) return x;
  const int64_t period = itemsize(dtype) == 1 ? 0x100 : 0x10000;
  const MilId from_lowest = is_signed_integer(dtype) ? mil.binary("add", x, mil.integer(period / 2)) : x;
  const MilId turns = mil.binary("floor_div", from_lowest, mil.integer(period));
  return mil.binary("sub", x, mil.binary("mul", turns, mil.integer(period)));
}

MilId lower_elementwise(MilLowering& lowering, const Node& node) {
  if (node.op == Op::Select) return lower_select(lowering, node);
  if (node.op == Op::Cast || node.op == Op::Bitcast) return lower_cast(lowering, node);
  const MilId result = lower_arithmetic(lowering, node);
  return may_wrap(node.op) ? wrapped_to(lowering.mil, result, lowering.graph.dtype(node.result())) : result;
}

}  // namespace mg::coreml
