"""Reductions, norms and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend import norms
from mpsgraph._frontend.shapes import positions, repeat, static_extent, widen

from .._registry import Node, converts, with_an_axis

Dims = int | Sequence[int] | None
State = tuple[Tensor, ...]


def _axes(x: Tensor, dim: Dims) -> list[int]:
    """No axes at all stands for all of them."""
    return [dim % x.ndim] if isinstance(dim, int) else sorted(axis % x.ndim for axis in dim or range(x.ndim))


@converts("sum", "prod", "mean", "amax", "amin", "max.default", "min.default", "prims::sum")
def reduce(node: Node, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    x = with_an_axis(x if node.name == "mean" and x.dtype.itemsize >= node.dtype.itemsize else node.cast(x))
    function = getattr(mg, node.name.removeprefix("prims::").removeprefix("a"))
    return function(x, axis=_axes(x, dim), keepdims=keepdim)


@converts("any", "all")
def truth(node: Node, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if isinstance(dim, Sequence) and not dim:
        return x.astype(mg.bool)
    return (mg.any if node.name == "any" else mg.all)(with_an_axis(x), axis=dim, keepdims=keepdim)


@converts("argmax", "argmin")
def arg_extreme(node: Node, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return (mg.argmax if node.name.endswith("max") else mg.argmin)(
        with_an_axis(x), axis=dim, keepdims=keepdim
    )


@converts("max.dim", "min.dim")
def extreme(node: Node, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return reduce(node, x, dim, keepdim), arg_extreme(node, x, dim, keepdim)


@converts("var.correction", "var_mean.correction", "prims::var")
def variance(
    node: Node, x: Tensor, dim: Dims = None, correction: float | None = None, *, keepdim: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    x = widen(with_an_axis(x))
    axes = _axes(x, dim)
    result = mg.var(x, axis=axes, correction=1 if correction is None else correction, keepdims=keepdim)
    return (result, mg.mean(x, axis=axes, keepdims=keepdim)) if node.name == "var_mean" else result


def _norm(x: Tensor, p: float, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    def sums(terms: Tensor) -> Tensor:
        return mg.sum(terms, axis=axes, keepdims=keepdim)

    if p == 2:
        return _ops.vector_norm(x, axes, keepdim)
    if math.isinf(p):
        return (mg.max if p > 0 else mg.min)(abs(x), axis=axes, keepdims=keepdim)
    return sums(x != 0) if p == 0 else sums(abs(x)) if p == 1 else norms.norm(widen(x), p, sums)


@converts("linalg_vector_norm")
def vector_norm(node: Node, x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    x = with_an_axis(node.cast(x))
    return _norm(x, ord, _axes(x, dim), keepdim)


@converts("_cdist_forward")
def distances(node: Node, x: Tensor, y: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    return _norm(x[..., :, None, :] - y[..., None, :, :], p, [-1])


@converts("_pdist_forward")
def pairwise_distances(node: Node, x: Tensor, p: float = 2) -> Tensor:
    first, second = np.triu_indices(static_extent(x, 0, "the number of rows"), 1)
    return _norm(mg.take(x, first, axis=0) - mg.take(x, second, axis=0), p, [-1])


@converts("cumsum", "cumprod")
def running_total(node: Node, x: Tensor, dim: int) -> Tensor:
    return (mg.cumulative_sum if node.name == "cumsum" else mg.cumulative_prod)(
        with_an_axis(node.cast(x)), axis=dim
    )


def _running(combine: Callable[[State, State], State], state: State, axis: int) -> State:
    """Combines each element with all before it, in steps that double the reach."""
    graph, size, place = state[0].graph, _ops.extent(state[0], axis), positions(state[0], axis)

    def step(level: Tensor | int, current: State) -> State:
        source = place - (1 << level)
        earlier = tuple(mg.take(x, mg.maximum(source, 0).reshape(-1), axis=axis) for x in current)
        return tuple(
            mg.where(source >= 0, new, old)
            for new, old in zip(combine(earlier, current), current, strict=True)
        )

    if isinstance(size, Tensor):
        return repeat(graph, mg.sum((1 << graph.arange(62)) < size), step, state)
    for level in range(max(size - 1, 0).bit_length()):
        state = step(level, state)
    return state


@converts("cummax", "cummin")
def running_extreme(node: Node, x: Tensor, dim: int) -> State:
    def combine(earlier: State, later: State) -> State:
        wins = mg.isnan(later[0]) | (
            later[0] >= earlier[0] if node.name == "cummax" else later[0] <= earlier[0]
        )
        return tuple(mg.where(wins, new, old) for old, new in zip(earlier, later, strict=True))

    x = with_an_axis(x.astype(mg.uint8) if x.dtype == mg.bool else x)
    return _running(combine, (x, mg.broadcast_to(positions(x, dim), _ops.extents(x))), dim)


@converts()
def logcumsumexp(node: Node, x: Tensor, dim: int) -> Tensor:
    return _running(lambda a, b: (mg.logaddexp(a[0], b[0]),), (widen(with_an_axis(x)),), dim)[0]


@converts("_softmax", "_log_softmax")
def softmax(node: Node, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return (mg.nn.softmax if node.name == "_softmax" else mg.nn.log_softmax)(node.cast(x), dim)
