"""Elementwise functions. Operands broadcast and promote."""

from __future__ import annotations

from collections.abc import Callable

from .._graph import build
from .._tensor import Operand, Tensor

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]  # fmt: skip


def _unary(name: str, doc: str) -> Callable[[Operand], Tensor]:
    def function(x: Operand, /) -> Tensor:
        return build(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _binary(name: str, doc: str) -> Callable[[Operand, Operand], Tensor]:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return build(name, x1, x2)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


abs = _unary("abs", "The absolute value.")
acos = _unary("acos", "The inverse cosine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
asin = _unary("asin", "The inverse sine.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
atan = _unary("atan", "The inverse tangent.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
bitwise_invert = _unary("bitwise_invert", "`~x`, for integers and bool.")
ceil = _unary("ceil", "Rounds up.")
cos = _unary("cos", "The cosine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
erf = _unary("erf", "The error function.")
exp = _unary("exp", "The exponential.")
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near zero.")
floor = _unary("floor", "Rounds down.")
isfinite = _unary("isfinite", "Whether a value is neither infinite nor NaN.")
isinf = _unary("isinf", "Whether a value is infinite.")
isnan = _unary("isnan", "Whether a value is NaN.")
log = _unary("log", "The natural logarithm.")
log10 = _unary("log10", "The logarithm to base 10.")
log1p = _unary("log1p", "`log(1 + x)`, accurate near zero.")
log2 = _unary("log2", "The logarithm to base 2.")
logical_not = _unary("logical_not", "Whether a value is zero or false.")
negative = _unary("negative", "`-x`.")
positive = _unary("positive", "`+x`.")
reciprocal = _unary("reciprocal", "`1 / x`.")
round = _unary("round", "Rounds to the nearest integer, with ties to even.")
sign = _unary("sign", "-1, 0 or 1, or NaN for NaN.")
signbit = _unary("signbit", "Whether the sign bit is set.")
sin = _unary("sin", "The sine.")
sinh = _unary("sinh", "The hyperbolic sine.")
sqrt = _unary("sqrt", "The square root.")
square = _unary("square", "`x * x`.")
tan = _unary("tan", "The tangent.")
tanh = _unary("tanh", "The hyperbolic tangent.")
trunc = _unary("trunc", "Rounds toward zero.")

add = _binary("add", "`x1 + x2`.")
atan2 = _binary("atan2", "The angle of the point (x2, x1).")
bitwise_and = _binary("bitwise_and", "`x1 & x2`.")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`.")
bitwise_or = _binary("bitwise_or", "`x1 | x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`.")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`.")
copysign = _binary("copysign", "The magnitude of x1 with the sign of x2.")
divide = _binary("divide", "`x1 / x2`; integers give float32.")
equal = _binary("equal", "`x1 == x2`.")
floor_divide = _binary("floor_divide", "`x1 // x2`; an integer divisor of 0 gives 0.")
greater = _binary("greater", "`x1 > x2`.")
greater_equal = _binary("greater_equal", "`x1 >= x2`.")
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, without overflow.")
less = _binary("less", "`x1 < x2`.")
less_equal = _binary("less_equal", "`x1 <= x2`.")
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow.")
logical_and = _binary("logical_and", "Whether both are true.")
logical_or = _binary("logical_or", "Whether either is true.")
logical_xor = _binary("logical_xor", "Whether exactly one is true.")
maximum = _binary("maximum", "The larger value; NaN propagates.")
minimum = _binary("minimum", "The smaller value; NaN propagates.")
multiply = _binary("multiply", "`x1 * x2`.")
nextafter = _binary("nextafter", "The next float after x1 in the direction of x2.")
not_equal = _binary("not_equal", "`x1 != x2`.")
pow = _binary("pow", "`x1 ** x2`.")
remainder = _binary("remainder", "`x1 % x2`, with the sign of x2; an integer divisor of 0 gives 0.")
subtract = _binary("subtract", "`x1 - x2`.")


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limits values to [min, max]. The dtype stays, unless an integer meets a float bound."""
    return build("clip", x, min, max)


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Tensor:
    """x1 where the condition holds, else x2."""
    return build("where", condition, x1, x2)


def real(x: Operand, /) -> Tensor:
    """x itself, since there are no complex dtypes."""
    return build("positive", x, name="real")


def conj(x: Operand, /) -> Tensor:
    """x itself, since there are no complex dtypes."""
    return build("positive", x, name="conj")


def imag(x: Operand, /) -> Tensor:
    """Zeros, since there are no complex dtypes."""
    return build("full_like", x, False, None, name="imag")
