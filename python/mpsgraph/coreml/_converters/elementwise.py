"""Arithmetic, comparisons and activations."""

from __future__ import annotations

from collections.abc import Callable

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import choice

from .._program import numpy_dtype
from .._registry import Context, converts

_SAME_UNARY = """abs acos asin atan atanh ceil cos cosh erf exp floor logical_not round sign sin sinh sqrt
square tan tanh"""
_SAME_BINARY = """add equal greater greater_equal less less_equal logical_and logical_or logical_xor maximum
minimum not_equal pow"""

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{op: getattr(mg, op) for op in _SAME_UNARY.split()},
    **{op: getattr(mg.nn, op) for op in ("relu", "sigmoid", "silu", "softplus")},
    "exp2": lambda x: mg.pow(2, x),
    "identity": lambda x: x,
    "relu6": lambda x: mg.clip(x, 0, 6),
    "softsign": lambda x: x / (1 + mg.abs(x)),
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{op: getattr(mg, op) for op in _SAME_BINARY.split()},
    "floor_div": mg.floor_divide,
    "mod": mg.remainder,
    "mul": mg.multiply,
    "sub": mg.subtract,
}


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    """One value for each channel, shaped and cast to combine with x."""
    return mg.reshape(mg.astype(values, x.dtype), (-1, *[1] * (x.ndim - 2)))


def _plus_epsilon(x: Tensor, epsilon: float, negligible: float) -> Tensor:
    """In float32 when float16 would lose an epsilon that keeps the op's result finite."""
    is_lost = x.dtype == mg.float16 and negligible < epsilon < 2**-14
    return (mg.astype(x, mg.float32) if is_lost else x) + epsilon


@converts(*_UNARY)
def unary(context: Context, x: Tensor) -> Tensor:
    return _UNARY[context.operation.op](x)


@converts(*_BINARY)
def binary(context: Context, x: Tensor, y: Tensor) -> Tensor:
    return _BINARY[context.operation.op](x, y)


@converts()
def real_div(context: Context, x: Tensor, y: Tensor) -> Tensor:
    # A float32 quotient would round integers above 2^24.
    is_whole = "int" in context.operation.results[0].type.element
    return _ops.trunc_divide(x, y) if is_whole else x / y


@converts()
def select(cond: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return mg.where(mg.astype(cond, mg.bool), a, b)


@converts()
def cast(x: Tensor, dtype: str) -> Tensor:
    return mg.astype(x, numpy_dtype(dtype))


@converts()
def clip(x: Tensor, alpha: float, beta: float) -> Tensor:
    return mg.clip(x, alpha, beta)


@converts()
def inverse(x: Tensor, epsilon: float = 1e-4) -> Tensor:
    return 1 / _plus_epsilon(x, epsilon, 2**-16)


@converts()
def log(x: Tensor, epsilon: float = 1e-45) -> Tensor:
    return mg.log(_plus_epsilon(x, epsilon, 0))


@converts()
def rsqrt(x: Tensor, epsilon: float = 1e-12) -> Tensor:
    return 1 / mg.sqrt(_plus_epsilon(x, epsilon, 2**-32))


@converts()
def threshold(x: Tensor, alpha: Tensor) -> Tensor:
    return mg.maximum(x, alpha)


@converts()
def clamped_relu(x: Tensor, alpha: float, beta: float) -> Tensor:
    return mg.minimum(mg.nn.leaky_relu(x, alpha), beta)


@converts()
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return mg.nn.elu(x, alpha)


@converts()
def gelu(x: Tensor, mode: str = "EXACT") -> Tensor:
    if mode == "SIGMOID_APPROXIMATION":
        return x * mg.nn.sigmoid(1.702 * x)
    return mg.nn.gelu(x, approximate=choice({"EXACT": "none", "TANH_APPROXIMATION": "tanh"}, mode, "mode"))


@converts()
def leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return mg.nn.leaky_relu(x, alpha)


@converts()
def linear_activation(x: Tensor, alpha: float, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


@converts()
def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    return mg.where(x < 0, x * per_channel(alpha, x), x)


@converts()
def scaled_tanh(x: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return alpha * mg.tanh(beta * x)


@converts()
def sigmoid_hard(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return mg.clip(alpha * x + beta, 0, 1)


@converts()
def softplus_parametric(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    return per_channel(alpha, x) * mg.nn.softplus(per_channel(beta, x) * x)


@converts()
def thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return mg.where(x < alpha, 0, x)


def _along(values: Tensor, x: Tensor, axis: int) -> Tensor:
    return mg.reshape(values, (-1, *[1] * (x.ndim - 1 - axis % x.ndim))) if values.ndim else values


@converts()
def quantize(
    input: Tensor, scale: Tensor, output_dtype: str, zero_point: Tensor | None = None, axis: int = 0
) -> Tensor:
    lowest, highest = choice({"int8": (-128, 127), "uint8": (0, 255)}, output_dtype, "dtype")
    steps = mg.round(mg.astype(input, mg.float32) / _along(scale, input, axis))
    return mg.clip(steps if zero_point is None else steps + _along(zero_point, input, axis), lowest, highest)


@converts()
def dequantize(input: Tensor, scale: Tensor, zero_point: Tensor | None = None, axis: int = 0) -> Tensor:
    steps = mg.astype(input, scale.dtype)
    return (steps if zero_point is None else steps - _along(zero_point, input, axis)) * _along(
        scale, input, axis
    )
