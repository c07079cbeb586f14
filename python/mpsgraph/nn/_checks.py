"""Checks of the arguments of layers, with errors in the layer's own name."""

from __future__ import annotations

from collections.abc import Sequence

from .._array.dtypes import isdtype
from .._core import DTypeError, ShapeError
from .._graph import Graph, build
from .._ops import dims, extents, known_elements
from .._tensor import Operand, Tensor, refusal
from ._extents import Extent, is_float


def as_tensor(name: str, value: Operand, graph: Graph | None = None) -> Tensor:
    return build("positive", value, name=name, graph=graph)


def float_input(name: str, value: Operand, graph: Graph) -> Tensor:
    x = as_tensor(name, value, graph)
    if not is_float(x):
        raise refusal(DTypeError, f"{name}: the input must be floating-point, not {x!r}")
    return x


def integers(name: str, role: str, value: Operand, graph: Graph) -> Tensor:
    x = as_tensor(name, value, graph)
    if not isdtype(x.dtype, "integral"):
        raise refusal(DTypeError, f"{name}: {role} must be integers, not {x!r}")
    return x


def like(name: str, value: Operand, x: Tensor) -> Tensor:
    """An operand in the graph and the dtype of `x`."""
    return build("astype", value, x.dtype, name=name, graph=x.graph)


def with_shape(name: str, role: str, x: Tensor, sizes: Sequence[Extent | None]) -> Tensor:
    """`x`, checked to have these extents, of which None is any. The graph checks what only a run can tell."""
    static = [(a, b) for a, b in zip(x.shape, sizes, strict=False) if type(a) is type(b) is int]
    if x.ndim != len(sizes) or any(a != b for a, b in static):
        wanted = ", ".join(str(size) if isinstance(size, int) else "?" for size in sizes)
        raise refusal(ShapeError, f"{name}: {role} must have the shape [{wanted}], not that of {x!r}")
    if all(
        size is None or [dim] == (known_elements(size) if isinstance(size, Tensor) else [size])
        for dim, size in zip(dims(x), sizes, strict=True)
    ):
        return x
    # Only an equal shape passes both of these.
    shape = extents(x)
    arranged = [own if size is None else size for own, size in zip(shape, sizes, strict=True)]
    return build("broadcast_to", build("reshape", x, arranged, name=name), shape, name=name)
