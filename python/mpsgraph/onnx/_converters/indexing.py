"""Gathers, scatters, sorting and selection."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import (
    along,
    axis_of,
    choice,
    fixed_length,
    is_float,
    item,
    positions,
    widen,
)
from mpsgraph._frontend.unique import unique_slices
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts


def _check_reduction(reduction: str) -> None:
    choice(dict.fromkeys(("none", "add", "mul", "min", "max", "mean")), reduction, "reduction")


def _scatter(
    into: Callable[[Tensor, Tensor, str], Tensor], x: Tensor, updates: Tensor, reduction: str
) -> Tensor:
    _check_reduction(reduction)
    if reduction != "mean":
        return into(x, updates, reduction)
    total = into(widen(x), widen(updates), "add")
    count = into(mg.ones_like(total), mg.ones_like(widen(updates)), "add")
    return mg.astype(total / count if is_float(x) else total // count, x.dtype)


@converts("Gather")
def gather(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return mg.take(x, indices, axis=axis)


@converts("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return _ops.gather_elements(x, indices, axis)


@converts("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return mg.gather_nd(x, fixed_length(indices, -1, x.ndim - batch_dims), batch_dims=batch_dims)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(lambda a, b, how: _ops.scatter_elements(a, indices, b, axis, how), x, updates, reduction)


@converts("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    # The other operands' ranks leave one length for an index.
    length = x.ndim + indices.ndim - 1 - updates.ndim
    if not isinstance(indices.shape[-1], int):
        indices = mg.reshape(indices, [*_ops.extents(indices)[:-1], length])
    return _scatter(lambda a, b, how: mg.scatter_nd(a, indices, b, reduction=how), x, updates, reduction)


def write_rows(cache: Tensor, update: Tensor, rows: Tensor, axis: int) -> Tensor:
    """The cache with `update` written along an axis at `rows`, which is [batch, count]."""
    shape = _ops.extents(update)[: axis + 1]
    coordinates = [along(update.graph.arange(shape[index]), index, axis + 1) for index in range(axis)]
    coordinates.append(mg.reshape(rows, [_ops.extent(rows, 0), *[1] * (axis - 1), shape[axis]]))
    return mg.scatter_nd(cache, mg.stack([mg.broadcast_to(c, shape) for c in coordinates], axis=-1), update)


@converts("TensorScatter")
def tensor_scatter(
    node: Node,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = axis_of(axis, cache.ndim)
    rows = node.graph.arange(_ops.extent(update, axis))[None]
    if starts is not None:
        rows = rows + starts[:, None]
    if choice({"linear": False, "circular": True}, mode, "mode"):
        rows = rows % _ops.extent(cache, axis)
    return write_rows(cache, update, rows, axis)


@converts("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, classes = axis_of(axis, indices.ndim + 1), item(depth)
    indices = mg.expand_dims(mg.astype(indices, mg.int64), axis=axis)
    if node.opset >= 11:
        indices = mg.where(indices < 0, indices + classes, indices)
    return mg.where(indices == along(node.graph.arange(classes), axis, indices.ndim), values[1], values[0])


@converts("ReverseSequence")
def reverse_sequence(
    node: Node, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    step, lengths = positions(x, time_axis), along(lengths, batch_axis, x.ndim)
    return mg.take_along_axis(x, mg.where(step < lengths, lengths - 1 - step, step), axis=time_axis)


@converts("TopK")
def top_k(
    node: Node,
    x: Tensor,
    count: Tensor | None = None,
    *,
    axis: int = -1,
    k: int | None = None,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Tensor, ...]:
    wanted = k if count is None else item(count)
    if wanted is None:
        raise FormatError("it has no k")
    return tuple(mg.top_k(x, wanted, axis=axis, largest=bool(largest)))


@converts("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    return mg.stack(mg.nonzero(x)) if x.ndim else mg.stack(mg.nonzero(x[None]))[:0]


@converts("Compress")
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = mg.reshape(x, (-1,)), 0
    return mg.take(x, mg.nonzero(condition)[0], axis=axis)


@converts("Unique")
def unique(node: Node, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    if axis is None:
        x, axis = mg.reshape(x, (-1,)), 0
    first, inverse, counts = unique_slices(x, axis)
    if not sorted:
        by_occurrence = mg.argsort(first)
        first, counts = mg.take(first, by_occurrence, axis=0), mg.take(counts, by_occurrence, axis=0)
        inverse = mg.take(mg.argsort(by_occurrence), inverse, axis=0)
    return mg.take(x, first, axis=axis), first, inverse, counts


def _count_grams(grams: Sequence[Tensor], pool: NDArray[np.int64]) -> Tensor:
    """How often each row of the pool occurs along the last axis. `grams` has a tensor for each column."""
    graph = grams[0].graph

    def look_up(values: Tensor, listed: NDArray[Any]) -> tuple[Tensor, NDArray[Any]]:
        """Both as ranks among the distinct listed values. A value that is not listed gets their count."""
        distinct, ranks = np.unique(listed, return_inverse=True)
        rank = mg.minimum(mg.searchsorted(distinct, values), len(distinct) - 1)
        return mg.where(mg.take(distinct, rank) == values, rank, len(distinct)), ranks

    # Beginnings of grams are ranked a token at a time, so that no gram is compared with the whole pool.
    found, rows = look_up(grams[0], pool[:, 0])
    for tokens, column in zip(grams[1:], pool.T[1:], strict=True):
        token, ranks = look_up(tokens, column)
        found, rows = look_up(found * (len(pool) + 1) + token, rows * (len(pool) + 1) + ranks)
    zeros = graph.full([*_ops.extents(found)[:-1], len(pool) + 1], 0, mg.int32)
    return mg.take(_ops.scatter_elements(zeros, found, 1, -1, "add"), rows, axis=-1)


@converts("TfIdfVectorizer")
def tf_idf(
    node: Node,
    tokens: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    if max_skip_count > 1024:
        raise UnsupportedError("max_skip_count is above 1024")
    found = []
    for length, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), 1):
        pool = np.array(pool_int64s[start:end], np.int64).reshape(-1, length)
        counts = node.graph.full([*_ops.extents(tokens)[:-1], len(pool)], 0, mg.int32)
        strides = range(1, 2 if length == 1 else max_skip_count + 2)
        for stride in strides if len(pool) and min_gram_length <= length <= max_gram_length else ():
            span = (length - 1) * stride
            grams = [tokens[..., offset : offset - span or None] for offset in range(0, span + 1, stride)]
            counts = counts + _count_grams(grams, pool)
        found.append(counts)
    frequency = mg.astype(mg.concat(found, axis=-1), mg.float32)
    slots = node.graph.constant(list(ngram_indexes), mg.int64)
    empty = node.graph.full([*_ops.extents(tokens)[:-1], max(ngram_indexes) + 1], 0, mg.float32)
    frequency = _ops.scatter_elements(
        empty, mg.broadcast_to(slots, mg.shape(frequency)), frequency, -1, "add"
    )
    weight = np.array(weights or 1, np.float32)
    scores = {"TF": frequency, "IDF": mg.minimum(frequency, 1) * weight, "TFIDF": frequency * weight}
    return choice(scores, mode, "mode")
