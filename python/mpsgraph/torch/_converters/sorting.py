"""Sorting, order statistics, searching and counting."""

from __future__ import annotations

import torch

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import Extent, widen
from mpsgraph._frontend.unique import unique_slices

from .._registry import Node, Scalar, converts, with_an_axis
from .elementwise import common_dtype

Picked = tuple[Tensor, Tensor]


def _keys(x: Tensor) -> Tensor:
    return with_an_axis(x.astype(mg.uint8) if x.dtype == mg.bool else x)


@converts()
def sort(
    node: Node, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> Picked:
    order = mg.argsort(_keys(x), axis=dim, descending=descending)
    return mg.take_along_axis(with_an_axis(x), order, axis=dim), order


@converts()
def topk(
    node: Node, x: Tensor, k: Extent, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Picked:
    return mg.top_k(_keys(x), k if x.ndim else 1, axis=dim, largest=largest)


def _picked(x: Tensor, index: Tensor, dim: int, keepdim: bool) -> Picked:
    value = mg.take_along_axis(x, index, axis=dim)
    return (value, index) if keepdim else (mg.squeeze(value, dim), mg.squeeze(index, dim))


@converts()
def kthvalue(node: Node, x: Tensor, k: Extent, dim: int = -1, keepdim: bool = False) -> Picked:
    x = _keys(x)
    smallest = mg.top_k(x, k, axis=dim, largest=False).indices
    return _picked(x, _ops.slice_axes(smallest, [k - 1], [k], [dim]), dim, keepdim)


@converts("median", "nanmedian")
def median(node: Node, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Picked:
    """The lower of two middle values. NaN sorts last."""
    rows, axis = (x.reshape(-1), 0) if dim is None else (_keys(x), dim)
    if dim is None and rows.size == 0:
        return node.cast(mg.nan)
    count = mg.sum(~mg.isnan(rows), axis=axis, keepdims=True)
    place = mg.maximum(count - 1, 0) // 2
    if node.name == "median":
        place = mg.where(count < _ops.extent(rows, axis), count, place)
    picked = _picked(rows, mg.take_along_axis(mg.argsort(rows, axis=axis), place, axis=axis), axis, keepdim)
    return picked[0] if dim is None else picked


@converts()
def searchsorted(
    node: Node,
    ordered: Tensor,
    values: Scalar,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    dtype, right = common_dtype(node), right or side == "right"
    ordered, values = node.cast(ordered, dtype), node.cast(values, dtype)
    if sorter is not None:
        ordered = mg.take_along_axis(ordered, sorter)
    if ordered.ndim == 1:
        return mg.searchsorted(ordered, values, side="right" if right else "left")
    rows, sought = ordered[..., None, :], values[..., None]
    return mg.sum(~(rows > sought if right else rows >= sought), axis=-1)


@converts()
def bucketize(
    node: Node, x: Scalar, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    return searchsorted(node, boundaries, x, right=right)


def _distinct(node: Node, x: Tensor, dim: int | None, inverse: bool, counts: bool) -> list[Tensor]:
    examples = node.fx.meta["val"]
    if any(example.dtype != torch.int64 for i, example in enumerate(examples) if i and node.wants(i)):
        raise UnsupportedError("this version of PyTorch traces its indices and counts with the wrong dtype")
    rows, axis = (x.reshape(-1), 0) if dim is None else (x, dim)
    first, groups, sizes = unique_slices(rows, axis, consecutive="consecutive" in node.name, equal_nan=False)
    nothing = node.graph.full([0], 0, mg.int64)
    groups = groups.reshape(_ops.extents(x)) if dim is None else groups
    results = [mg.take(rows, first, axis=axis), groups if inverse else nothing, sizes if counts else nothing]
    return results[: len(examples)]


@converts("_unique2", "_unique")
def unique(
    node: Node, x: Tensor, sorted: bool = True, inverse: bool = False, counts: bool = False
) -> list[Tensor]:
    return _distinct(node, x, None, inverse, counts)


@converts()
def unique_dim(
    node: Node, x: Tensor, dim: int, sorted: bool = True, inverse: bool = False, counts: bool = False
) -> list[Tensor]:
    return _distinct(node, x, dim, inverse, counts)


@converts()
def unique_consecutive(
    node: Node, x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> list[Tensor]:
    return _distinct(node, x, dim, inverse, counts)


@converts()
def bincount(node: Node, x: Tensor, weights: Tensor | None = None, minlength: Extent = 0) -> Tensor:
    x = x.astype(mg.int64)
    length = mg.maximum(mg.max(_ops.pad(x, [1], [0], value=-1)) + 1, minlength)
    # The lookup refuses a negative value, which a scatter would count from the end.
    bins = mg.nn.embedding(x, node.graph.arange(length)[:, None])[:, 0]
    zeros = node.graph.full([length], 0, node.dtype)
    return _ops.scatter_elements(zeros, bins, node.cast(1 if weights is None else weights), 0, "add")


@converts()
def histc(node: Node, x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = widen(x).reshape(-1)
    counts = node.graph.full([bins], 0, mg.int32)
    if x.size == 0:
        return counts
    low, high = (mg.min(x), mg.max(x)) if min == max else (node.cast(min, x.dtype), node.cast(max, x.dtype))
    low, high = mg.where(low == high, low - 1, low), mg.where(low == high, high + 1, high)
    inside = (x >= low) & (x <= high)
    places = mg.where(inside, mg.minimum((x - low) * bins / (high - low), bins - 1), 0).astype(mg.int64)
    return _ops.scatter_elements(counts, places, inside.astype(mg.int32), 0, "add")
