"""Constants, shapes and data movement. Where an op takes its axes as an input, they may be data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.sampling import depth_to_space, space_to_depth
from mpsgraph._frontend.shapes import (
    Extent,
    as_vector,
    axis_of,
    choice,
    extent_tensor,
    is_float,
    is_present,
    item,
    known_ints,
    positions,
    product,
    scalar,
    short_list,
    spread,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._tensors import dtype_of
from mpsgraph.onnx._values import Narrow, Value

_END = np.iinfo(np.int64).max


@converts("Constant")
def constant(
    node: Node,
    *,
    value: TensorProto | None = None,
    sparse_value: SparseTensorProto | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor | Narrow:
    if value is not None:
        return node.importer.reader.constant(node.graph, value)
    if sparse_value is not None:
        return node.importer.reader.sparse_constant(node.graph, sparse_value)
    for listed, dtype in (
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
    ):
        if listed is not None:
            return node.graph.constant(np.array(listed, dtype))
    raise FormatError("it has no value")


@converts("Identity", tensors_only=False)
def identity(node: Node, x: Value) -> Value:
    return x


def _result_shape(node: Node, shape: Tensor) -> Tensor:
    return short_list(shape, None if shape.size is not None else node.declared_rank())


@converts("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor, *, value: TensorProto | None = None) -> Tensor:
    fill = np.float32(0) if value is None else node.importer.reader.array(value).reshape(())
    return mg.broadcast_to(node.graph.constant(fill), _result_shape(node, shape))


@converts("Range")
def range_(node: Node, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = (widen(scalar(x)) for x in (start, limit, delta))
    if not is_float(start):
        return node.graph.arange(item(first), item(last), item(step), dtype=start.dtype)
    count = mg.maximum(mg.astype(mg.ceil((last - first) / step), mg.int64), 0)
    return mg.astype(first + mg.astype(node.graph.arange(count), first.dtype) * step, start.dtype)


@converts("Shape")
def shape_(node: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    start, end, _ = slice(start, end).indices(x.ndim)
    return _ops.primitive("shape", [x], start=start, end=max(start, end))


@converts("Size")
def size(node: Node, x: Tensor) -> Tensor:
    return extent_tensor(node.graph, product(_ops.extents(x)))


@converts("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    shape = _result_shape(node, shape)
    # An extent of another tensor is taken as it stands: exporters never mean it as "copy this axis".
    known = _ops.known_elements(shape) or [None] * len(shape)
    if allowzero or not any(element in (0, None) for element in known[: x.ndim]):
        return mg.reshape(x, shape)
    extents: list[Extent] = []
    for axis, element in enumerate(known):
        extent = element if isinstance(element, int) else shape[axis]
        if axis < x.ndim and element == 0:
            extent = _ops.extent(x, axis)
        elif axis < x.ndim and element is None:
            extent = mg.where(shape[axis] == 0, _ops.extent(x, axis), extent)
        extents.append(extent)
    return mg.reshape(x, extents)


@converts("Flatten")
def flatten(node: Node, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    extents = _ops.extents(x)
    return mg.reshape(x, [product(extents[:axis]), product(extents[axis:])])


def axis_mask(axes: Tensor, rank: int) -> Tensor:
    """For each axis, whether it is listed."""
    return spread(mg.ones_like(as_vector(axes)), axes, axes.graph.full((rank,), 0, mg.int64)) == 1


def drop_axes(x: Tensor, axes: Tensor) -> Tensor:
    """Removes axes of extent 1 that are known only at run time."""
    kept = mg.argsort(mg.astype(axis_mask(axes, x.ndim), mg.int32), stable=True)
    return mg.reshape(x, mg.take(mg.shape(x), kept[: x.ndim - len(axes)], axis=0))


@converts("Squeeze")
def squeeze(node: Node, x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    given = None if given is None else short_list(given)
    listed = known_ints(axes if given is None else given)
    if given is not None and listed is None:
        return drop_axes(x, given)
    dropped = {axis_of(axis, x.ndim) for axis in listed or _ops.unit_axes(x)}
    return mg.reshape(x, [extent for axis, extent in enumerate(_ops.extents(x)) if axis not in dropped])


@converts("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, given: Tensor | None = None, *, axes: Sequence[int] = ()) -> Tensor:
    given = None if given is None else short_list(given)
    listed = known_ints(axes if given is None else given)
    if listed is not None:
        extents = _ops.extents(x)
        for axis in sorted(axis_of(axis, x.ndim + len(listed)) for axis in listed):
            extents.insert(axis, 1)
        return mg.reshape(x, extents)
    assert given is not None
    inserted = axis_mask(given, x.ndim + len(given))
    source = mg.where(inserted, 0, mg.cumulative_sum(mg.astype(~inserted, mg.int64)))
    return mg.reshape(
        x, mg.take(mg.concat([node.graph.constant([1], mg.int64), mg.shape(x)]), source, axis=0)
    )


@converts("Transpose")
def transpose(node: Node, x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return mg.permute_dims(x, tuple(perm or reversed(range(x.ndim))))


@converts("Concat")
def concat(node: Node, first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    # PyTorch lets a tensor of shape [0] join one of any rank, and exports it so.
    parts = [x for x in (first, *rest) if x.shape != (0,)] or [first]
    return mg.concat(parts, axis=axis)


@converts("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return _ops.expand(x, _result_shape(node, shape))


@converts("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    return mg.tile(x, mg.reshape(repeats, (x.ndim,)))


@converts("Slice")
def slice_(
    node: Node,
    x: Tensor,
    first: Tensor | None = None,
    last: Tensor | None = None,
    given_axes: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Sequence[int] = (),
) -> Tensor:
    if first is None or last is None:
        return _ops.slice_axes(x, starts, ends, axes or range(len(starts)))
    lists = [as_vector(given) for given in (first, last, given_axes, steps) if given is not None]
    # They all have one length, so one that knows it tells the others.
    count = len(short_list(next((given for given in lists if given.size is not None), first)))

    def listed(given: Tensor) -> Tensor:
        return mg.reshape(as_vector(given), (count,))

    first, last = listed(first), listed(last)
    steps = None if steps is None else listed(steps)
    sliced = known_ints(range(count) if given_axes is None else given_axes)
    if sliced is None:
        assert given_axes is not None

        def on_every_axis(values: Tensor, default: int) -> Tensor:
            return spread(values, given_axes, node.graph.full((x.ndim,), default, mg.int64))

        first, last, sliced = on_every_axis(first, 0), on_every_axis(last, _END), list(range(x.ndim))
        steps = None if steps is None else on_every_axis(steps, 1)
    known_steps = [] if steps is None else known_ints(steps)
    if steps is not None and (known_steps is None or any(step < 0 for step in known_steps)):
        first, last = _backward_bounds(x, first, last, sliced, steps < 0)
    return _ops.slice_axes(x, first, last, sliced, steps)


def _backward_bounds(
    x: Tensor, first: Tensor, last: Tensor, axes: Sequence[int], backwards: Tensor
) -> tuple[Tensor, Tensor]:
    """Python's bounds for ONNX's, which differ where a step is negative.

    A start before the first element means that element. To ONNX Runtime, the largest int32 or int64 is an end
    beyond the last element that is reached, in either direction.
    """
    extents = mg.take(mg.shape(x), x.graph.constant(list(axes), mg.int64), axis=0)
    # That -1 is never too early keeps the extent of a reversed axis known.
    too_early = backwards & (first < -1) & (first < -extents)
    is_endless = backwards & ((last == _END) | (last == np.iinfo(np.int32).max))
    return mg.where(too_early, 0, first), mg.where(is_endless, -_END, last)


def cut(x: Tensor, sizes: Sequence[Extent], axis: int) -> list[Tensor]:
    bounds = list(itertools.accumulate(sizes, initial=0))
    total = x.shape[axis]
    if isinstance(total, int) and isinstance(bounds[-1], int) and bounds[-1] != total:
        raise FormatError(f"the parts {list(sizes)} do not add up to the extent {total}")
    return [_ops.slice_axes(x, [start], [end], [axis]) for start, end in itertools.pairwise(bounds)]


@converts("Split")
def split_(
    node: Node,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
) -> tuple[Tensor, ...]:
    axis, count = axis_of(axis, x.ndim), node.output_count
    sizes: Sequence[Extent] = split
    if is_present(given):
        sizes = known_ints(given) or [as_vector(given)[index] for index in range(count)]
    elif not split:
        extent = _ops.extent(x, axis)
        part = (extent + count - 1) // count
        sizes = [*[part] * (count - 1), extent - part * (count - 1)]
    if len(sizes) != count:
        raise FormatError(f"it has {count} outputs for {len(sizes)} parts")
    return tuple(cut(x, sizes, axis))


@converts("Pad")
def pad(
    node: Node,
    x: Tensor,
    given: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Tensor:
    amounts = node.graph.constant(list(pads), mg.int64) if given is None else as_vector(given)
    count = x.ndim if axes is None else product(_ops.extents(axes))
    amounts = mg.reshape(amounts, (2 * count,))
    halves = amounts[:count], amounts[count:]
    sides: list[Any] = [known_ints(half) or half for half in halves]
    listed = None if axes is None else known_ints(axes)
    if listed is not None:
        slots = {axis_of(axis, x.ndim): slot for slot, axis in enumerate(listed)}
        sides = [[side[slots[axis]] if axis in slots else 0 for axis in range(x.ndim)] for side in sides]
    elif axes is not None:
        sides = [spread(half, axes, node.graph.full((x.ndim,), 0, mg.int64)) for half in halves]
    return _ops.pad(x, sides[0], sides[1], mode, fill if is_present(fill) else value or 0)


@converts("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    move = depth_to_space if node.op_type == "DepthToSpace" else space_to_depth
    return move(x, blocksize, choice({"DCR": False, "CRD": True}, mode, "mode"))


@converts("EyeLike")
def eye_like(node: Node, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.ndim != 2:
        raise FormatError(f"its input must have rank 2, not {x.ndim}")
    return mg.astype(positions(x, 1) - positions(x, 0) == k, x.dtype if dtype is None else dtype_of(dtype))


@converts("Trilu")
def trilu(node: Node, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonal = positions(x, -1) - positions(x, -2)
    limit = 0 if k is None else item(k)
    return mg.where(diagonal >= limit if upper else diagonal <= limit, x, node.graph.full((), 0, x.dtype))
