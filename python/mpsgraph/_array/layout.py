"""Functions that change shapes and move or select elements. Sizes and offsets may be tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import ShapeError
from .._graph import build, build_list
from .._tensor import Axes, Operand, Shape, Size, Tensor, refusal

__all__ = [
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "dynamic_slice", "expand_dims",
    "flip", "gather_nd", "matrix_transpose", "moveaxis", "pad", "permute_dims", "repeat", "reshape", "roll",
    "scatter_nd", "shape", "squeeze", "stack", "take", "take_along_axis", "tile", "unstack", "update_slice",
]  # fmt: skip


def shape(x: Operand, /) -> Tensor:
    """The extents of x when the graph runs, as an int64 vector."""
    return build("shape", x)


def reshape(x: Operand, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. One extent may be -1."""
    return build("reshape", x, shape)


def broadcast_to(x: Operand, /, shape: Shape) -> Tensor:
    """Repeats x along new leading axes and axes of extent 1."""
    return build("broadcast_to", x, shape)


def broadcast_arrays(*arrays: Operand) -> list[Tensor]:
    """The tensors, broadcast to one shape."""
    return build_list("broadcast_arrays", arrays)


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that fixed shapes broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise refusal(ShapeError, f"broadcast_shapes: {error}") from None


def expand_dims(x: Operand, /, axis: Axes = 0) -> Tensor:
    """Adds axes of extent 1 at these positions of the result."""
    return build("expand_dims", x, axis)


def squeeze(x: Operand, /, axis: Axes | None = None) -> Tensor:
    """Removes axes of extent 1: these, or else all of them."""
    return build("squeeze", x, axis)


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Tensor:
    """Reorders the axes: axis i of the result is axis `axes[i]` of x."""
    return build("permute_dims", x, axes)


def moveaxis(x: Operand, source: Axes, destination: Axes, /) -> Tensor:
    """Moves axes, keeping the others in order."""
    return build("moveaxis", x, source, destination)


def matrix_transpose(x: Operand, /) -> Tensor:
    """Swaps the last two axes."""
    return build("matrix_transpose", x)


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    """Joins along an existing axis, or flattened when the axis is None."""
    return build("concat", arrays, axis)


def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Tensor:
    """Joins along a new axis."""
    return build("stack", arrays, axis)


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Splits along an axis of fixed extent, which the parts lose."""
    return tuple(build_list("unstack", x, axis))


def flip(x: Operand, /, *, axis: Axes | None = None) -> Tensor:
    """Reverses these axes, or all of them."""
    return build("flip", x, axis)


def roll(x: Operand, /, shift: Shape, *, axis: Axes | None = None) -> Tensor:
    """Shifts elements along axes, wrapping around; with no axis, as if flattened."""
    return build("roll", x, shift, axis)


def tile(x: Operand, repetitions: Shape, /) -> Tensor:
    """Repeats the whole tensor along each axis."""
    return build("tile", x, repetitions)


def repeat(x: Operand, repeats: Operand, /, *, axis: int | None = None) -> Tensor:
    """Repeats each element, by one count or by a count for each; with no axis, flattened."""
    return build("repeat", x, repeats, axis)


def _pairs(value: Any, rank: int, role: str) -> list[tuple[Any, Any]]:
    """A (before, after) pair for each axis, broadcast as NumPy's `pad` does."""

    def entries(item: Any) -> list[Any] | None:
        is_array = isinstance(item, Tensor | np.ndarray) and item.ndim > 0
        return list(item) if is_array or isinstance(item, list | tuple) else None

    outer = entries(value)
    if outer is None:
        outer = [value]
    rows = [entries(item) for item in outer]
    table = [outer] if all(row is None for row in rows) else [row or [] for row in rows]
    if not outer and rank == 0:
        return []
    if len(table) not in (1, rank) or any(len(row) not in (1, 2) for row in table):
        raise refusal(ShapeError, f"pad: {role} must be one value, one (before, after) pair, or {rank} pairs")
    return [(row[0], row[-1]) for row in (table * rank)[:rank]]


def pad(
    x: Operand, /, pad_width: Shape | Sequence[Shape], mode: str = "constant", *, constant_values: Operand = 0
) -> Tensor:
    """NumPy's `pad`, with the modes "constant", "edge", "reflect", "symmetric" and "wrap"."""
    result = build("positive", x, name="pad")
    rank = result.ndim
    widths = _pairs(pad_width, rank, "pad_width")
    values = _pairs(constant_values, rank, "constant_values")
    if all(value is values[0][0] for pair in values for value in pair):
        fill = values[0][0] if values else 0
        return build("pad", result, [pair[0] for pair in widths], [pair[1] for pair in widths], mode, fill)
    for axis in range(rank):
        for side in (0, 1):
            amounts: list[list[Size]] = [[0] * rank, [0] * rank]
            amounts[side][axis] = widths[axis][side]
            result = build("pad", result, *amounts, mode, values[axis][side])
    return result


def take(x: Operand, indices: Operand, /, *, axis: int | None = None) -> Tensor:
    """The slices at these indices, whose axes replace the axis; with no axis, from the flattened x."""
    return build("take", x, indices, axis)


def take_along_axis(x: Operand, indices: Operand, /, *, axis: int = -1) -> Tensor:
    """Picks along an axis with indices of x's rank, such as `argsort`'s. The other axes broadcast."""
    return build("take_along_axis", x, indices, axis)


def gather_nd(x: Operand, indices: Operand, /, *, batch_dims: int = 0) -> Tensor:
    """ONNX's GatherND: the last axis of `indices` lists coordinates in the leading axes of x."""
    return build("gather_nd", x, indices, batch_dims)


def scatter_nd(x: Operand, indices: Operand, updates: Operand, /, *, reduction: str = "none") -> Tensor:
    """ONNX's ScatterND: x with `updates` stored at the listed coordinates.

    A `reduction` of "add", "mul", "min" or "max" combines them with what is there. Without one, which of
    several updates to one place is stored is unspecified.
    """
    return build("scatter_nd", x, indices, updates, reduction)


def dynamic_slice(x: Operand, starts: Shape, sizes: Shape) -> Tensor:
    """The block of these sizes at `starts`. The starts are data, so changing them compiles nothing."""
    return build("dynamic_slice", x, starts, sizes)


def update_slice(x: Operand, update: Operand, starts: Shape) -> Tensor:
    """x with the block at `starts` replaced. The starts are data, so changing them compiles nothing."""
    return build("update_slice", x, update, starts)
