"""Gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import Extent, along, is_float, larger, positions, product, smaller, widen

from .._registry import Node, Scalar, converts, op_name, with_an_axis
from .._tensors import shape_of
from .layout import END

Indices = Sequence[Tensor | None]
# Stores updates in a tensor, with one of `scatter_nd`'s reductions.
Store = Callable[[Tensor, Tensor, str], Tensor]

_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (mg.bool, mg.uint8)


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(node: Node, x: Tensor, indices: Indices) -> Tensor:
    return x[tuple(slice(None) if i is None else i.astype(mg.bool) if _is_mask(i) else i for i in indices)]


@converts()
def index_select(node: Node, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return mg.take(with_an_axis(x), with_an_axis(index), axis=dim)


@converts()
def take(node: Node, x: Tensor, index: Tensor) -> Tensor:
    return mg.take(x, index)


def _axes_sharing_index(node: Node, dim: int) -> int:
    """How many leading axes a gather takes whole, with an index that is only expanded along them."""
    index, whole = node.fx.args[2], shape_of(node.argument_example(0))
    if op_name(index.target) != "expand.default" or len(node.shape) != len(whole):
        return 0
    own = [*[1] * len(whole), *shape_of(index.args[0].meta["val"])][-len(whole) :]
    return next(
        axis for axis in range(dim + 1) if axis == dim or own[axis] != 1 or whole[axis] != node.shape[axis]
    )


@converts()
def gather(node: Node, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if not x.ndim or not (shared := _axes_sharing_index(node, dim % x.ndim)):
        return _ops.gather_elements(with_an_axis(x), with_an_axis(index), dim)
    # One set of offsets serves all of those axes. Offsets into the whole of x would outweigh the result.
    own = node.values[node.fx.args[2].args[0]]
    own = own.reshape(_ops.extents(own)[shared - x.ndim :])
    index, sizes = mg.broadcast_to(own, _ops.extents(index)[shared:]), _ops.extents(x)
    offsets = node.cast(0, mg.int64)
    for axis, size in enumerate(sizes[shared:]):
        is_indexed = shared + axis == dim % x.ndim
        # Looking the index up checks its bounds.
        places = mg.take(node.graph.arange(size), index, axis=0) if is_indexed else positions(index, axis)
        offsets = offsets * size + places
    return mg.take(x.reshape([*sizes[:shared], product(sizes[shared:])]), offsets, axis=shared)


@converts()
def embedding(node: Node, weight: Tensor, indices: Tensor, *for_gradients: Any) -> Tensor:
    return mg.nn.embedding(indices, weight)


@converts()
def nonzero(node: Node, x: Tensor) -> Tensor:
    return mg.stack(mg.nonzero(with_an_axis(x)), axis=1)[:, : x.ndim]


@converts()
def nonzero_static(node: Node, x: Tensor, *, size: Extent, fill_value: int = -1) -> Tensor:
    found = nonzero(node, x)
    return _ops.pad(found, [0, 0], [size, 0], value=fill_value)[:size]


@converts()
def masked_select(node: Node, x: Tensor, mask: Tensor) -> Tensor:
    shape = shape_of(node.argument_example(0))
    if mask.ndim > x.ndim or any(a == 1 != b for a, b in zip(shape[::-1], mask.shape[::-1], strict=False)):
        raise UnsupportedError("PyTorch traces a wrong bound on the length when the mask is the larger")
    return x.reshape(-1)[mg.broadcast_to(mask, _ops.extents(x)).reshape(-1)]


@converts()
def masked_scatter(node: Node, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = mg.broadcast_arrays(x, mask)
    counts = mg.cumulative_sum(mask.reshape(-1)).reshape(_ops.extents(x))
    # The zero in front serves the places that the mask leaves, even when the source is empty.
    return mg.where(mask, mg.take(_ops.pad(source.reshape(-1), [1], [0]), counts), x)


@converts("repeat_interleave.Tensor")
def repeat_interleave(node: Node, repeats: Tensor, *, output_size: Extent | None = None) -> Tensor:
    return mg.repeat(positions(repeats, 0), repeats)


def _put(x: Tensor, indices: Indices, values: Tensor, reduction: str) -> Tensor:
    """`x[indices] = values`, for indices that are integers."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    arrays = mg.broadcast_arrays(*(index.astype(mg.int64) for index in indices if index is not None))
    first, rank = axes[0], arrays[0].ndim
    if axes[-1] - first >= len(axes):
        front = list(range(len(axes)))
        return mg.moveaxis(_put(mg.moveaxis(x, axes, front), arrays, values, reduction), front, axes)
    shape = _ops.extents(x)
    leading, trailing = [*shape[:first], *_ops.extents(arrays[0])], shape[axes[-1] + 1 :]
    if (spare := values.ndim - len(leading) - len(trailing)) > 0:
        values = mg.squeeze(values, range(spare))
    values = mg.broadcast_to(values, [*leading, *trailing])
    if arrays[0].size == 1 and reduction == "none":
        # One step of a KV cache. Devices write only this block.
        block = values.reshape([*shape[:first], *[1] * len(axes), *trailing])
        return mg.update_slice(
            x, block, [*[0] * first, *(a.reshape(()) for a in arrays), *[0] * len(trailing)]
        )
    # Listing the leading axes too spares a transpose of x.
    grid = [along(x.graph.arange(shape[axis]), axis, first + rank) for axis in range(first)]
    coordinates = mg.stack([mg.broadcast_to(part, leading) for part in (*grid, *arrays)], axis=-1)
    return mg.scatter_nd(x, coordinates, values, reduction=reduction)


