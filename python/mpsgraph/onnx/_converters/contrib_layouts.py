"""The operators on rearranged channels that ONNX Runtime writes at its highest optimisation level.

Each converter moves the channels back to axis 1 around the ordinary operator. Between two such operators the
moves cancel when the graph is compiled.
"""

from __future__ import annotations

import functools
import platform
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import static_extent
from mpsgraph.onnx._converters.contrib import activated, fused_conv, standing_for
from mpsgraph.onnx._converters.quantization import quantized_conv
from mpsgraph.onnx._converters.resize import resize
from mpsgraph.onnx._converters.windows import (
    average_pool,
    conv_options,
    global_pool,
    max_pool,
    pooling_options,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import MICROSOFT, converts

NCHWC = "com.microsoft.nchwc"
NHWC = "com.ms.internal.nhwc"

_ADVICE = "load the original model, or save it with graph_optimization_level=ORT_ENABLE_EXTENDED"
_FOREIGN = f"ONNX Runtime arranged this model's weights for another processor; {_ADVICE}"


def _channels_first(x: Tensor) -> Tensor:
    return mg.moveaxis(x, -1, 1)


def _channels_last(x: Tensor) -> Tensor:
    return mg.moveaxis(x, 1, -1)


@converts("QLinearConv", domain=MICROSOFT, options_of=conv_options)
def quantized_nhwc_conv(
    node: Node, x: Tensor, *operands: Tensor, channels_last: int = 0, **options: Any
) -> Tensor:
    if not channels_last:
        return quantized_conv(node, x, *operands, **options)
    return _channels_last(quantized_conv(node, _channels_first(x), *operands, **options))


@converts("NhwcConv", "NhwcFusedConv", domain=MICROSOFT, options_of=(fused_conv, conv_options))
def nhwc_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    **options: Any,
) -> Tensor:
    # Only the unfused operator has its weight's channels last as well.
    weight = _channels_first(weight) if node.op_type == "NhwcConv" else weight
    residual = None if residual is None else _channels_first(residual)
    return _channels_last(fused_conv(node, _channels_first(x), weight, bias, residual, **options))


def _pooled(node: Node, x: Tensor, count_include_pad: int, options: dict[str, Any]) -> Tensor:
    if node.op_type == "AveragePool":
        return average_pool(node, x, count_include_pad=count_include_pad, **options)
    return max_pool(node, x, **options)[0]


@converts("NhwcMaxPool", domain=MICROSOFT, options_of=pooling_options)
@converts("AveragePool", "MaxPool", domain=NHWC, options_of=pooling_options)
def nhwc_pool(
    node: Node,
    x: Tensor,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    count_include_pad: int = 0,
    storage_order: int = 0,
    **options: Any,
) -> Tensor:
    y = _channels_last(_pooled(node, _channels_first(x), count_include_pad, options))
    return activated(y, activation=activation, activation_params=activation_params)


@converts("GlobalAveragePool", domain=NHWC)
def nhwc_global_pool(node: Node, x: Tensor) -> Tensor:
    return _channels_last(global_pool(node, _channels_first(x)))


# An NCHWc tensor has the shape [batch, channels, height, width], but its elements are in the order of
# [batch, channels / block, height, width, block]. The channels are padded to whole blocks.


@functools.cache
def _processor_block() -> int | None:
    """The block that ONNX Runtime uses on this processor, if that is known."""
    features = Path("/proc/cpuinfo")
    if platform.machine() != "x86_64" or not features.exists():
        return None
    return 16 if "avx512f" in features.read_text().split() else 8


def _block() -> int:
    """A file does not record its block, so it is valid only on the kind of processor that wrote it."""
    block = _processor_block()
    if block is None:
        raise UnsupportedError(_FOREIGN)
    return block


def _block_count(x: Tensor, axis: int) -> int:
    channels = static_extent(x, axis, "the number of channels")
    if channels % _block():
        raise UnsupportedError(_FOREIGN)
    return channels // _block()


