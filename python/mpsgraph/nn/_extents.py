"""Small helpers for layers that are composed in Python. Importers get them from `_frontend.shapes`.

An extent is an int where it is static, and an int64 tensor of rank 0 elsewhere.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from .. import _core
from .._array.elementwise import maximum, minimum
from .._array.layout import update_slice
from .._control import for_loop
from .._graph import Graph
from .._ops import extent, extents
from .._tensor import Tensor

Extent: TypeAlias = int | Tensor
T = TypeVar("T")

_HALVES = (_core.float16, _core.bfloat16)


def is_float(x: Tensor) -> bool:
    return x.dtype in (_core.float32, _core.float64, *_HALVES)


def widen(x: Tensor) -> Tensor:
    """Half precision as float32, so that a formula of several steps rounds once."""
    return x.astype(_core.float32) if x.dtype in _HALVES else x


def wide_float(x: Tensor) -> Tensor:
    """As `widen`, and integers as float32 too."""
    return widen(x) if is_float(x) else x.astype(_core.float32)


def product(sizes: Iterable[Extent]) -> Extent:
    factors = list(sizes)
    return functools.reduce(operator.mul, factors) if factors else 1


def extent_tensor(graph: Graph, size: Extent, dtype: _core.DType = _core.int64) -> Tensor:
    return (size if isinstance(size, Tensor) else graph.constant(size, _core.int64)).astype(dtype)


def repeat(graph: Graph, count: Extent, body: Callable[[Tensor, T], T], initial: T) -> T:
    """`mg.for_loop`, for a count that may be static."""
    result: T = for_loop(extent_tensor(graph, count), body, initial)
    return result


def store_row(buffer: Tensor, element: Tensor, index: Extent) -> Tensor:
    return update_slice(buffer, element[None], [index, *[0] * element.ndim])


def clamp(x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    return minimum(maximum(x, low), high)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along one axis of a tensor of this rank."""
    shape: list[Extent] = [1] * rank
    shape[axis] = product(extents(vector))
    return vector.reshape(shape)


def positions(x: Tensor, axis: int) -> Tensor:
    """Each element's index on an axis, shaped to broadcast against `x`."""
    return along(x.graph.arange(extent(x, axis)), axis, x.ndim)
