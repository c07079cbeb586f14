// The elementwise ops that are computed one element at a time.
#include <cmath>

#include "base/error.h"
#include "cpu/element_loops.h"
#include "eval/families.h"

namespace mg::cpu {
namespace {

template <class T>
ElementFunction float_function(Op op) {
  // clang-format off
  switch (op) {
    case Op::Exp: return each<T>([](T x) { return std::exp(x); });
    case Op::Log: return each<T>([](T x) { return std::log(x); });
    case Op::Log2: return each<T>([](T x) { return std::log2(x); });
    case Op::Log10: return each<T>([](T x) { return std::log10(x); });
    case Op::Sin: return each<T>([](T x) { return std::sin(x); });
    case Op::Cos: return each<T>([](T x) { return std::cos(x); });
    case Op::Tan: return each<T>([](T x) { return std::tan(x); });
    case Op::Asin: return each<T>([](T x) { return std::asin(x); });
    case Op::Acos: return each<T>([](T x) { return std::acos(x); });
    case Op::Atan: return each<T>([](T x) { return std::atan(x); });
    case Op::Sinh: return each<T>([](T x) { return std::sinh(x); });
    case Op::Cosh: return each<T>([](T x) { return std::cosh(x); });
    case Op::Tanh: return each<T>([](T x) { return std::tanh(x); });
    case Op::Asinh: return each<T>([](T x) { return std::asinh(x); });
    case Op::Acosh: return each<T>([](T x) { return std::acosh(x); });
    case Op::Atanh: return each<T>([](T x) { return std::atanh(x); });
    case Op::Erf: return each<T>([](T x) { return std::erf(x); });
    case Op::Sigmoid: return each<T>([](T x) { return 1 / (1 + std::exp(-x)); });
    case Op::Modulo: return each<T>([](T x, T y) { return std::fmod(x, y); });
    case Op::Power: return each<T>([](T x, T y) { return std::pow(x, y); });
    case Op::Atan2: return each<T>([](T y, T x) { return std::atan2(y, x); });
    default: fail(ErrorKind::Unsupported, "the CPU has no kernel for ", info(op).name);
  }
  // clang-format on
}

template <class T>
ElementFunction integer_function(Op op) {
  using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  // The evaluator has the rules for the divisors that could trap.
  if (op == Op::Divide) {
    return each<T>([](T x, T y) { return y > 0 ? x / y : eval::combine(Op::Divide, Wide{x}, Wide{y}); });
  }
  if (op == Op::Modulo) {
    return each<T>([](T x, T y) { return y > 0 ? x % y : eval::combine(Op::Modulo, Wide{x}, Wide{y}); });
  }
  return each<T>([](T x, T y) { return eval::combine(Op::Power, Wide{x}, Wide{y}); });
}

}  // namespace

ElementFunction element_function(Op op, DType operands) {
  if (const ElementFunction vectorised = element_kernels().find(op, operands)) return vectorised;
  return visit_dtype(operands, [&]<class T>(T) -> ElementFunction {
    if constexpr (std::is_floating_point_v<T>) {
      return float_function<T>(op);
    } else if constexpr (kIsHalf<T> || std::is_same_v<T, bool>) {
      return nullptr;
    } else {
      return integer_function<T>(op);
    }
  });
}

}  // namespace mg::cpu
