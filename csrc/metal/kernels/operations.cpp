#include "metal/kernels/operations.h"

#include <array>
#include <vector>

#include "base/error.h"

namespace mg::metal {
namespace {

// In these, $0 and $1 are the operands, $T is their wide type and $U is that without its sign. Integers
// compute in $U wherever they could overflow.
const char* float_formula(Op op) {
  // clang-format off
  switch (op) {
    case Op::Abs: return "fabs($0)";
    case Op::Negative: return "-$0";
    case Op::Sign: return "$0 > 0.0f ? 1.0f : $0 < 0.0f ? -1.0f : isnan($0) ? $0 : 0.0f";
    case Op::Floor: return "floor($0)";
    case Op::Ceil: return "ceil($0)";
    case Op::Rint: return "rint($0)";
    case Op::Erf: return "error_function($0)";
    case Op::Sigmoid: return "1.0f / (1.0f + precise::exp(-$0))";
    case Op::IsNan: return "isnan($0)";
    case Op::SignBit: return "as_type<uint>($0) >> 31";
    case Op::Add: return "$0 + $1";
    case Op::Subtract: return "$0 - $1";
    case Op::Multiply: return "$0 * $1";
    case Op::Divide: return "$0 / $1";
    case Op::Modulo: return "precise::fmod($0, $1)";
    case Op::Power: return "precise::pow($0, $1)";
    case Op::Minimum: return "isnan($1) || $1 < $0 ? $1 : $0";
    case Op::Maximum: return "isnan($1) || $1 > $0 ? $1 : $0";
    case Op::Atan2: return "precise::atan2($0, $1)";
    default: return nullptr;
  }
  // clang-format on
}

const char* integer_formula(Op op) {
  // clang-format off
  switch (op) {
    case Op::Abs: return "$0 > $T(0) ? $0 : $T($U(0) - $U($0))";
    case Op::Negative: return "$T($U(0) - $U($0))";
    case Op::Sign: return "$0 > $T(0) ? $T(1) : $0 == $T(0) ? $T(0) : $T(-1)";
    case Op::Not: return "~$0";
    case Op::Add: return "$T($U($0) + $U($1))";
    case Op::Subtract: return "$T($U($0) - $U($1))";
    case Op::Multiply: return "$T($U($0) * $U($1))";
    case Op::Divide: return "quotient_of<$T, $U>($0, $1)";
    case Op::Modulo: return "remainder_of<$T>($0, $1)";
    case Op::Power: return "power_of<$T, $U>($0, $1)";
    case Op::Minimum: return "$1 < $0 ? $1 : $0";
    case Op::Maximum: return "$1 > $0 ? $1 : $0";
    case Op::And: return "$0 & $1";
    case Op::Or: return "$0 | $1";
    case Op::Xor: return "$0 ^ $1";
    case Op::ShiftLeft: return "$U($1) < 8 * sizeof($T) ? $T($U($0) << $1) : $T(0)";
    default: return "$U($1) < 8 * sizeof($T) ? $0 >> $1 : $0 >> (8 * sizeof($T) - 1) >> 1";
  }
  // clang-format on
}

std::string formula(Op op, DType dtype) {
  if (op == Op::Equal) return "$0 == $1";
  if (op == Op::NotEqual) return "$0 != $1";
  if (op == Op::Less) return "$0 < $1";
  if (op == Op::LessEqual) return "$0 <= $1";
  if (op == Op::Not && dtype == DType::Bool) return "$0 == 0u";
  if (!is_float(dtype)) return integer_formula(op);
  // The others have the names that they have in C.
  const char* own = float_formula(op);
  return own ? own : str("precise::", info(op).name, "($0)");
}

std::string cast_source(const std::string& stored, DType from, DType to) {
  const std::string wide = widened(stored, from);
  if (to == DType::Bool) return str("uchar(", wide, " != 0)");
  if (is_float(to)) return narrowed(as_float(stored, from), to);
  if (!is_float(from)) return narrowed(wide, to);
  const uint64_t highest = UINT64_MAX >> (64 - 8 * itemsize(to) + (is_signed_integer(to) ? 1 : 0));
  const char* type = wide_type(to);
  const uint64_t lowest = is_signed_integer(to) ? ~highest : 0;
  return narrowed(str("saturated(", wide, ", ", type, '(', lowest, "ul), ", type, '(', highest, "ul))"), to);
}

}  // namespace

const char* stored_type(DType dtype) {
  // Metal has no float64, and no graph that reaches it has one.
  static constexpr std::array kNames = {"uchar", "int8_t", "short", "int",    "long",  "uchar", "ushort",
                                        "uint",  "ulong",  "half",  "ushort", "float", "double"};
  static_assert(kNames.size() == kAllDTypes.size());
  return kNames[static_cast<size_t>(dtype)];
}

const char* wide_type(DType dtype) {
  if (is_float(dtype)) return "float";
  if (itemsize(dtype) == 8) return stored_type(dtype);
  return is_signed_integer(dtype) ? "int" : "uint";
}

std::string widened(const std::string& stored, DType dtype) {
  if (is_float(dtype)) return str("widened(", stored, ')');
  return str(wide_type(dtype), '(', stored, dtype == DType::Bool ? " != 0)" : ")");
}

std::string narrowed(const std::string& wide, DType dtype) {
  return str(dtype == DType::BFloat16 ? "brain_from_float" : stored_type(dtype), '(', wide, ')');
}

std::string as_float(const std::string& stored, DType dtype) {
  return is_float(dtype) ? widened(stored, dtype) : str("float(", widened(stored, dtype), ')');
}

std::string wide_operation(Op op, DType dtype, std::span<const std::string> operands) {
  if (op == Op::Abs && is_unsigned_integer(dtype)) return operands[0];
  const std::string pattern = formula(op, dtype);
  std::string text;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '$') {
      text += pattern[i];
    } else if (const char name = pattern[++i]; name == 'T') {
      text += wide_type(dtype);
    } else if (name == 'U') {
      text += itemsize(dtype) == 8 ? "ulong" : "uint";
    } else {
      text += operands[name - '0'];
    }
  }
  return text;
}

std::string stored_operation(const Graph& graph, const Node& node, std::span<const std::string> operands) {
  const DType from = graph.dtype(node.operands[0]);
  const DType to = graph.dtype(node.result());
  if (node.op == Op::Select) return str(operands[0], " != 0 ? ", operands[1], " : ", operands[2]);
  if (node.op == Op::Bitcast) return str("as_type<", stored_type(to), ">(", operands[0], ')');
  if (node.op == Op::Cast) return cast_source(operands[0], from, to);
  std::vector<std::string> wide;
  for (const std::string& operand : operands) wide.push_back(widened(operand, from));
  return narrowed(wide_operation(node.op, from, wide), to);
}

}  // namespace mg::metal