@converts("index_put", "_unsafe_index_put")
def index_put(node: Node, x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    values = node.cast(values)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask(given[0][1]) and values.size == 1:
        # This needs no count of the true elements, which would make the host wait for the device.
        (axis, mask), value = given[0], values.reshape(())
        mask = mask.astype(mg.bool)[(..., *[None] * (x.ndim - axis - mask.ndim))]
        return mg.where(mask, x + value if accumulate else value, x)
    integers = [
        i
        for index in indices
        for i in (mg.nonzero(index) if index is not None and _is_mask(index) else [index])
    ]
    return _put(with_an_axis(x), integers, values, "add" if accumulate else "none")


@converts("put")
def put_flat(node: Node, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return index_put(node, x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate).reshape(
        _ops.extents(x)
    )


@converts()
def slice_scatter(
    node: Node,
    x: Tensor,
    source: Tensor,
    dim: int = 0,
    start: Extent | None = None,
    end: Extent | None = None,
    step: Extent = 1,
) -> Tensor:
    axis, size, start = dim % x.ndim, _ops.extent(x, dim), 0 if start is None else start
    if not isinstance(step, int) or step != 1:
        places = node.graph.arange(size)[start : END if end is None else end : step]
        return _put(x, [*[None] * axis, places], node.cast(source), "none")
    if source.shape[axis] == x.shape[axis] and x.shape[axis] is not None:
        return source
    start = smaller(larger(start + size * (start < 0), 0), size)
    return mg.update_slice(x, node.cast(source), [start if i == axis else 0 for i in range(x.ndim)])


@converts()
def select_scatter(node: Node, x: Tensor, source: Tensor, dim: int, index: Extent) -> Tensor:
    return _put(x, [*[None] * (dim % x.ndim), node.cast(index, mg.int64)], node.cast(source), "none")


@converts()
def diagonal_scatter(
    node: Node, x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    steps = node.graph.arange(_ops.extent(source, -1))
    indices = [*[None] * (x.ndim - 2), steps + max(-offset, 0), steps + max(offset, 0)]
    written = _put(mg.moveaxis(x, (dim1, dim2), (-2, -1)), indices, node.cast(source), "none")
    return mg.moveaxis(written, (-2, -1), (dim1, dim2))


def _neutral(x: Tensor, reduction: str) -> float:
    if reduction in ("add", "mul") or x.dtype == mg.bool:
        return reduction in ("mul", "min")
    if is_float(x):
        return -math.inf if reduction == "max" else math.inf
    return mg.iinfo(x.dtype).min if reduction == "max" else mg.iinfo(x.dtype).max


def _reduce_into(store: Store, x: Tensor, updates: Tensor, reduce: str, include_self: bool) -> Tensor:
    x, updates, reduction = widen(x), widen(updates), _REDUCTIONS[reduce]
    if not include_self:
        x = store(x, mg.full_like(updates, _neutral(x, reduction)), "none")
    total = store(x, updates, reduction)
    if reduce != "mean":
        return total
    count = mg.maximum(store(mg.full_like(x, int(include_self)), mg.ones_like(updates), "add"), 1)
    return total / count if is_float(x) else total // count


@converts("scatter", "scatter_add", "scatter_reduce")
def scatter(
    node: Node,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Scalar,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Tensor:
    if 0 in index.shape:
        return x
    x, index, updates = with_an_axis(x), with_an_axis(index), node.cast(source)
    if updates.ndim:
        updates = updates[tuple(map(slice, _ops.extents(index)))]
    reduce = "sum" if node.name == "scatter_add" else reduce

    def store(into: Tensor, values: Tensor, reduction: str) -> Tensor:
        return _ops.scatter_elements(into, index, values, dim, reduction)

    return _reduce_into(store, x, updates, reduce, include_self) if reduce else store(x, updates, "none")


@converts()
def index_reduce(
    node: Node, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    x = with_an_axis(x)
    indices = [*[None] * (dim % x.ndim), with_an_axis(index)]
    return _reduce_into(lambda a, b, how: _put(a, indices, b, how), x, source, reduce, include_self)


@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    node: Node,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Tensor]:
    rows = widen(mg.nn.embedding(indices, weight))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    count = _ops.extent(offsets, 0) - int(include_last_offset)
    bags = mg.searchsorted(offsets.astype(mg.int64), positions(indices, 0), side="right") - 1
    # Padding goes to one more bag, which is dropped.
    bags = mg.where(indices == padding_idx, count, bags)
    zeros = node.graph.full([count + 1, _ops.extent(weight, 1)], 0, rows.dtype)
    reduce = ("sum", "mean", "amax")[mode]
    return [_reduce_into(lambda a, b, how: _put(a, [bags], b, how), zeros, rows, reduce, False)[:-1]]
