"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import (
    choice,
    clamp,
    is_float,
    known_scalar,
    scalar,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._tensors import dtype_of
from mpsgraph.onnx._values import Narrow

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": mg.abs, "Acos": mg.acos, "Acosh": mg.acosh, "Asin": mg.asin, "Asinh": mg.asinh, "Atan": mg.atan,
    "Atanh": mg.atanh, "BitwiseNot": mg.bitwise_invert, "Ceil": mg.ceil, "Cos": mg.cos, "Cosh": mg.cosh,
    "Exp": mg.exp, "Expm1": mg.expm1, "Floor": mg.floor, "IsNaN": mg.isnan, "Log": mg.log, "Log1p": mg.log1p,
    "Neg": mg.negative, "Not": mg.logical_not, "Reciprocal": mg.reciprocal, "Relu": mg.nn.relu,
    "Round": mg.round, "Sigmoid": mg.nn.sigmoid, "Sign": mg.sign, "Sin": mg.sin, "Sinh": mg.sinh,
    "Sqrt": mg.sqrt, "Tan": mg.tan, "Tanh": mg.tanh,
}  # fmt: skip
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": mg.add, "And": mg.logical_and, "BitwiseAnd": mg.bitwise_and, "BitwiseOr": mg.bitwise_or,
    "BitwiseXor": mg.bitwise_xor, "Equal": mg.equal, "Greater": mg.greater,
    "GreaterOrEqual": mg.greater_equal, "Less": mg.less, "LessOrEqual": mg.less_equal, "Mul": mg.multiply,
    "Or": mg.logical_or, "Sub": mg.subtract, "Xor": mg.logical_xor,
}  # fmt: skip
_VARIADIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Max": mg.maximum,
    "Min": mg.minimum,
    "Sum": mg.add,
}
_COMPARISONS = {"Less": np.less, "Greater": np.greater, "GreaterOrEqual": np.greater_equal}


def _elu(x: Tensor, alpha: float) -> Tensor:
    return mg.where(x < 0, alpha * mg.expm1(x), x)


