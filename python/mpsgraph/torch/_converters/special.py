"""Special functions, from their series. They are accurate to float32, and so refuse float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError

from .._registry import Node, converts

# From here up, a few terms of Stirling's series are enough.
_STIRLING_START = 6
# From here up, 1 - erf(x) would lose digits, and a continued fraction of this depth is enough.
_FRACTION_START, _FRACTION_DEPTH = 1.0, 48


def _argument(node: Node, x: Tensor) -> Tensor:
    if node.dtype == mg.float64:
        raise UnsupportedError("float64 is not supported")
    return node.cast(x, mg.float32)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
    return functools.reduce(
        lambda total, c: total * x + c, coefficients[-2::-1], mg.full_like(x, coefficients[-1])
    )


def _scaled_tail(x: Tensor) -> Tensor:
    """exp(x²) erfc(x), by Laplace's continued fraction."""
    denominator = x
    for k in range(_FRACTION_DEPTH, 0, -1):
        denominator = x + (k / 2) / denominator
    return 1 / (math.sqrt(math.pi) * denominator)


def _erfc(x: Tensor) -> Tensor:
    return mg.where(x < _FRACTION_START, 1 - mg.erf(x), mg.exp(-x * x) * _scaled_tail(x))


@converts()
def erfc(node: Node, x: Tensor) -> Tensor:
    return _erfc(_argument(node, x))


@converts("special_erfcx")
def erfcx(node: Node, x: Tensor) -> Tensor:
    x = _argument(node, x)
    return mg.where(x < _FRACTION_START, mg.exp(x * x) * (1 - mg.erf(x)), _scaled_tail(x))


@converts()
def erfinv(node: Node, x: Tensor) -> Tensor:
    """Winitzki's approximation, and then Newton's method."""
    x = _argument(node, x)
    size, shape = abs(x), 0.147
    logarithm = mg.log1p(-size) + mg.log1p(size)
    middle = 2 / (math.pi * shape) + logarithm / 2
    y = mg.sqrt(mg.maximum(mg.sqrt(middle * middle - logarithm / shape) - middle, 0))
    for _ in range(2):
        excess = mg.where(size < 0.5, mg.erf(y) - size, (1 - size) - _erfc(y))
        y = y - excess * mg.exp(y * y) * (math.sqrt(math.pi) / 2)
    return mg.copysign(mg.where(size == 1, math.inf, y), x)


def _reflected(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A positive argument, the same shifted up for Stirling's series, and x's angle in a period."""
    positive = mg.where(x < 0, 1 - x, x)
    shifted = mg.where(positive < _STIRLING_START, positive + _STIRLING_START, positive)
    return positive, shifted, (x - mg.round(x)) * math.pi


@converts()
def lgamma(node: Node, x: Tensor) -> Tensor:
    x = _argument(node, x)
    positive, z, angle = _reflected(x)
    series = _polynomial(1 / (z * z), (1 / 12, -1 / 360, 1 / 1260)) / z
    y = (z - 0.5) * (mg.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    skipped = functools.reduce(mg.multiply, (positive + k for k in range(_STIRLING_START)))
    y = mg.where(positive < _STIRLING_START, y - mg.log(skipped), y)
    y = mg.where(x < 0, math.log(math.pi) - mg.log(abs(mg.sin(angle))) - y, y)
    return mg.where(mg.isinf(x), math.inf, mg.where((x == 1) | (x == 2), 0, y))


@converts()
def digamma(node: Node, x: Tensor) -> Tensor:
    x = _argument(node, x)
    positive, z, angle = _reflected(x)
    y = mg.log(z) - 0.5 / z - _polynomial(1 / (z * z), (0, 1 / 12, -1 / 120, 1 / 252))
    skipped = functools.reduce(mg.add, (1 / (positive + k) for k in range(1, _STIRLING_START)), 1 / positive)
    y = mg.where(positive < _STIRLING_START, y - skipped, y)
    return mg.where(x < 0, mg.where(angle == 0, math.nan, y - math.pi / mg.tan(angle)), y)
