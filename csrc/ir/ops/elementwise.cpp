#include <algorithm>
#include <numbers>

#include "ir/ops/ops.h"

namespace mg::ops {
namespace {

Tensor binary(Op op, const Operand& a, const Operand& b) { return emit(op, promote({a, b})); }

// NumPy gives some arithmetic a logical meaning on bools.
Tensor binary_or_logical(Op op, Op logical, const Operand& a, const Operand& b) {
  const Tensors operands = promote({a, b});
  return emit(operands[0].dtype() == DType::Bool ? logical : op, operands);
}

Tensor logical(Op op, const Operand& a, const Operand& b) { return emit(op, promote({a, b}, DType::Bool)); }

Tensor rounding(Op op, Tensor x) { return is_float(x.dtype()) ? emit(op, {x}) : x; }

// Integers compare by value even where they have no common dtype.
Tensor compare(Op op, const Operand& a, const Operand& b) {
  if (!is_integer(a.dtype()) || !is_integer(b.dtype())) {
    const DType dtype = result_type({a, b});
    const bool is_ordering = op == Op::Less || op == Op::LessEqual;
    return emit(op, promote({a, b}, dtype == DType::Bool && is_ordering ? DType::UInt8 : dtype));
  }
  const bool a_is_wide = a.dtype() == DType::UInt64;
  const Operand& other = a_is_wide ? b : a;
  if (a_is_wide == (b.dtype() == DType::UInt64) || is_unsigned_integer(other.dtype()) ||
      (other.is_weak() && other.integer() >= 0)) {
    const DType dtype = result_type({a, b});
    const DType widest = a_is_wide || b.dtype() == DType::UInt64 ? DType::UInt64 : DType::Int64;
    return emit(op, promote({a, b}, a.fits(dtype) && b.fits(dtype) ? dtype : widest));
  }
  Graph& graph = *(a.graph() != nullptr ? a : b).graph();
  const Tensor x = a.to(graph);
  const Tensor y = b.to(graph);
  const bool if_negative = op == Op::NotEqual || (op != Op::Equal && !a_is_wide);
  return where(less(a_is_wide ? y : x, 0), if_negative, emit(op, promote({x, y}, DType::UInt64)));
}

// Sizes are never negative, so dividing them needs no correction, and the graph can follow the result.
bool is_never_negative(Tensor x) {
  if (is_unsigned_integer(x.dtype())) return true;
  const std::optional<Dims> known = x.graph->known_elements(x.id);
  return known && std::all_of(known->begin(), known->end(),
                              [](Dim dim) { return dim != kUnknownDim && dim.factor >= 0; });
}

// Where a truncating division's remainder must move to the divisor's side of zero.
Tensor crosses_zero(Tensor rest, Tensor divisor) {
  return logical_and(not_equal(rest, 0), not_equal(less(rest, 0), less(divisor, 0)));
}

template <class Formula>
Tensor in_wide_floats(const Operand& a, const Operand& b, Formula formula) {
  const Tensors operands = promote_to_float({a, b});
  return astype(formula(widen(operands[0]), widen(operands[1])), operands[0].dtype());
}

}  // namespace

// X(function, primitive): integers and bool compute in float32.
// clang-format off
#define MG_FLOAT_FUNCTIONS(X)                                                                          \
  X(acos, Acos) X(acosh, Acosh) X(asin, Asin) X(asinh, Asinh) X(atan, Atan) X(atanh, Atanh) X(cos, Cos) \
  X(cosh, Cosh) X(erf, Erf) X(exp, Exp) X(log, Log) X(log2, Log2) X(log10, Log10) X(sigmoid, Sigmoid)   \
  X(sin, Sin) X(sinh, Sinh) X(sqrt, Sqrt) X(tan, Tan) X(tanh, Tanh)
// clang-format on
#define MG_DEFINE(function, op) \
  Tensor function(Tensor x) { return emit(Op::op, {to_float(x)}); }
MG_FLOAT_FUNCTIONS(MG_DEFINE)
#undef MG_DEFINE

Tensor abs(Tensor x) { return x.dtype() == DType::Bool ? x : emit(Op::Abs, {x}); }
Tensor negative(Tensor x) { return emit(Op::Negative, {x}); }
Tensor positive(Tensor x) { return x; }
Tensor sign(Tensor x) { return emit(Op::Sign, {x}); }
Tensor square(Tensor x) { return x * x; }
Tensor reciprocal(Tensor x) { return 1 / x; }
Tensor ceil(Tensor x) { return rounding(Op::Ceil, x); }
Tensor floor(Tensor x) { return rounding(Op::Floor, x); }
Tensor round(Tensor x) { return rounding(Op::Rint, x); }
Tensor trunc(Tensor x) { return is_float(x.dtype()) ? where(less(x, 0), ceil(x), floor(x)) : x; }
Tensor bitwise_invert(Tensor x) { return emit(Op::Not, {x}); }
Tensor logical_not(Tensor x) { return emit(Op::Not, {astype(x, DType::Bool)}); }
Tensor signbit(Tensor x) { return is_float(x.dtype()) ? emit(Op::SignBit, {x}) : less(x, 0); }

Tensor isnan(Tensor x) {
  return is_float(x.dtype()) ? emit(Op::IsNan, {x}) : full_like(x, false, DType::Bool);
}

Tensor isinf(Tensor x) { return is_float(x.dtype()) ? equal(abs(x), kInfinity) : isnan(x); }

Tensor isfinite(Tensor x) {
  return is_float(x.dtype()) ? less(abs(x), kInfinity) : full_like(x, true, DType::Bool);
}

Tensor expm1(Tensor x) {
  // An identity with no subtraction, so it is accurate near zero.
  const Tensor wide = widen(x);
  return astype(tanh(wide * 0.5) * (exp(wide) + 1), to_float(x).dtype());
}

Tensor log1p(Tensor x) {
  // The second factor undoes the rounding of the sum.
  const Tensor wide = widen(x);
  const Tensor sum = wide + 1;
  const Tensor result = log(sum) * (wide / (sum - 1));
  return astype(where(logical_or(equal(sum, 1), equal(sum, kInfinity)), wide, result), to_float(x).dtype());
}

Tensor add(const Operand& a, const Operand& b) { return binary_or_logical(Op::Add, Op::Or, a, b); }
Tensor multiply(const Operand& a, const Operand& b) { return binary_or_logical(Op::Multiply, Op::And, a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return binary_or_logical(Op::Maximum, Op::Or, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return binary_or_logical(Op::Minimum, Op::And, a, b); }
Tensor subtract(const Operand& a, const Operand& b) { return binary(Op::Subtract, a, b); }
Tensor divide(const Operand& a, const Operand& b) { return emit(Op::Divide, promote_to_float({a, b})); }
Tensor atan2(const Operand& a, const Operand& b) { return emit(Op::Atan2, promote_to_float({a, b})); }
Tensor fmod(const Operand& a, const Operand& b) { return binary(Op::Modulo, a, b); }
Tensor trunc_divide(const Operand& a, const Operand& b) { return trunc(binary(Op::Divide, a, b)); }
Tensor bitwise_and(const Operand& a, const Operand& b) { return binary(Op::And, a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return binary(Op::Or, a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return binary(Op::Xor, a, b); }
Tensor bitwise_left_shift(const Operand& a, const Operand& b) { return binary(Op::ShiftLeft, a, b); }
Tensor bitwise_right_shift(const Operand& a, const Operand& b) { return binary(Op::ShiftRight, a, b); }
Tensor logical_and(const Operand& a, const Operand& b) { return logical(Op::And, a, b); }
Tensor logical_or(const Operand& a, const Operand& b) { return logical(Op::Or, a, b); }
Tensor logical_xor(const Operand& a, const Operand& b) { return logical(Op::Xor, a, b); }
Tensor equal(const Operand& a, const Operand& b) { return compare(Op::Equal, a, b); }
Tensor not_equal(const Operand& a, const Operand& b) { return compare(Op::NotEqual, a, b); }
Tensor less(const Operand& a, const Operand& b) { return compare(Op::Less, a, b); }
Tensor less_equal(const Operand& a, const Operand& b) { return compare(Op::LessEqual, a, b); }
Tensor greater(const Operand& a, const Operand& b) { return less(b, a); }
Tensor greater_equal(const Operand& a, const Operand& b) { return less_equal(b, a); }

Tensor pow(const Operand& a, const Operand& b) {
  const Tensors operands = promote({a, b});
  return b.is_number() && b.real() == 2 ? square(operands[0]) : emit(Op::Power, operands);
}

Tensor remainder(const Operand& a, const Operand& b) {
  const Tensors operands = promote({a, b});
  const Tensor rest = emit(Op::Modulo, operands);
  if (is_never_negative(operands[0]) && is_never_negative(operands[1])) return rest;
  const Tensor wrapped = where(crosses_zero(rest, operands[1]), rest + operands[1], rest);
  if (!is_float(rest.dtype())) return wrapped;
  // A zero has the divisor's sign too.
  return where(less(operands[1], 0), negative(abs(wrapped)), abs(wrapped));
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  if (is_float(result_type({a, b}))) {
    // Dividing what is left after the exact remainder avoids 1 // 0.1 == 10.
    return in_wide_floats(a, b, [](Tensor x, Tensor y) {
      const Tensor rest = fmod(x, y);
      const Tensor quotient = round((x - rest) / y) - crosses_zero(rest, y);
      const Tensor ratio = x / y;
      return where(equal(y, 0), ratio, where(equal(quotient, 0), ratio * 0, quotient));
    });
  }
  const Tensors operands = promote({a, b});
  const Tensor quotient = emit(Op::Divide, operands);
  if (is_never_negative(operands[0]) && is_never_negative(operands[1])) return quotient;
  return quotient - crosses_zero(emit(Op::Modulo, operands), operands[1]);
}

Tensor copysign(const Operand& a, const Operand& b) {
  const Tensors operands = promote_to_float({a, b});
  const Tensor magnitude = abs(operands[0]);
  return where(signbit(operands[1]), negative(magnitude), magnitude);
}

Tensor hypot(const Operand& a, const Operand& b) {
  // Scaling by the longer side keeps the squares in range.
  return in_wide_floats(a, b, [](Tensor x, Tensor y) {
    const Tensor longer = maximum(abs(x), abs(y));
    const Tensor result = longer * sqrt(square(minimum(abs(x), abs(y)) / longer) + 1);
    return where(logical_or(isinf(x), isinf(y)), kInfinity, where(equal(longer, 0), 0, result));
  });
}

Tensor logaddexp(const Operand& a, const Operand& b) {
  // Equal infinities have no difference.
  return in_wide_floats(a, b, [](Tensor x, Tensor y) {
    return maximum(x, y) + where(equal(x, y), std::numbers::ln2, log1p(exp(negative(abs(x - y)))));
  });
}

Tensor nextafter(const Operand& a, const Operand& b) {
  const Tensors operands = promote_to_float({a, b});
  const Tensor x = operands[0];
  const Tensor target = operands[1];
  const int64_t bytes = itemsize(x.dtype());
  const DType bits = bytes == 2 ? DType::Int16 : bytes == 4 ? DType::Int32 : DType::Int64;
  // Floats of one sign are ordered by magnitude as their bits are.
  const Tensor pattern = bitcast(x, bits);
  const Tensor stepped = where(equal(less(x, target), greater(x, 0)), pattern + 1, pattern - 1);
  const Tensor smallest = bitwise_or(bitcast(copysign(0, target), bits), 1);
  const Tensor next = bitcast(where(equal(x, 0), smallest, stepped), x.dtype());
  return where(logical_or(isnan(x), isnan(target)), x + target, where(equal(x, target), target, next));
}

Tensor where(Tensor condition, const Operand& a, const Operand& b) {
  const DType dtype = result_type({a, b});
  Graph& graph = *condition.graph;
  return emit(Op::Select, {astype(condition, DType::Bool), a.to(graph, dtype), b.to(graph, dtype)});
}

Tensor clip(Tensor x, const OptionalOperand& low, const OptionalOperand& high) {
  if ((low && is_float(low->dtype())) || (high && is_float(high->dtype()))) x = to_float(x);
  const DType dtype = x.dtype();
  // A number beyond the dtype's range on its own side bounds nothing.
  if (low && (low->fits(dtype) || low->real() > 0)) x = maximum(x, *low);
  if (high && (high->fits(dtype) || high->real() < 0)) x = minimum(x, *high);
  return astype(x, dtype);
}

Tensor bitcast(Tensor x, DType dtype) {
  return x.dtype() == dtype ? x : emit(Op::Bitcast, {x}, {{Attr::DType, dtype}});
}

}  // namespace mg::ops