# Each activation with its parameters' defaults, in the order in which recurrent layers list them.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "Affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "Celu": (lambda x, alpha: mg.where(x < 0, alpha * mg.expm1(x / alpha), x), {"alpha": 1.0}),
    "Elu": (_elu, {"alpha": 1.0}),
    "HardSigmoid": (lambda x, alpha, beta: clamp(alpha * x + beta, 0, 1), {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (mg.nn.hardswish, {}),
    "LeakyRelu": (lambda x, alpha: mg.where(x < 0, alpha * x, x), {"alpha": 0.01}),
    "Mish": (mg.nn.mish, {}),
    "ParametricSoftplus": (
        lambda x, alpha, beta: alpha * mg.nn.softplus(beta * x),
        {"alpha": 1.0, "beta": 1.0},
    ),
    "Relu": (mg.nn.relu, {}),
    "ScaledTanh": (lambda x, alpha, beta: alpha * mg.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "Selu": (lambda x, alpha, gamma: gamma * _elu(x, alpha), {"alpha": 1.6732632, "gamma": 1.050701}),
    "Sigmoid": (mg.nn.sigmoid, {}),
    "Softplus": (mg.nn.softplus, {}),
    "Softsign": (lambda x: x / (1 + mg.abs(x)), {}),
    "Swish": (lambda x, alpha: x * mg.nn.sigmoid(x if alpha == 1 else alpha * x), {"alpha": 1.0}),
    "Tanh": (mg.tanh, {}),
    "ThresholdedRelu": (lambda x, alpha: mg.where(x > alpha, x, 0), {"alpha": 1.0}),
}


@converts(*_UNARY)
def unary(node: Node, x: Tensor) -> Tensor:
    return _UNARY[node.op_type](x)


@converts(*_BINARY)
def binary(node: Node, x: Tensor, y: Tensor) -> Tensor:
    return _BINARY[node.op_type](x, y)


@converts("Div")
def divide(node: Node, x: Tensor, y: Tensor) -> Tensor:
    return mg.divide(x, y) if is_float(x) else _ops.trunc_divide(x, y)


@converts(*_VARIADIC)
def variadic(node: Node, first: Tensor, *rest: Tensor) -> Tensor:
    return functools.reduce(_VARIADIC[node.op_type], rest, first)


@converts("Mean")
def mean(node: Node, first: Tensor, *rest: Tensor) -> Tensor:
    # A power of two keeps the total in range, whatever dtype `precision=` gives it, and changes no digit.
    scale = 0.5 ** len(rest).bit_length()
    total = functools.reduce(mg.add, (widen(x) * scale for x in (first, *rest)))
    return mg.astype(total / ((1 + len(rest)) * scale), first.dtype)


def activate(x: Tensor, name: str, **given: float | None) -> Tensor:
    """Applies an activation. A parameter that is left out, or is None, takes its default."""
    function, defaults = choice(ACTIVATIONS, name, "activation")
    if name in _UNARY:
        return function(x)
    parameters = defaults | {key: value for key, value in given.items() if value is not None}
    return mg.astype(function(widen(x), **parameters), x.dtype)


@converts(*ACTIVATIONS.keys() - _UNARY.keys())
def activation(
    node: Node,
    x: Tensor,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    gamma: float | None = None,
) -> Tensor:
    return activate(x, node.op_type, alpha=alpha, beta=beta, gamma=gamma)


@converts("Gelu")
def gelu(node: Node, x: Tensor, *, approximate: str = "none") -> Tensor:
    return mg.nn.gelu(x, approximate=approximate)


@converts("Erf")
def erf(node: Node, x: Tensor) -> Tensor:
    return mg.erf(x) if is_float(x) else mg.astype(mg.erf(mg.astype(x, mg.float32)), x.dtype)


@converts("PRelu")
def prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return mg.where(x < 0, x * slope, x)


@converts("Shrink")
def shrink(node: Node, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return mg.astype(mg.where(x < -lambd, x + bias, mg.where(x > lambd, x - bias, 0)), x.dtype)


@converts("Clip")
def clip(
    node: Node,
    x: Tensor,
    low: Tensor | float | None = None,
    high: Tensor | float | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    for bound, limit in (
        (mg.maximum, min if low is None else low),
        (mg.minimum, max if high is None else high),
    ):
        if limit is not None:
            x = bound(x, scalar(limit) if isinstance(limit, Tensor) else limit)
    return x


@converts("Pow")
def power(node: Node, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == y.dtype:
        return mg.pow(x, y)
    if is_float(x):
        common = widen(x).dtype
    elif is_float(y):
        common = widen(y).dtype
    else:
        common = mg.int64
    return mg.astype(mg.pow(mg.astype(x, common), mg.astype(y, common)), x.dtype)


@converts("Mod")
def modulo(node: Node, x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    return _ops.fmod(x, y) if fmod else mg.remainder(x, y)


@converts("BitShift")
def bit_shift(node: Node, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    primitive = choice({"LEFT": "shift_left", "RIGHT": "shift_right"}, direction, "direction")
    return _ops.primitive(primitive, [x, count])


@converts("IsInf")
def is_inf(node: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == -math.inf) & bool(detect_negative)) | ((x == math.inf) & bool(detect_positive))


def _is_constant(x: Tensor, number: float) -> bool:
    """Whether x is this number, to the precision of any float dtype."""
    value = known_scalar(x) if all(extent == 1 for extent in x.shape) else None
    return value is not None and math.isclose(value, number, rel_tol=1e-3)


def _compares_with_zero(node: Node, flags: Tensor, op_type: str, x: Tensor) -> bool:
    """Whether the flags come from this comparison of x with 0, which an exporter folds for a constant x."""
    if pair := node.importer.operands_of(flags, op_type):
        return pair[0] is x and _is_constant(pair[1], 0)
    folded = _ops.constant_value(flags)
    if folded is None:
        return False
    values = _ops.constant_value(x)
    return values is not None and np.array_equal(folded, _COMPARISONS[op_type](values, 0))


def _exported_atan2(node: Node, condition: Tensor, turned: Tensor, angle: Tensor) -> Tensor | None:
    """The atan2 that a Where spells, if it ends `atan(y / x)`, moved half a turn where x is negative.

    Both of PyTorch's exporters write this. As written, it gives NaN at the origin and -pi on the negative
    axis, where PyTorch gives 0 and pi. A vocoder meets both, in the phase of its empty and its real bins.
    """
    operands_of = node.importer.operands_of
    ratio, turns = operands_of(angle, "Atan"), operands_of(turned, "Where")
    sides = ratio and operands_of(ratio[0], "Div")
    if not (sides and turns):
        return None
    y, x = sides
    strictly_above = _compares_with_zero(node, turns[0], "Greater", y)
    if not (strictly_above or _compares_with_zero(node, turns[0], "GreaterOrEqual", y)):
        return None
    steps = operands_of(turns[1], "Add"), operands_of(turns[2], "Sub")
    half_turns = all(pair and pair[0] is angle and _is_constant(pair[1], math.pi) for pair in steps)
    if not (half_turns and _compares_with_zero(node, condition, "Less", x)):
        return None
    # A model that tests `y >= 0` means pi for both zeros.
    return mg.atan2(y if strictly_above else mg.where(y == 0, 0, y), x)


@converts("Where")
def where(node: Node, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    angle = _exported_atan2(node, condition, x, y)
    if angle is not None and angle.ndim == max(condition.ndim, x.ndim):
        return angle
    return mg.where(condition, x, y)


# `saturate` and `round_mode` concern only casts to float8.
@converts("Cast", tensors_only=False)
def cast(node: Node, x: Tensor | Narrow, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return mg.astype(x.decode() if isinstance(x, Narrow) else x, dtype_of(to))


@converts("CastLike")
def cast_like(node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return mg.astype(x, like.dtype)


@converts("BitCast")
def bit_cast(node: Node, x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if x.dtype == mg.bool:
        x = mg.astype(x, mg.uint8)
    return _ops.bitcast(x, mg.uint8) != 0 if dtype == mg.bool else _ops.bitcast(x, dtype)