def _blocked(x: Tensor) -> Tensor:
    batch, _, height, width = extents = _ops.extents(x)
    blocks = mg.reshape(x, [batch, _block_count(x, 1), _block(), height, width])
    return mg.reshape(mg.moveaxis(blocks, 2, -1), extents)


def _unblocked(x: Tensor) -> Tensor:
    batch, _, height, width = extents = _ops.extents(x)
    blocks = mg.reshape(x, [batch, _block_count(x, 1), height, width, _block()])
    return mg.reshape(mg.moveaxis(blocks, -1, 2), extents)


def _unblocked_weight(weight: Tensor, inputs_blocked: bool) -> Tensor:
    """Stored as [output blocks, input blocks, window, inputs of a block, outputs of a block]."""
    _, inputs, height, width = extents = _ops.extents(weight)
    input_shape = (_block_count(weight, 1), _block()) if inputs_blocked else (inputs, 1)
    shape = [_block_count(weight, 0), input_shape[0], height * width, input_shape[1], _block()]
    return mg.reshape(mg.permute_dims(mg.reshape(weight, shape), (0, 4, 1, 3, 2)), extents)


@converts("ReorderInput", domain=NCHWC)
def reorder_input(node: Node, x: Tensor, *, channels_last: int = 0) -> Tensor:
    x = _channels_first(x) if channels_last else x
    missing = -static_extent(x, 1, "the number of channels") % _block()
    return _blocked(_ops.pad(x, [0] * 4, [0, missing, 0, 0]) if missing else x)


@converts("ReorderOutput", domain=NCHWC)
def reorder_output(node: Node, x: Tensor, *, channels: int = 0, channels_last: int = 0) -> Tensor:
    if _block_count(x, 1) != -(-channels // _block()):
        raise UnsupportedError(_FOREIGN)
    y = _unblocked(x)[:, :channels]
    return _channels_last(y) if channels_last else y


@converts("Conv", domain=NCHWC, options_of=(fused_conv, conv_options))
def blocked_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    **options: Any,
) -> Tensor:
    few_inputs = static_extent(weight, 1, "the number of channels") < _block()
    has = "has" if _block() == 16 else "lacks"
    warnings.warn(
        "ONNX Runtime arranged this model's weights for the processor that optimised it, which the file does "
        f"not name. The results are right only if that one, like this one, {has} AVX-512. "
        f"To be safe, {_ADVICE}.",
        stacklevel=1,
    )
    # An image of fewer channels than a block is read as it is.
    x = x if few_inputs and options.get("group", 1) == 1 else _unblocked(x)
    residual = None if residual is None else _unblocked(residual)
    return _blocked(fused_conv(node, x, _unblocked_weight(weight, not few_inputs), bias, residual, **options))


@converts("AveragePool", "MaxPool", domain=NCHWC, options_of=pooling_options)
def blocked_pool(
    node: Node, x: Tensor, *, count_include_pad: int = 0, storage_order: int = 0, **options: Any
) -> Tensor:
    return _blocked(_pooled(node, _unblocked(x), count_include_pad, options))


@converts("GlobalAveragePool", "GlobalMaxPool", domain=NCHWC)
def blocked_global_pool(node: Node, x: Tensor) -> Tensor:
    return _blocked(global_pool(node, _unblocked(x)))


@converts("Upsample", domain=NCHWC)
def blocked_upsample(
    node: Node,
    x: Tensor,
    *,
    coordinate_transformation_mode: str = "asymmetric",
    mode: str = "nearest",
    scales: Sequence[int] = (),
) -> Tensor:
    y = resize(
        standing_for(node, "Resize", 19),
        _unblocked(x),
        None,
        node.graph.constant(list(scales), mg.float32),
        coordinate_transformation_mode=coordinate_transformation_mode if mode == "linear" else "asymmetric",
        mode=mode,
        nearest_mode="floor",
    )
    return _blocked(y)
