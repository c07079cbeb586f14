"""Normalisation layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.norms import norm, power_unit
from mpsgraph._frontend.shapes import (
    axis_of,
    extent_tensor,
    product,
    static_extent,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._tensors import dtype_of


def _per_channel(parameter: Tensor, x: Tensor) -> Tensor:
    return mg.reshape(parameter, [*_ops.extents(parameter), *[1] * (x.ndim - 1 - parameter.ndim)])


def _centered(x: Tensor, axes: Sequence[int]) -> Tensor:
    """x less its mean. Subtracting one of its own elements first makes that exactly 0 where x is flat."""
    shifted = x - x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    return shifted - mg.mean(shifted, axis=tuple(axes), keepdims=True)


@converts("BatchNormalization")
def batch_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    dtype = widen(x).dtype
    center, spread_, scale, bias = (mg.astype(part, dtype) for part in (mean, variance, scale, bias))
    if not training_mode and not (node.opset < 14 and node.wants(1)):
        # One multiply and one add, which fold into a convolution.
        factor = scale / mg.sqrt(spread_ + epsilon)
        y = widen(x) * _per_channel(factor, x) + _per_channel(bias - center * factor, x)
        return (mg.astype(y, x.dtype),)
    axes = (0, *range(2, x.ndim)) if spatial else (0,)
    centered = _centered(widen(x), axes)
    seen = mg.mean(widen(x), axis=axes), mg.mean(centered * centered, axis=axes)
    running = (
        mg.astype(old * momentum + new * (1 - momentum), mean.dtype)
        for old, new in zip((center, spread_), seen, strict=True)
    )
    # The deviation may be in range where the variance is not.
    deviation = mg.hypot(mg.std(centered, axis=axes), math.sqrt(epsilon))
    y = centered * _per_channel(scale / deviation, x) + _per_channel(bias, x)
    return mg.astype(y, x.dtype), *running


@converts("MeanVarianceNormalization")
def mean_variance_norm(
    node: Node,
    x: Tensor,
    *,
    across_channels: int = 0,
    axes: Sequence[int] = (0, 2, 3),
    epsilon: float = 1e-9,
    normalize_variance: int = 1,
) -> Tensor:
    """ONNX's own function subtracts the squared mean from the mean square, which cancels far from zero."""
    if node.opset < 9:
        axes = [axis for axis in range(x.ndim) if across_channels or axis != 1]
    axes = tuple({axis_of(axis, x.ndim) for axis in axes or range(x.ndim)})
    y = _centered(widen(x), axes)
    if normalize_variance:
        y = y / (mg.std(y, axis=axes, keepdims=True) + epsilon)
    return mg.astype(y, x.dtype)


@converts("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    channels = static_extent(scale, 0, "the number of channels")
    return mg.nn.group_norm(x, channels, scale, bias, epsilon)


@converts("GroupNormalization")
def group_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if node.opset < 21 and scale.shape == (num_groups,):
        # The first version of the op has one scale and one bias for each group.
        group = node.graph.arange(channels := _ops.extent(x, 1)) // (channels // num_groups)
        scale, bias = mg.take(scale, group, axis=0), mg.take(bias, group, axis=0)
    return mg.nn.group_norm(x, num_groups, scale, bias, epsilon)


def _fits(parameter: Tensor | None, x: Tensor, axis: int) -> bool:
    """Whether a scale or bias has just the normalised axes, rather than some other shape that broadcasts."""
    if parameter is None:
        return True
    if parameter.dtype != x.dtype or parameter.ndim != x.ndim - axis:
        return False
    return all(own != 1 or extent == 1 for own, extent in zip(parameter.shape, x.shape[axis:], strict=True))


@converts("LayerNormalization")
def layer_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    axis = axis_of(axis, x.ndim)
    if _fits(scale, x, axis) and _fits(bias, x, axis):
        y = mg.nn.layer_norm(x, x.shape[axis:], scale, bias, epsilon)
    else:
        y = mg.nn.layer_norm(widen(x), x.shape[axis:], None, None, epsilon) * scale
        # Before ONNX defined the operator, ONNX Runtime did, with a result of the scale's dtype.
        y = mg.astype(y if bias is None else y + bias, x.dtype if node.opset >= 17 else scale.dtype)
    if node.output_count == 1:
        return (y,)
    return y, *statistics(x, axis, epsilon, dtype_of(stash_type), centered=True)


def statistics(
    x: Tensor, axis: int, epsilon: float, dtype: mg.DType, centered: bool
) -> tuple[Tensor, Tensor]:
    """The mean and the inverse deviation that a norm over the axes from `axis` on saves for training."""
    wide, axes = widen(x), tuple(range(axis_of(axis, x.ndim), x.ndim))
    count = extent_tensor(x.graph, product(_ops.extent(x, axis) for axis in axes), wide.dtype)
    length = _ops.vector_norm(_centered(wide, axes) if centered else wide, axes, True)
    deviation = mg.hypot(length / mg.sqrt(count), math.sqrt(epsilon))
    return mg.astype(mg.mean(wide, axis=axes, keepdims=True), dtype), mg.astype(1 / deviation, dtype)


# ONNX Runtime's exporters put the second name in the default domain.
@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    node: Node, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, ...]:
    axis = axis_of(axis, x.ndim)
    if _fits(scale, x, axis):
        y = mg.nn.rms_norm(x, x.shape[axis:], scale, epsilon)
    else:
        y = mg.astype(mg.nn.rms_norm(x, x.shape[axis:], None, epsilon), scale.dtype) * scale
    if node.output_count == 1:
        return (y,)
    return y, statistics(x, axis, epsilon, dtype_of(stash_type), centered=False)[1]


@converts("LpNormalization")
def lp_normalization(node: Node, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise FormatError(f"p must be 1 or 2, not {p}")
    wide, axes = widen(x), (axis_of(axis, x.ndim),)
    sums = functools.partial(mg.sum, axis=axes, keepdims=True)
    if p == 1:
        # Only the sum can overflow, which is cheaper to notice than to foresee.
        plain, shrunk = sums(mg.abs(wide)), sums(mg.abs(wide * 2.0**-32))
        wide = wide * mg.astype(mg.where(mg.isinf(plain), 2.0**-32, 1), wide.dtype)
        length = mg.where(mg.isinf(plain), shrunk, plain)
    else:
        wide = wide / power_unit(x, p, axes)
        length = norm(wide, p, sums)
    return mg.astype(wide / mg.where(length == 0, 1, length), x.dtype)


@converts("LRN")
def local_response(
    node: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide = widen(x)
    batch, channels, *rest = _ops.extents(x)
    squares = mg.reshape(wide * wide, [batch, 1, channels, product(rest)])
    nearby = _ops.avg_pool(
        squares, [size, 1], pads=[(size - 1) // 2, 0, size // 2, 0], count_include_pad=True
    )
    return mg.astype(wide / (bias + alpha * mg.reshape(nearby, [batch, channels, *rest])) ** beta, x.dtype)
