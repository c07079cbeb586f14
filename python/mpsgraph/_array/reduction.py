"""Reductions, sorting, searching and contractions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from .._core import ShapeError
from .._graph import build, build_list
from .._tensor import Axes, DTypeLike, Operand, Size, Tensor, check_choice, is_true, refusal

__all__ = [
    "all", "any", "argmax", "argmin", "argsort", "count_nonzero", "cumulative_prod", "cumulative_sum",
    "diff", "einsum", "isin", "matmul", "max", "mean", "min", "nonzero", "prod", "searchsorted", "sort",
    "std", "sum", "tensordot", "top_k", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    "var", "vecdot",
]  # fmt: skip


class TopKResult(NamedTuple):
    values: Tensor
    indices: Tensor


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def sum(
    x: Operand, /, *, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The sum. Integers and bool accumulate in 64 bits unless a dtype is given."""
    return build("sum", x, axis, keepdims, dtype)


def prod(
    x: Operand, /, *, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product. Integers and bool accumulate in 64 bits unless a dtype is given."""
    return build("prod", x, axis, keepdims, dtype)


def mean(x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean; integers give float32."""
    return build("mean", x, axis, keepdims)


def min(x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The minimum; NaN propagates."""
    return build("min", x, axis, keepdims)


def max(x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The maximum; NaN propagates."""
    return build("max", x, axis, keepdims)


def all(x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether every value is true."""
    return build("all", x, axis, keepdims)


def any(x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether some value is true."""
    return build("any", x, axis, keepdims)


def count_nonzero(x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """How many values are not zero, as int64."""
    return build("count_nonzero", x, axis, keepdims)


def var(
    x: Operand, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The variance, dividing by the count minus `correction`."""
    return build("variance", x, axis, keepdims, correction, name="var")


def std(
    x: Operand, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return build("standard_deviation", x, axis, keepdims, correction, name="std")


def argmin(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 index of the first NaN, else of the first minimum."""
    return build("argmin", x, axis, keepdims)


def argmax(x: Operand, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 index of the first NaN, else of the first maximum."""
    return build("argmax", x, axis, keepdims)


def cumulative_sum(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running sum, with the dtype of `sum`. Only a vector may omit the axis."""
    return build("cumulative_sum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running product, with the dtype of `prod`. Only a vector may omit the axis."""
    return build("cumulative_prod", x, axis, dtype, include_initial)


def diff(
    x: Operand,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tensor:
    """The n-th differences of neighbours along an axis."""
    return build("diff", x, axis, n, prepend, append)


def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Sorts along an axis. The sort is always stable, and NaN is largest."""
    return build("sort", x, axis, descending)


def argsort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The int64 indices that `sort` would take."""
    return build("argsort", x, axis, descending)


def top_k(x: Operand, k: Size, *, axis: int = -1, largest: bool = True) -> TopKResult:
    """The k largest or smallest values in order, and their int64 indices. k may be a tensor."""
    return TopKResult(*build_list("top_k", x, k, axis, largest))


def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """The int64 coordinates of the values that are not zero, one vector per axis."""
    return tuple(build_list("nonzero", x))


def searchsorted(x1: Operand, x2: Operand, /, *, side: str = "left", sorter: Operand | None = None) -> Tensor:
    """Where each value of x2 would go in the sorted vector x1."""
    check_choice(side, ("left", "right"), "searchsorted: side")
    if sorter is not None:
        x1 = build("take", x1, sorter, 0, name="searchsorted")
    return build("searchsorted", x1, x2, side == "right")


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each value of x1 is among those of x2."""
    found = build("isin", x1, x2)
    return ~found if is_true(invert) else found


def unique_all(x: Operand, /) -> UniqueAllResult:
    """The distinct values in order, where each first occurs, the inverse, and counts. NaNs are distinct."""
    return UniqueAllResult(*build_list("unique_all", x))


def unique_counts(x: Operand, /) -> UniqueCountsResult:
    """The values and counts of `unique_all`."""
    unique = unique_all(x)
    return UniqueCountsResult(unique.values, unique.counts)


def unique_inverse(x: Operand, /) -> UniqueInverseResult:
    """The values and inverse indices of `unique_all`."""
    unique = unique_all(x)
    return UniqueInverseResult(unique.values, unique.inverse_indices)


def unique_values(x: Operand, /) -> Tensor:
    """The values of `unique_all`."""
    return unique_all(x).values


def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 @ x2`."""
    return build("matmul", x1, x2)


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """Dot products along an axis. The other axes broadcast."""
    return build("vecdot", x1, x2, axis)


def tensordot(x1: Operand, x2: Operand, /, *, axes: int | tuple[Axes, Axes] = 2) -> Tensor:
    """Contracts the last `axes` axes of x1 with the first of x2, or two lists of axes with each other."""
    if isinstance(axes, Sequence) and len(axes) == 2:
        return build("tensordot", x1, x2, *axes)
    count = operator.index(axes)
    if count < 0:
        raise refusal(ShapeError, f"tensordot: cannot contract {count} axes")
    return build("tensordot", x1, x2, range(-count, 0), range(count))


def einsum(equation: str, /, *operands: Operand) -> Tensor:
    """NumPy's `einsum`, as matrix products in the order that is estimated to cost least."""
    return build("einsum", equation, operands)
