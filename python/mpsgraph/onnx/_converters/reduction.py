"""Reductions, running totals and the softmax family."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import (
    axis_of,
    extent_tensor,
    is_float,
    item,
    known_ints,
    known_scalar,
    positions,
    product,
    short_list,
    widen,
)
from mpsgraph.onnx._converters.shape import axis_mask, drop_axes
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts

Reducer = Callable[[Tensor, Sequence[int], bool], Tensor]


def _primitive(name: str) -> Reducer:
    # The primitives give the identity over no elements, as ONNX does; NumPy's maximum raises.
    return lambda x, axes, keep: _ops.primitive(name, [x], axes=sorted(axes), keep_dims=keep) if axes else x


_sum, _max = _primitive("reduce_sum"), _primitive("reduce_max")


def _in_floats(reducer: Reducer) -> Reducer:
    def reduce(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
        wide = widen(x) if is_float(x) else mg.astype(x, mg.float64)
        return mg.astype(reducer(wide, axes, keep), x.dtype)

    return reduce


def _mean(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if is_float(x):
        return _primitive("reduce_mean")(x, axes, keep)
    count = extent_tensor(x.graph, product(_ops.extent(x, axis) for axis in axes))
    return mg.astype(_ops.trunc_divide(_sum(mg.astype(x, mg.int64), axes, keep), count), x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    peak = _max(x, axes, True)
    peak = mg.where(mg.isfinite(peak), peak, 0)
    return _sum(mg.log(_sum(mg.exp(x - peak), axes, True)) + peak, axes, keep)


_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes, keep: _sum(mg.abs(x), axes, keep),
    "ReduceL2": _in_floats(_ops.vector_norm),
    "ReduceLogSum": _in_floats(lambda x, axes, keep: mg.log(_sum(x, axes, keep))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": _max,
    "ReduceMean": _mean,
    "ReduceMin": _primitive("reduce_min"),
    "ReduceProd": _primitive("reduce_prod"),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes, keep: _sum(x * x, axes, keep),
}


@converts(*_REDUCERS)
def reduce(
    node: Node,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    reducer = _REDUCERS[node.op_type]
    if given is not None and not keepdims:
        given = short_list(given)
    listed = known_ints(axes if given is None else given)
    if listed is not None:
        chosen = listed if listed or noop_with_empty_axes else range(x.ndim)
        return reducer(x, sorted({axis_of(axis, x.ndim) for axis in chosen}), bool(keepdims))
    assert given is not None
    # Each axis becomes a kept one and a reduced one, of which the data picks one to have extent 1.
    reduced, shape = axis_mask(given, x.ndim), mg.shape(x)
    if given.size is None and not noop_with_empty_axes:
        reduced = reduced | (product(_ops.extents(given)) == 0)
    pairs = mg.stack([mg.where(reduced, 1, shape), mg.where(reduced, shape, 1)], axis=1)
    result = reducer(mg.reshape(x, mg.reshape(pairs, (-1,))), range(1, 2 * x.ndim, 2), False)
    return result if keepdims else drop_axes(result, given)


@converts("ArgMax", "ArgMin")
def arg_extreme(
    node: Node, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    find = mg.argmax if node.op_type == "ArgMax" else mg.argmin
    if not select_last_index:
        return find(x, axis=axis, keepdims=bool(keepdims))
    return _ops.extent(x, axis) - 1 - find(mg.flip(x, axis=axis), axis=axis, keepdims=bool(keepdims))


def around_axis(x: Tensor, axis: Tensor) -> Tensor:
    """`x` as [before, axis, after], for an axis that is known only at run time."""
    shape, index = mg.shape(x), x.graph.arange(x.ndim)
    axis = mg.take(index, item(axis), axis=0)
    return mg.reshape(
        x, [mg.prod(mg.where(side, shape, 1)) for side in (index < axis, index == axis, index > axis)]
    )


@converts("CumSum", "CumProd")
def cumulative(node: Node, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    accumulate = mg.cumulative_sum if node.op_type == "CumSum" else mg.cumulative_prod

    def run(x: Tensor, axis: int) -> Tensor:
        x = mg.flip(x, axis=axis) if reverse else x
        x = accumulate(x, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        x = _ops.slice_axes(x, [0], [-1], [axis]) if exclusive else x
        return mg.flip(x, axis=axis) if reverse else x

    known = known_scalar(axis)
    return mg.reshape(run(around_axis(x, axis), 1), mg.shape(x)) if known is None else run(x, known)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return mg.astype(positions(x, axis) == mg.argmax(x, axis=axis, keepdims=True), x.dtype)


_SOFTMAXES: dict[str, Callable[..., Tensor]] = {
    "Softmax": mg.nn.softmax,
    "LogSoftmax": mg.nn.log_softmax,
    "Hardmax": _hardmax,
}


@converts(*_SOFTMAXES)
def softmax(node: Node, x: Tensor, *, axis: int | None = None) -> Tensor:
    function = _SOFTMAXES[node.op_type]
    # Before opset 13 the op works on all axes from `axis` on, as one.
    flattens = node.opset < 13
    axis = axis_of((1 if flattens else -1) if axis is None else axis, x.ndim)
    if not flattens or axis == x.ndim - 1:
        return function(x, axis=axis)
    extents = _ops.extents(x)
    return mg.reshape(function(mg.reshape(x, [*extents[:axis], product(extents[axis:])]), axis=axis), extents)
