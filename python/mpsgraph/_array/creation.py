"""Functions that make tensors.

A result that depends on no tensor belongs to no particular graph, and joins whichever graph it meets. The
`device` arguments are there for code written against the Array API: they are checked and have no effect.
"""

from __future__ import annotations

from typing import TypeAlias

from .. import _core
from .._core import Device
from .._graph import build, build_list, graph_for
from .._tensor import DTypeLike, Operand, Shape, Size, Tensor, check_choice, find_graph

__all__ = [
    "arange", "asarray", "empty", "empty_like", "eye", "full", "full_like", "linspace", "meshgrid", "ones",
    "ones_like", "tril", "triu", "zeros", "zeros_like",
]  # fmt: skip

DeviceLike: TypeAlias = Device | str | None


def check_device(device: DeviceLike) -> None:
    if device is not None:
        Device(device)


def _float_by_default(dtype: DTypeLike | None) -> DTypeLike:
    return _core.float32 if dtype is None else dtype


def asarray(
    obj: Operand, /, *, dtype: DTypeLike | None = None, device: DeviceLike = None, copy: bool | None = None
) -> Tensor:
    """A tensor from a tensor, an array, a number, or nested lists of those. Tensors never change, so `copy`
    makes no difference."""
    check_device(device)
    if find_graph([obj]) is None:
        return graph_for(()).constant(obj, dtype)
    tensor = build("positive", obj, name="asarray")
    return tensor if dtype is None else tensor.astype(dtype)


def arange(
    start: Operand,
    /,
    stop: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Evenly spaced values in [start, stop). Any of the three may be a one-element tensor."""
    check_device(device)
    return graph_for((start, stop, step)).arange(start, stop, step, dtype)


def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: Size,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from start to stop."""
    check_device(device)
    return build("linspace", None, start, stop, num, _float_by_default(dtype), endpoint)


def eye(
    n_rows: Size,
    n_cols: Size | None = None,
    /,
    *,
    k: Size = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """A matrix with ones on the k-th diagonal."""
    check_device(device)
    return build("eye", None, n_rows, n_rows if n_cols is None else n_cols, k, _float_by_default(dtype))


def full(
    shape: Shape, fill_value: Operand, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Tensor:
    """A tensor filled with one value."""
    check_device(device)
    return build("full", None, shape, fill_value, dtype)


def full_like(
    x: Operand, /, fill_value: Operand, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Tensor:
    """A tensor with x's shape, filled with one value."""
    check_device(device)
    return build("full_like", x, fill_value, dtype)


def zeros(shape: Shape, *, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0, dtype=_float_by_default(dtype), device=device)


def ones(shape: Shape, *, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1, dtype=_float_by_default(dtype), device=device)


def empty(shape: Shape, *, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Tensor:
    """The same as `zeros`."""
    return zeros(shape, dtype=dtype, device=device)


def zeros_like(x: Operand, /, *, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Tensor:
    """Zeros with x's shape."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Operand, /, *, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Tensor:
    """Ones with x's shape."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: Operand, /, *, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Tensor:
    """The same as `zeros_like`."""
    return zeros_like(x, dtype=dtype, device=device)


def meshgrid(*arrays: Operand, indexing: str = "xy") -> list[Tensor]:
    """Coordinate grids from vectors. With "xy" indexing, the first two axes are swapped."""
    check_choice(indexing, ("xy", "ij"), "meshgrid: indexing")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        build("reshape", array, [-1 if other == axis else 1 for other in range(len(arrays))], name="meshgrid")
        for axis, array in zip(axes, arrays, strict=True)
    ]
    return build_list("broadcast_arrays", lines, name="meshgrid")


def tril(x: Operand, /, *, k: Size = 0) -> Tensor:
    """The matrices with zeros above the k-th diagonal."""
    return build("tril", x, k)


def triu(x: Operand, /, *, k: Size = 0) -> Tensor:
    """The matrices with zeros below the k-th diagonal."""
    return build("triu", x, k)
