"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend import norms
from mpsgraph._frontend.shapes import (
    along,
    choice,
    item,
    positions,
    product,
    short_list,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts


def padding(auto_pad: str, pads: Sequence[int]) -> str | Sequence[int] | None:
    modes = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower"}
    return choice(modes, auto_pad or "NOTSET", "auto_pad") or pads or None


def _sliding(
    x: Tensor, auto_pad: str, dilations: Sequence[int], pads: Sequence[int], strides: Sequence[int]
) -> dict[str, Any]:
    if x.ndim > 5:
        raise UnsupportedError(f"at most 3 spatial axes are supported, not {x.ndim - 2}")
    return {"strides": strides or None, "dilations": dilations or None, "pads": padding(auto_pad, pads)}


def conv_options(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> dict[str, Any]:
    return _sliding(x, auto_pad, dilations, pads, strides) | {"groups": group}


@converts("Conv", options_of=conv_options)
def conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
    return _ops.conv(x, weight, bias, **conv_options(x, **options))


@converts("ConvTranspose", options_of=conv_options)
def conv_transpose(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **options: Any,
) -> Tensor:
    return _ops.conv_transpose(
        x,
        weight,
        bias,
        output_padding=output_padding or None,
        output_shape=output_shape[2 - x.ndim :] or None,
        **conv_options(x, **options),
    )


def pooling_options(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> dict[str, Any]:
    return _sliding(x, auto_pad, dilations, pads, strides) | {
        "size": kernel_shape,
        "ceil_mode": bool(ceil_mode),
    }


@converts("MaxPool", options_of=pooling_options)
def max_pool(node: Node, x: Tensor, *, storage_order: int = 0, **options: Any) -> tuple[Tensor, ...]:
    pooling = pooling_options(x, **options)
    y = _ops.max_pool(x, **pooling)
    if not node.wants(1):
        return (y,)
    _, channels, *spatial = _ops.extents(x)
    indices = _ops.max_pool_indices(x, **pooling)
    if storage_order:
        column_major = mg.reshape(node.graph.arange(product(spatial)), spatial[::-1])
        table = mg.permute_dims(column_major, tuple(reversed(range(len(spatial)))))
        indices = mg.take(mg.reshape(table, (-1,)), indices, axis=0)
    return y, (positions(y, 0) * channels + positions(y, 1)) * product(spatial) + indices


def _whole_window_mean(x: Tensor, pooling: dict[str, Any]) -> Tensor:
    """Divides by the window's size even where ceil mode lets it overhang the padding."""
    mean, rank = _ops.avg_pool(x, count_include_pad=True, **pooling), x.ndim - 2
    if not pooling["ceil_mode"] or isinstance(pooling["pads"], str):
        return mean
    pads = list(pooling["pads"] or [0] * 2 * rank)
    for axis, stride in enumerate(pooling["strides"] or ()):
        pads[rank + axis] += stride - 1
    roomy: dict[str, Any] = {**pooling, "pads": pads, "ceil_mode": False}
    return _ops.avg_pool(x, count_include_pad=True, **roomy)[tuple(map(slice, _ops.extents(mean)))]


@converts("AveragePool", options_of=pooling_options)
def average_pool(node: Node, x: Tensor, *, count_include_pad: int = 0, **options: Any) -> Tensor:
    pooling = pooling_options(x, **options)
    # ONNX's reference counts an overhang as padding; PyTorch does not, and its exports must stay right.
    # PyTorch has no dilated average, so that form is free to follow the reference.
    if count_include_pad and max(pooling["dilations"] or [1]) > 1:
        return _whole_window_mean(x, pooling)
    return _ops.avg_pool(x, count_include_pad=bool(count_include_pad), **pooling)


@converts("LpPool", options_of=pooling_options)
def lp_pool(node: Node, x: Tensor, *, p: int = 2, **options: Any) -> Tensor:
    pooling = pooling_options(x, **options)
    return norms.lp_pool(
        x, p, lambda powers: _whole_window_mean(powers, pooling) * math.prod(pooling["size"])
    )


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    reduce = mg.mean if node.op_type == "GlobalAveragePool" else mg.max
    return reduce(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@converts("GlobalLpPool")
def global_lp_pool(node: Node, x: Tensor, *, p: int = 2) -> Tensor:
    return norms.lp_pool(x, p, lambda powers: mg.sum(powers, axis=tuple(range(2, x.ndim)), keepdims=True))


@converts("MaxUnpool")
def max_unpool(
    node: Node,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    shape, rank = _ops.extents(x), len(kernel_shape)
    for axis, window in enumerate(kernel_shape):
        trimmed = pads[axis] + pads[rank + axis] if pads else 0
        shape[2 + axis] = (shape[2 + axis] - 1) * (strides[axis] if strides else 1) + window - trimmed
    if output_shape is not None:
        shape = [item(output_shape[axis]) for axis in range(x.ndim)]
    zeros = node.graph.full([product(shape)], 0, x.dtype)
    return mg.reshape(
        _ops.scatter_elements(zeros, mg.reshape(indices, (-1,)), mg.reshape(x, (-1,)), 0), shape
    )


@converts("Col2Im")
def columns_to_image(
    node: Node,
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    image_shape = short_list(
        image_shape, block_shape.size or len(dilations or strides) or len(pads) // 2 or 2
    )
    rank = len(image_shape)
    block_shape = mg.reshape(block_shape, (rank,))
    dilations, strides, pads = dilations or [1] * rank, strides or [1] * rank, pads or [0] * 2 * rank
    padded = [item(image_shape[axis]) + pads[axis] + pads[rank + axis] for axis in range(rank)]
    block = [item(block_shape[axis]) for axis in range(rank)]
    # The place in the padded image of each element of each block, as [block..., blocks...].
    place = node.graph.constant(0, mg.int64)
    for axis in range(rank):
        count = (padded[axis] - dilations[axis] * (block[axis] - 1) - 1) // strides[axis] + 1
        within = along(node.graph.arange(block[axis]) * dilations[axis], axis, 2 * rank)
        origin = along(node.graph.arange(count) * strides[axis], rank + axis, 2 * rank)
        place = place * padded[axis] + within + origin
    batch, depth, blocks = _ops.extents(columns)
    channels = depth // product(block)
    updates = mg.matrix_transpose(mg.reshape(columns, [batch * channels, product(block) * blocks]))
    zeros = node.graph.full([product(padded), batch * channels], 0, columns.dtype)
    summed = mg.scatter_nd(zeros, mg.reshape(place, (-1, 1)), updates, reduction="add")
    image = mg.reshape(mg.matrix_transpose(summed), [batch, channels, *padded])
    return image[(..., *(slice(pads[axis], -pads[rank + axis] or None) for axis in range(rank)))]
