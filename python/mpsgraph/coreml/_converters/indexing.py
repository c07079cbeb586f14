"""Slices, gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import Extent, axis_of, choice, is_float

from .._registry import Context, Extents, Ints, converts
from .layout import is_known

_FAR = (1 << 63) - 1
_REDUCTIONS = {"update": "none", "add": "add", "sub": "add", "mul": "mul", "max": "max", "min": "min"}


def _bounds(
    x: Tensor,
    begin: Extents,
    end: Extents,
    stride: Ints | None,
    begin_mask: Ints | None,
    end_mask: Ints | None,
    squeeze_mask: Ints | None,
) -> tuple[Extents, Extents, Ints]:
    """Starts, ends and steps for every axis. One that will be squeezed keeps a single element."""
    starts, ends, steps = list(begin), list(end), list(stride or [1] * x.ndim)
    for axis in range(x.ndim):
        if begin_mask and begin_mask[axis]:
            starts[axis] = 0 if steps[axis] > 0 else -1
        if end_mask and end_mask[axis]:
            ends[axis] = _FAR if steps[axis] > 0 else -_FAR
        if squeeze_mask and squeeze_mask[axis]:
            starts[axis] = _wrapped(x, axis, starts[axis])
            ends[axis], steps[axis] = starts[axis] + 1, 1
    return starts, ends, steps


def _wrapped(x: Tensor, axis: int, index: Extent) -> Extent:
    if isinstance(index, int):
        return index + _ops.extent(x, axis) if index < 0 else index
    return mg.where(index < 0, index + _ops.extent(x, axis), index)


@converts()
def slice_by_index(
    x: Tensor,
    begin: Extents,
    end: Extents,
    stride: Ints | None = None,
    begin_mask: Ints | None = None,
    end_mask: Ints | None = None,
    squeeze_mask: Ints | None = None,
) -> Tensor:
    starts, ends, steps = _bounds(x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    picked = [axis for axis in range(x.ndim) if squeeze_mask and squeeze_mask[axis]]
    whole = [a for a in range(x.ndim) if is_known(starts[a], 0) and is_known(ends[a], _FAR) and steps[a] == 1]
    axes = [axis for axis in range(x.ndim) if axis not in picked + whole]
    if axes:
        x = _ops.slice_axes(
            x, [starts[a] for a in axes], [ends[a] for a in axes], axes, [steps[a] for a in axes]
        )
    # A picked index is data, so a loop over it compiles once.
    for axis in reversed(picked):
        x = mg.take(x, starts[axis], axis=axis)
    return x


@converts()
def slice_by_size(x: Tensor, begin: Extents, size: Extents) -> Tensor:
    starts = [_wrapped(x, axis, start) for axis, start in enumerate(begin)]
    rests = [extent - start for extent, start in zip(_ops.extents(x), starts, strict=True)]
    sizes = [
        (rest if length < 0 else length) if isinstance(length, int) else mg.where(length < 0, rest, length)
        for length, rest in zip(size, rests, strict=True)
    ]
    if 0 not in x.shape:
        return mg.dynamic_slice(x, starts, sizes)
    # No block fits in an empty tensor, but this may be the body of a loop that never runs.
    for axis, (start, length) in enumerate(zip(starts, sizes, strict=True)):
        x = mg.take(x, x.graph.arange(length) + start, axis=axis)
    return x


@converts()
def slice_update(
    context: Context,
    x: Tensor,
    update: Tensor,
    begin: Extents,
    end: Extents,
    stride: Ints | None = None,
    begin_mask: Ints | None = None,
    end_mask: Ints | None = None,
    squeeze_mask: Ints | None = None,
) -> Tensor:
    starts, ends, steps = _bounds(x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    for axis in range(x.ndim):
        if squeeze_mask and squeeze_mask[axis] and update.ndim < x.ndim:
            update = mg.expand_dims(update, axis=axis)
    if all(step == 1 for step in steps):
        return mg.update_slice(x, update, starts)
    places = context.graph.constant(0, mg.int64)
    for extent, first, stop, step in zip(_ops.extents(x), starts, ends, steps, strict=True):
        chosen = _ops.slice_axes(context.graph.arange(extent), [first], [stop], [0], [step])
        places = places[..., None] * extent + chosen
    flat = mg.scatter_nd(mg.reshape(x, (-1,)), mg.reshape(places, (-1, 1)), mg.reshape(update, (-1,)))
    return mg.reshape(flat, _ops.extents(x))


@converts()
def gather(
    x: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0, validate_indices: bool = False
) -> Tensor:
    if batch_dims == 0:
        return mg.take(x, indices, axis=axis)
    axis = axis_of(axis, x.ndim)
    gathered = mg.gather_nd(mg.moveaxis(x, axis, batch_dims), indices[..., None], batch_dims=batch_dims)
    skipped = range(axis - batch_dims)
    return mg.moveaxis(
        gathered, tuple(indices.ndim + i for i in skipped), tuple(batch_dims + i for i in skipped)
    )


@converts()
def gather_along_axis(x: Tensor, indices: Tensor, axis: int = 0, validate_indices: bool = False) -> Tensor:
    return _ops.gather_elements(x, indices, axis)


@converts()
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0, validate_indices: bool = False) -> Tensor:
    return mg.gather_nd(x, indices, batch_dims=batch_dims)


def _scattered(
    scatter: Callable[[Tensor, Tensor, str], Tensor], data: Tensor, updates: Tensor, mode: str
) -> Tensor:
    if mode != "div":
        return scatter(data, -updates if mode == "sub" else updates, choice(_REDUCTIONS, mode, "mode"))
    # Multiplying by reciprocals would fail for integers, and overflow in half precision.
    wide = mg.float32 if data.dtype == mg.float16 else data.dtype if is_float(data) else mg.int64
    divisors = scatter(data.graph.full(_ops.extents(data), 1, wide), mg.astype(updates, wide), "mul")
    return data / divisors if is_float(data) else _ops.trunc_divide(data, divisors)


@converts()
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, mode: str = "add", validate_indices: bool = False
) -> Tensor:
    return _scattered(lambda x, new, how: mg.scatter_nd(x, indices, new, reduction=how), data, updates, mode)


@converts()
def scatter(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Tensor:
    moved = scatter_nd(mg.moveaxis(data, axis, 0), indices[:, None], mg.moveaxis(updates, axis, 0), mode)
    return mg.moveaxis(moved, 0, axis)


@converts()
def scatter_along_axis(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Tensor:
    return _scattered(
        lambda x, new, how: _ops.scatter_elements(x, indices, new, axis, how), data, updates, mode
    )


@converts()
def non_zero(x: Tensor) -> Tensor:
    return mg.stack(mg.nonzero(x), axis=1)


@converts()
def one_hot(
    context: Context,
    indices: Tensor,
    one_hot_vector_size: Extent,
    axis: int = -1,
    on_value: Tensor | None = None,
    off_value: Tensor | None = None,
) -> Tensor:
    hot = mg.moveaxis(indices[..., None] == context.graph.arange(one_hot_vector_size), -1, axis)
    return mg.where(hot, 1 if on_value is None else on_value, 0 if off_value is None else off_value)


@converts()
def sliding_windows(context: Context, x: Tensor, axis: int, size: int, stride: int = 1) -> Tensor:
    starts = context.graph.arange(0, _ops.extent(x, axis) - size + 1, stride)
    return mg.take(x, starts[:, None] + context.graph.arange(size), axis=axis)


@converts()
def reverse_sequence(
    context: Context, x: Tensor, lengths: Tensor, seq_axis: int = 0, batch_axis: int = 0
) -> Tensor:
    moved = mg.moveaxis(x, (batch_axis, seq_axis), (0, 1))
    steps, ends = context.graph.arange(_ops.extent(moved, 1)), lengths[:, None]
    sources = mg.where(steps < ends, ends - 1 - steps, steps)
    return mg.moveaxis(gather(moved, sources, axis=1, batch_dims=1), (0, 1), (batch_axis, seq_axis))
