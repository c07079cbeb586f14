"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import is_float, widen

from .._registry import Node, Scalar, converts
from .._tensors import dtype_of

_SAME_NAME = """
    abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp expm1 floor hypot log log10
    log1p log2 logaddexp maximum minimum nextafter reciprocal remainder sin sinh sqrt tan tanh trunc
    floor_divide
"""
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(mg, name) for name in _SAME_NAME.split()},
    **{
        name: getattr(mg.nn, name) for name in ("relu", "sigmoid", "silu", "mish", "hardsigmoid", "hardswish")
    },
    "mul": mg.multiply,
    "neg": mg.negative,
    "fmod": _ops.fmod,
    "clamp_min": mg.maximum,
    "clamp_max": mg.minimum,
    "rsqrt": lambda x: mg.reciprocal(mg.sqrt(widen(x))),
    "exp2": lambda x: 2.0**x,
    "sign": lambda x: mg.where(mg.isnan(x), 0, mg.sign(x)),
    "fmax": lambda x, y: mg.where(mg.isnan(y) | (x > y), x, y),
    "fmin": lambda x, y: mg.where(mg.isnan(y) | (x < y), x, y),
    "angle": lambda x: mg.where(mg.isnan(x), x, (x < 0).astype(x.dtype) * math.pi),
    "ldexp": lambda x, exponent: x * 2.0**exponent,
}
_BITWISE: dict[str, Callable[..., Tensor]] = {
    **{f"bitwise_{name}": getattr(mg, f"bitwise_{name}") for name in ("and", "or", "xor")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), mg.bitwise_left_shift),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), mg.bitwise_right_shift),
    "bitwise_not": mg.bitwise_invert,
}
_COMPARISONS = {
    "eq": mg.equal,
    "ne": mg.not_equal,
    "lt": mg.less,
    "le": mg.less_equal,
    "gt": mg.greater,
    "ge": mg.greater_equal,
}


def _rounds_in(dtype: mg.DType, number: Scalar) -> bool:
    if isinstance(number, Tensor):
        return number.dtype not in (dtype, mg.bool)
    with np.errstate(over="ignore"):
        return float(np.array(number).astype(dtype.dtype)) != number


def operands(node: Node, *values: Scalar) -> list[Tensor]:
    """In the dtype to compute in. PyTorch computes halves in float32, where a number keeps its digits."""
    dtype = node.dtype
    if dtype == mg.bool:
        return [node.cast(node.cast(value), mg.int32) for value in values]
    if dtype in (mg.float16, mg.bfloat16) and any(_rounds_in(dtype, value) for value in values):
        dtype = mg.float32
    return [node.cast(value, dtype) for value in values]


@converts(*_FUNCTIONS)
def function(node: Node, *values: Scalar) -> Tensor:
    return _FUNCTIONS[node.name](*operands(node, *values))


@converts(*_BITWISE)
def bitwise(node: Node, *values: Scalar) -> Tensor:
    return _BITWISE[node.name](*map(node.cast, values))


@converts("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "signbit")
def predicate(node: Node, *values: Tensor) -> Any:
    return getattr(mg, node.name)(*values)


def common_dtype(node: Node) -> mg.DType:
    """That of the first two arguments together."""
    examples = map(node.argument_example, (0, 1))
    return dtype_of(
        elementwise_dtypes(*examples, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)[1]
    )


@converts(*_COMPARISONS)
def comparison(node: Node, x: Tensor, y: Scalar) -> Tensor:
    dtype = common_dtype(node)
    dtype = mg.uint8 if dtype == mg.bool and node.name not in ("eq", "ne") else dtype
    return _COMPARISONS[node.name](node.cast(x, dtype), node.cast(y, dtype))


@converts("add", "sub", "rsub")
def add(node: Node, x: Scalar, y: Scalar, alpha: Scalar = 1) -> Tensor:
    first, second, factor = operands(node, *((y, x) if node.name == "rsub" else (x, y)), alpha)
    if isinstance(alpha, Tensor) or alpha != 1:
        first, second = widen(first), widen(second) * widen(factor)
    return first + second if node.name == "add" else first - second


@converts()
def div(node: Node, x: Scalar, y: Scalar, *, rounding_mode: str | None = None) -> Tensor:
    divide = {None: mg.divide, "floor": mg.floor_divide, "trunc": _ops.trunc_divide}[rounding_mode]
    return divide(*operands(node, x, y))


@converts("pow")
def power(node: Node, x: Scalar, y: Scalar) -> Tensor:
    base, exponent = operands(node, x, y)
    # PyTorch takes these as roots, which differ from powers at -0 and -inf.
    if isinstance(y, float) and abs(y) == 0.5:
        return mg.sqrt(base) if y > 0 else mg.reciprocal(mg.sqrt(widen(base)))
    return base**exponent


@converts("clamp")
def clamp(node: Node, x: Tensor, min: Scalar | None = None, max: Scalar | None = None) -> Tensor:
    return mg.clip(node.cast(x), *(None if bound is None else node.cast(bound) for bound in (min, max)))


@converts()
def hardtanh(node: Node, x: Tensor, low: Scalar = -1, high: Scalar = 1) -> Tensor:
    return clamp(node, x, low, high)


@converts("round")
def round_to(node: Node, x: Tensor, *, decimals: int = 0) -> Tensor:
    if not decimals or not is_float(x):
        return mg.round(x)
    unit = 10.0 ** abs(decimals)
    return mg.round(widen(x) * unit) / unit if decimals > 0 else mg.round(widen(x) / unit) * unit


@converts("where.self")
def where(node: Node, condition: Tensor, x: Scalar, y: Scalar) -> Tensor:
    return mg.where(node.cast(condition, mg.bool), node.cast(x), node.cast(y))


@converts()
def masked_fill(node: Node, x: Tensor, mask: Tensor, value: Scalar) -> Tensor:
    return where(node, mask, value, x)


@converts()
def gelu(node: Node, x: Tensor, *, approximate: str = "none") -> Tensor:
    return mg.nn.gelu(x, approximate)


@converts()
def leaky_relu(node: Node, x: Tensor, negative_slope: Scalar = 0.01) -> Tensor:
    x, slope = operands(node, x, negative_slope)
    return mg.where(x < 0, x * slope, x)


@converts()
def elu(node: Node, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if scale == input_scale == 1:
        return mg.nn.elu(x, alpha)
    x = widen(x)
    return mg.where(x > 0, x * scale, mg.expm1(x * input_scale) * (alpha * scale))


@converts()
def softplus(node: Node, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return mg.nn.softplus(x, beta, threshold)


@converts(
    "_to_copy", "prims::convert_element_type", "clone", "alias", "detach", "lift_fresh", "lift_fresh_copy"
)
def same_values(node: Node, x: Scalar, dtype: torch.dtype | None = None) -> Tensor:
    return node.cast(x)


@converts()
def copy(node: Node, x: Tensor, source: Scalar, non_blocking: bool = False) -> Tensor:
    return mg.broadcast_to(node.cast(source), _ops.extents(x))
