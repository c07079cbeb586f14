"""Helpers that converters share. An extent is an int where it is static, and a tensor elsewhere."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard, TypeVar

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops
from mpsgraph.nn._extents import (
    Extent,
    along,
    clamp,
    extent_tensor,
    is_float,
    positions,
    product,
    repeat,
    store_row,
    wide_float,
    widen,
)

__all__ = [
    "Extent", "along", "as_vector", "axis_of", "choice", "clamp", "extent_tensor", "fixed_length", "is_float",
    "is_present", "item", "known_ints", "known_scalar", "larger", "positions", "product",
    "repeat", "scalar", "short_list", "smaller", "spread", "static_extent", "store_row", "wide_float",
    "widen",
]  # fmt: skip

T = TypeVar("T")

_USUAL_LENGTHS = (1, 2, 3, 4, 5, 6, 0)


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


def smaller(a: Extent, b: Extent) -> Extent:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else mg.minimum(a, b)


def larger(a: Extent, b: Extent) -> Extent:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else mg.maximum(a, b)


def spread(values: Tensor, axes: Tensor | Sequence[int], defaults: Tensor) -> Tensor:
    """`defaults`, one for each axis, with `values` in place at `axes`, which may be data."""
    indices = as_vector(axes) if isinstance(axes, Tensor) else values.graph.constant(list(axes), mg.int64)
    return _ops.scatter_elements(defaults, indices, values, 0)
