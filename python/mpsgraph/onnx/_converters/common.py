"""Helpers that converters share. An extent is an int where it is static, and a tensor elsewhere."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard, TypeVar

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops

Extent: TypeAlias = int | Tensor
T = TypeVar("T")

_HALVES = (mg.float16, mg.bfloat16)
_USUAL_LENGTHS = (1, 2, 3, 4, 5, 6, 0)


def is_float(x: Tensor) -> bool:
    return x.dtype in (mg.float32, mg.float64, *_HALVES)


def widen(x: Tensor) -> Tensor:
    """Half precision as float32, so that a formula of several steps rounds once."""
    return mg.astype(x, mg.float32) if x.dtype in _HALVES else x


def is_present(x: Tensor | None) -> TypeGuard[Tensor]:
    """Some exporters pass an empty tensor for an input that they mean to omit."""
    return x is not None and 0 not in x.shape


def choice(options: Mapping[str, T], value: str, attribute: str) -> T:
    if value not in options:
        raise UnsupportedError(f"{attribute} {value!r} is not one of {', '.join(options)}")
    return options[value]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise FormatError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def known_ints(x: Tensor | Sequence[int]) -> list[int] | None:
    if not isinstance(x, Tensor):
        return list(x)
    if x.shape == (0,):
        return []
    value = _ops.constant_value(x)
    return None if value is None else [int(element) for element in value.flat]


def known_scalar(x: Tensor) -> Any:
    value = _ops.constant_value(x)
    return None if value is None else value.item()


def scalar(x: Tensor) -> Tensor:
    return x if x.ndim == 0 else mg.reshape(x, ())


def item(x: Tensor) -> Extent:
    """A one-element tensor as an extent."""
    value = known_scalar(x)
    return mg.astype(scalar(x), mg.int64) if value is None else int(value)


def as_vector(x: Tensor) -> Tensor:
    return mg.astype(x if x.ndim == 1 else mg.reshape(x, (-1,)), mg.int64)


def static_extent(x: Tensor, axis: int, what: str) -> int:
    extent = x.shape[axis]
    if not isinstance(extent, int):
        raise UnsupportedError(f"{what} must be known before running")
    return extent


def fixed_length(x: Tensor, axis: int, likely: int | None = None) -> Tensor:
    """`x` with a static extent on an axis whose length decides a rank."""
    if isinstance(x.shape[axis], int):
        return x
    shape = _ops.extents(x)
    lengths = dict.fromkeys([*([] if likely is None else [likely]), *_USUAL_LENGTHS])
    shape[axis] = _ops.assume(shape[axis], "the length of its list", list(lengths))
    return mg.reshape(x, shape)


def short_list(x: Tensor, likely: int | None = None) -> Tensor:
    """A shape or a list of axes, as an int64 vector of a static length."""
    return fixed_length(as_vector(x), 0, likely)


def length_of(vector: Tensor) -> int:
    return len(short_list(vector))


def product(extents: Iterable[Extent]) -> Extent:
    factors = list(extents)
    return functools.reduce(operator.mul, factors) if factors else 1


def smaller(a: Extent, b: Extent) -> Extent:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else mg.minimum(a, b)


def larger(a: Extent, b: Extent) -> Extent:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else mg.maximum(a, b)


def extent_tensor(graph: mg.Graph, extent: Extent, dtype: mg.DType = mg.int64) -> Tensor:
    return mg.astype(extent if isinstance(extent, Tensor) else graph.constant(extent, mg.int64), dtype)


def repeat(graph: mg.Graph, count: Extent, body: Callable[[Tensor, T], T], initial: T) -> T:
    """`mg.for_loop`, for a count that may be static."""
    result: T = mg.for_loop(extent_tensor(graph, count), body, initial)
    return result


def clamp(x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    return mg.minimum(mg.maximum(x, low), high)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along one axis of a tensor of this rank."""
    shape: list[Extent] = [1] * rank
    shape[axis] = product(_ops.extents(vector))
    return mg.reshape(vector, shape)


def positions(x: Tensor, axis: int) -> Tensor:
    """Each element's index on an axis, shaped to broadcast against `x`."""
    return along(x.graph.arange(_ops.extent(x, axis)), axis, x.ndim)


def spread(values: Tensor, axes: Tensor | Sequence[int], defaults: Tensor) -> Tensor:
    """`defaults`, one for each axis, with `values` in place at `axes`, which may be data."""
    indices = as_vector(axes) if isinstance(axes, Tensor) else values.graph.constant(list(axes), mg.int64)
    return _ops.scatter_elements(defaults, indices, values, 0)
