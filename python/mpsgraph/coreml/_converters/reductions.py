"""Reductions, sorting and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.norms import power_unit
from mpsgraph._frontend.shapes import Extent, axis_of, is_float, wide_float

from .._program import Literal
from .._registry import Context, Ints, Tensors, converts
from .._values import literal_content
from .elementwise import per_channel


def _mean(x: Tensor, **over: Any) -> Tensor:
    if is_float(x):
        return mg.mean(x, **over)
    # Integers stay exact, which they would not in float32.
    axes = range(x.ndim) if over["axis"] is None else over["axis"]
    count = math.prod(_ops.extent(x, axis) for axis in axes)
    return _ops.trunc_divide(mg.sum(mg.astype(x, mg.int64), **over), count)


def _log_sum_exp(x: Tensor, **over: Any) -> Tensor:
    largest = mg.max(x, axis=over["axis"], keepdims=True)
    shift = mg.where(mg.isfinite(largest), largest, 0)
    return mg.log(mg.sum(mg.exp(wide_float(x - shift)), **over)) + mg.max(shift, **over)


# Squares and exponentials overflow in half precision, or in integers, long before the result does.
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    **{f"reduce_{name}": getattr(mg, name) for name in ("max", "min", "prod", "sum")},
    "reduce_l1_norm": lambda x, **over: mg.sum(mg.abs(x), **over),
    "reduce_l2_norm": lambda x, axis, keepdims: _ops.vector_norm(x, axis, keepdims),
    "reduce_log_sum": lambda x, **over: mg.log(mg.sum(wide_float(x), **over)),
    "reduce_log_sum_exp": _log_sum_exp,
    "reduce_mean": _mean,
    "reduce_sum_square": lambda x, **over: mg.sum(mg.square(x), **over),
}


@converts(*_REDUCTIONS)
def reduce(context: Context, x: Tensor, axes: Ints | None = None, keep_dims: bool = False) -> Tensor:
    return _REDUCTIONS[context.operation.op](
        x, axis=None if axes is None else tuple(axes), keepdims=keep_dims
    )


@converts("reduce_argmax", "reduce_argmin")
def reduce_arg(
    context: Context, x: Tensor, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32"
) -> Tensor:
    find = mg.argmax if context.operation.op == "reduce_argmax" else mg.argmin
    return find(x, axis=axis, keepdims=keep_dims)


@converts()
def cumsum(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    sums = mg.cumulative_sum(
        mg.flip(x, axis=axis) if reverse else x, axis=axis, dtype=x.dtype, include_initial=exclusive
    )
    sums = _ops.slice_axes(sums, [0], [-1], [axis]) if exclusive else sums
    return mg.flip(sums, axis=axis) if reverse else sums


@converts()
def argsort(x: Tensor, axis: int = -1, ascending: bool = False) -> Tensor:
    return mg.argsort(x, axis=axis, descending=not ascending)


@converts()
def topk(
    x: Tensor,
    k: Extent = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "int32",
) -> Tensors:
    everything = _ops.extent(x, axis)
    k = (everything if k == -1 else k) if isinstance(k, int) else mg.where(k == -1, everything, k)
    values, indices = mg.top_k(x, k, axis=axis, largest=not ascending)
    return [values, indices] if return_indices else [values]


@converts()
def classify(context: Context, probabilities: Tensor, classes: Any) -> Tensors:
    """The best class, as its index when the labels are strings, and every class's probability."""
    flat = mg.reshape(probabilities, (-1,))
    best = mg.argmax(flat)
    labels = [label.value if isinstance(label, Literal) else label for label in literal_content(classes)]
    if context.operation.results[0].type.element == "string":
        return [best, flat]
    return [mg.take(context.graph.constant([int(label) for label in labels]), best), flat]


@converts()
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return mg.nn.softmax(x, axis=axis)


@converts()
def layer_norm(
    x: Tensor,
    axes: Ints | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    normalized = tuple(range(x.ndim) if axes is None else sorted(axis_of(axis, x.ndim) for axis in axes))
    last = tuple(range(x.ndim - len(normalized), x.ndim))
    moved = x if normalized == last else mg.moveaxis(x, normalized, last)
    gamma, beta = (None if value is None else mg.astype(value, x.dtype) for value in (gamma, beta))
    result = mg.nn.layer_norm(moved, moved.shape[last[0] :], gamma, beta, epsilon)
    return result if normalized == last else mg.moveaxis(result, last, normalized)


def _scale_channels(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    x = x if gamma is None else x * per_channel(gamma, x)
    return x if beta is None else x + per_channel(beta, x)


@converts()
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    scale = (1 if gamma is None else gamma) / mg.sqrt(wide_float(variance) + epsilon)
    # From iOS 17 the statistics may be float32, and rounding a mean could cost more than the deviation.
    x = wide_float(x) if mean.dtype == mg.float32 else x
    return _scale_channels(x - per_channel(mean, x), scale, beta)


@converts()
def instance_norm(
    x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    return _scale_channels(layer_norm(x, list(range(2, x.ndim)), epsilon=epsilon), gamma, beta)


@converts()
def l2_norm(x: Tensor, epsilon: float = 1e-6) -> Tensor:
    unit = mg.maximum(power_unit(x, 2, range(x.ndim - 3, x.ndim)), 1)
    scaled = wide_float(x) / unit
    return scaled / mg.sqrt(
        mg.sum(mg.square(scaled), axis=(-3, -2, -1), keepdims=True) + epsilon / unit / unit
    )


@converts()
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    extents = _ops.extents(x)
    squares = mg.reshape(mg.square(wide_float(x)), [extents[0], 1, extents[1], -1])
    # An even window has one more channel before than after, as in PyTorch and Metal Performance Shaders.
    means = _ops.avg_pool(squares, [size, 1], pads=[size // 2, 0, (size - 1) // 2, 0], count_include_pad=True)
    return x / (k + alpha * mg.reshape(means, extents)) ** beta
