// Elementwise ops whose edge cases MPSGraph gets wrong or leaves undocumented.
#include <bit>
#include <limits>
#include <numbers>

#include "metal/workarounds/rules.h"

namespace mg::metal {
namespace {

// One turn in three parts. The first two have so few bits that their products with up to 2^15 turns are
// exact.
constexpr double kTurnHigh = 201.0 / 32;
constexpr double kTurnMiddle = 507.0 / 262144;
constexpr double kTurnLow = 2 * std::numbers::pi - kTurnHigh - kTurnMiddle;

ValueId is_negative(Rewriter& r, ValueId x) { return r.with(Op::Less, x, 0); }

ValueId has_bit(Rewriter& r, ValueId x, int bit) {
  return r.with(Op::NotEqual, r.with(Op::And, x, static_cast<int64_t>(uint64_t{1} << bit)), 0);
}

bool is_constant_within(Rewriter& r, ValueId x, double lowest, double highest) {
  const std::optional<double> value = r.graph.scalar(x);
  return value && *value >= lowest && *value <= highest;
}

}  // namespace

// MPSGraph's power is a floating-point function.
ValueId multiply_out_integer_power(Rewriter& r, const Node& node) {
  if (node.op != Op::Power || is_float(r.dtype(node.result()))) return kNoValue;
  const ValueId base = node.operands[0];
  const ValueId exponent = node.operands[1];
  const bool is_small = is_constant_within(r, exponent, 0, std::numeric_limits<int32_t>::max());
  const int bits = is_small ? std::bit_width(static_cast<uint64_t>(*r.graph.scalar(exponent)) | 1U)
                            : bit_count(r.dtype(base));
  const ValueId one = r.integer(base, 1);
  ValueId power = r.select(has_bit(r, exponent, 0), base, one);
  ValueId square = base;
  for (int bit = 1; bit < bits; ++bit) {
    square = r.add(Op::Multiply, {square, square});
    power = r.add(Op::Multiply, {power, r.select(has_bit(r, exponent, bit), square, one)});
  }
  if (is_small || is_unsigned_integer(r.dtype(base))) return power;
  // A negative exponent's bits give the right power of 1 and of -1.
  const ValueId is_fraction =
      r.add(Op::And, {is_negative(r, exponent), r.with(Op::NotEqual, r.add(Op::Abs, {base}), 1)});
  return r.select(is_fraction, r.integer(base, 0), power);
}

// Nothing documents a divisor of 0, the overflow of the lowest value over -1, or the direction of rounding.
ValueId guard_integer_division(Rewriter& r, const Node& node) {
  if ((node.op != Op::Divide && node.op != Op::Modulo) || is_float(r.dtype(node.result()))) return kNoValue;
  const ValueId x = node.operands[0];
  const ValueId y = node.operands[1];
  const bool is_signed = is_signed_integer(r.dtype(x));
  ValueId is_special = r.with(Op::Equal, y, 0);
  if (is_signed) is_special = r.add(Op::Or, {is_special, r.with(Op::Equal, y, -1)});
  const ValueId divisor = r.select(is_special, r.integer(y, 1), y);
  const auto remainder = [&](ValueId quotient) {
    return r.add(Op::Subtract, {x, r.add(Op::Multiply, {quotient, divisor})});
  };
  ValueId quotient = r.add(Op::Divide, {x, divisor});
  if (is_signed) {
    const ValueId rest = remainder(quotient);
    const ValueId was_floored = r.add(
        Op::And, {r.with(Op::NotEqual, rest, 0), r.add(Op::Xor, {is_negative(r, rest), is_negative(r, x)})});
    quotient = r.select(was_floored, r.with(Op::Add, quotient, 1), quotient);
  }
  if (node.op == Op::Modulo) return remainder(quotient);
  return r.select(is_special, r.add(Op::Multiply, {x, y}), quotient);
}

// Nothing documents the sign of the result, or a divisor of 0 or infinity.
ValueId take_modulo_of_magnitudes(Rewriter& r, const Node& node) {
  if (node.op != Op::Modulo) return kNoValue;
  const ValueId x = r.add(Op::Abs, {node.operands[0]});
  const ValueId y = r.add(Op::Abs, {node.operands[1]});
  ValueId rest = r.select(r.add(Op::Less, {x, y}), x, r.add(Op::Modulo, {x, y}));
  rest = r.select(r.with(Op::Equal, y, 0), r.real(x, std::numeric_limits<double>::quiet_NaN()), rest);
  return r.select(r.add(Op::SignBit, {node.operands[0]}), r.add(Op::Negative, {rest}), rest);
}

// MPSGraph takes the count modulo the width, and does not say what a right shift does with a sign.
ValueId guard_shift(Rewriter& r, const Node& node) {
  if (node.op != Op::ShiftLeft && node.op != Op::ShiftRight) return kNoValue;
  const ValueId x = node.operands[0];
  const ValueId count = node.operands[1];
  const int64_t last_bit = bit_count(r.dtype(x)) - 1;
  const ValueId zero = r.integer(x, 0);
  const auto shifted = [&](ValueId bits) {
    if (is_constant_within(r, count, 0, static_cast<double>(last_bit))) return r.add(node.op, {bits, count});
    const ValueId wrapped = r.with(Op::And, count, last_bit);
    return r.select(r.add(Op::Equal, {count, wrapped}), r.add(node.op, {bits, wrapped}), zero);
  };
  if (node.op == Op::ShiftLeft || is_unsigned_integer(r.dtype(x))) return shifted(x);
  const ValueId sign = r.select(is_negative(r, x), r.integer(x, -1), zero);
  return r.add(Op::Xor, {shifted(r.add(Op::Xor, {x, sign})), sign});
}

// MPSGraph's unary functions round integers through float32, and its sign of NaN and cast to bool are
// undocumented.
ValueId compare_for_sign(Rewriter& r, const Node& node) {
  if (node.op != Op::Abs && node.op != Op::Negative && node.op != Op::Sign && node.op != Op::Cast) {
    return kNoValue;
  }
  const ValueId x = node.operands[0];
  const DType dtype = r.dtype(x);
  if (node.op == Op::Cast) return node.attrs.dtype() == DType::Bool ? r.with(Op::NotEqual, x, 0) : kNoValue;
  if (is_float(dtype)) {
    return node.op == Op::Sign ? r.select(r.add(Op::IsNan, {x}), x, node.result()) : kNoValue;
  }
  const ValueId magnitude = node.op == Op::Sign ? r.cast(r.with(Op::NotEqual, x, 0), dtype) : x;
  const ValueId negated = r.add(Op::Subtract, {r.integer(x, 0), magnitude});
  if (node.op == Op::Negative) return negated;
  return is_signed_integer(dtype) ? r.select(is_negative(r, x), negated, magnitude) : magnitude;
}

ValueId reduce_angle(Rewriter& r, const Node& node) {
  if ((node.op != Op::Sin && node.op != Op::Cos) || r.may_assume(Assumption::LargeAngles)) return kNoValue;
  ValueId angle = r.cast(node.operands[0], DType::Float32);
  const ValueId turns =
      r.add(Op::Rint, {r.add(Op::Multiply, {angle, r.real(angle, std::numbers::inv_pi / 2)})});
  for (const double part : {kTurnHigh, kTurnMiddle, kTurnLow})
    angle = r.add(Op::Subtract, {angle, r.add(Op::Multiply, {turns, r.real(angle, part)})});
  return r.cast(r.add(node.op, {angle}), r.dtype(node.result()));
}

// The ceiling is a mirrored floor, which keeps the sign of a zero.
ValueId round_from_nearest(Rewriter& r, const Node& node) {
  if ((node.op != Op::Floor && node.op != Op::Ceil) || r.may_assume(Assumption::Rounding)) return kNoValue;
  const auto mirrored = [&](ValueId x) { return node.op == Op::Ceil ? r.add(Op::Negative, {x}) : x; };
  const ValueId x = mirrored(node.operands[0]);
  const ValueId nearest = r.add(Op::Rint, {x});
  return mirrored(r.select(r.add(Op::Less, {x, nearest}), r.with(Op::Subtract, nearest, 1), nearest));
}

}  // namespace mg::metal
