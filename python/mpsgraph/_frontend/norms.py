"""Lp norms whose powers neither overflow nor vanish."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import clamp, wide_float

# Powers stay below 2 to this exponent, which leaves float32 room for their sum.
_LARGEST_EXPONENT = 96
# Float32 holds every float16 to this power.
_SAFE_HALF_POWER = 5


def power_unit(x: Tensor, p: int, axes: Sequence[int]) -> Tensor:
    """What to divide `x` by, so that the largest p-th power along the axes is in range.

    Large values shrink no more than they must, so that the small ones beside them keep their digits.
    """
    if x.dtype == mg.float16 and p <= _SAFE_HALF_POWER:
        return x.graph.constant(1, mg.float32)
    size = mg.abs(wide_float(x))
    size = mg.where(size < math.inf, size, 0)
    peak = _ops.primitive("reduce_max", [size], axes=list(axes), keep_dims=True) if axes else size
    return mg.where(peak > 0, peak / clamp(peak, 1, 2.0 ** (_LARGEST_EXPONENT / p)), 1)


def norm(x: Tensor, p: float, sums: Callable[[Tensor], Tensor]) -> Tensor:
    """The p-norm of each set of elements that `sums` adds up, without scaling."""
    return mg.sqrt(sums(x * x)) if p == 2 else sums(mg.abs(x) ** p) ** (1 / p)


def lp_pool(x: Tensor, p: int, window_sums: Callable[[Tensor], Tensor]) -> Tensor:
    """The p-norm of each window of a [batch, channels, ...] image."""
    if p <= 0:
        raise mg.FormatError(f"p must be positive, not {p}")
    # A plain sum overflows only if the result does.
    unit = 1 if p <= 1 else power_unit(x, p, range(2, x.ndim))
    return mg.astype(norm(wide_float(x) / unit, p, window_sums) * unit, x.dtype)
