"""Quantised tensors and products. Weights stay in their small form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _core, _ops
from mpsgraph._frontend import weights
from mpsgraph._frontend.shapes import (
    Extent,
    along,
    axis_of,
    choice,
    clamp,
    extent_tensor,
    is_float,
    item,
    larger,
    product,
    repeat,
    scalar,
    static_extent,
    store_row,
    widen,
)
from mpsgraph.onnx._converters.windows import conv, conv_options, padding
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import MICROSOFT, converts
from mpsgraph.onnx._tensors import dtype_of
from mpsgraph.onnx._values import NARROW_BITS, Narrow

_BYTES = (mg.int8, mg.uint8)
# Sums of this many products of centred bytes are exact in float32.
_EXACT_DEPTH = 2**24 // 255**2
# Sums of this many cannot wrap.
_INT32_DEPTH = 2**31 // 255**2
# A deeper integer convolution gathers its windows in rounds. Each holds this many bytes, or as many as the
# input and result have elements. Small windows take one round, so that the graph needs no loop.
_BYTES_PER_ROUND = 1 << 20
_FEW_TAPS = 9


@dataclass(frozen=True)
class _Rounded(Narrow):
    """An activation of a narrow element type. It has no packed bytes: float32 holds its values exactly."""

    values: Tensor

    def decode(self) -> Tensor:
        return self.values


def _rounded(steps: Tensor, zero_point: Tensor | None, element_type: int, saturate: int) -> _Rounded:
    """Rounds values that are already divided by their scale to a 2-bit, 4-bit or float8 type."""
    shape: Any = steps.shape
    result = _Rounded(steps.graph, np.empty(0, np.uint8), shape, element_type, steps)
    levels, x = result.table[np.isfinite(result.table)], mg.astype(steps, mg.float32)
    if "INT" in TensorProto.DataType.Name(element_type):
        x, saturate = mg.round(x) if zero_point is None else mg.round(x) + zero_point, 1
    else:
        # Each power of two is split into as many levels as lie between 1 and 2.
        power = _ops.bitcast(_ops.bitcast(x, mg.int32) & 0x7F800000, mg.float32)
        count = int(np.count_nonzero((levels >= 1) & (levels < 2)))
        spacing = clamp(power / count, float(levels[levels > 0].min()), float(levels.max()))
        x = mg.round(x / spacing) * spacing
    values = clamp(x, float(levels.min()), float(levels.max()))
    if not saturate and len(levels) < len(result.table):
        values = mg.where(values == x, x, x * math.inf if np.isinf(result.table).any() else math.nan)
    return replace(result, values=values)


def decoded(x: Tensor | Narrow) -> Tensor:
    return x.decode() if isinstance(x, Narrow) else x


def _is_single(x: Tensor | Narrow | None) -> bool:
    return x is None or all(extent == 1 for extent in x.shape)


def aligned(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point that is per tensor, per axis or per block, shaped to broadcast against `x`."""
    if _is_single(parameter):
        return scalar(parameter)
    if block_size:
        return mg.take(parameter, x.graph.arange(_ops.extent(x, axis)) // block_size, axis=axis)
    return along(parameter, axis_of(axis, x.ndim), x.ndim)


def dequantize(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int = 1, block_size: int = 0
) -> Tensor:
    """In float32."""
    centered = mg.astype(x, mg.float32)
    if zero_point is not None:
        centered = centered - mg.astype(aligned(zero_point, x, axis, block_size), mg.float32)
    return centered * mg.astype(aligned(scale, x, axis, block_size), mg.float32)


def _codes(x: Tensor | Narrow) -> weights.Codes | None:
    """None unless `x` is a constant of integers that fit a byte."""
    if isinstance(x, Narrow):
        name = TensorProto.DataType.Name(x.element_type)
        if isinstance(x, _Rounded) or "INT" not in name:
            return None
        return weights.Codes(x.graph.constant(x.packed), x.shape, x.bits, name.startswith("INT"))
    value = _ops.constant_value(x) if x.dtype in _BYTES else None
    return None if value is None else weights.Codes(x, value.shape, 8, x.dtype == mg.int8)


def dequantize_to(
    dtype: mg.DType, x: Tensor | Narrow, scale: Tensor, zero_point: Tensor | None, axis: int, block_size: int
) -> Tensor:
    """A weight stays packed. An activation is written out, so that it fuses with the ops around it."""
    codes = _codes(x)
    if codes is None or not mg.isdtype(dtype, "real floating"):
        return mg.astype(dequantize(decoded(x), scale, zero_point, axis, block_size), dtype)
    varying = zero_point if _is_single(scale) else scale
    blocks = list(codes.shape)
    if varying is not None and not _is_single(varying):
        if block_size < 0 or (block_size and varying.ndim != len(blocks)):
            raise FormatError(f"scales of {list(varying.shape)} are not blocks of {block_size} in {blocks}")
        if block_size:
            blocks = [
                extent if count == 1 else 1 for extent, count in zip(blocks, varying.shape, strict=True)
            ]
        blocks[axis_of(axis, len(blocks))] = block_size or 1
    return weights.dequantized(codes, scale, zero_point, blocks, dtype)


def saturated(x: Tensor, zero_point: Tensor | None, dtype: mg.DType) -> Tensor:
    """Rounds values that are already divided by their scale."""
    rounded = mg.round(widen(x))
    if zero_point is not None:
        rounded = rounded + mg.astype(zero_point, rounded.dtype)
    limits = mg.iinfo(dtype)
    return mg.astype(clamp(rounded, limits.min, limits.max), dtype)


@converts("QuantizeLinear", tensors_only=False)
@converts("QuantizeLinear", domain=MICROSOFT, tensors_only=False)
def quantize_linear(
    node: Node,
    x: Tensor,
    scale: Tensor | Narrow,
    zero_point: Tensor | Narrow | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor | Narrow:
    scale = decoded(scale)
    exact = dtype_of(precision) if precision else scale.dtype if is_float(scale) else mg.float32
    steps = mg.astype(x, exact) / mg.astype(aligned(scale, x, axis, block_size), exact)
    zero = None if zero_point is None else aligned(decoded(zero_point), x, axis, block_size)
    element_type = zero_point.element_type if isinstance(zero_point, Narrow) else output_dtype
    if element_type in NARROW_BITS:
        return _rounded(steps, zero, element_type, saturate)
    return saturated(steps, zero, dtype_of(output_dtype or TensorProto.UINT8) if zero is None else zero.dtype)


@converts("DequantizeLinear", tensors_only=False)
@converts("DequantizeLinear", domain=MICROSOFT, tensors_only=False)
def dequantize_linear(
    node: Node,
    x: Tensor | Narrow,
    scale: Tensor | Narrow,
    zero_point: Tensor | Narrow | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    scale = decoded(scale)
    zero = None if zero_point is None else decoded(zero_point)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return dequantize_to(dtype, x, scale, zero, axis, block_size)


@converts("DequantizePacked")
def dequantize_packed(
    node: Node, x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    units = {name: unit for name, unit in _core.block_formats().items() if name.startswith("gguf:")}
    elements, size = choice(units, format, "format")
    if not shape or shape[-1] % elements:
        raise FormatError(f"the rows of {list(shape)} are not whole blocks of {elements}")
    data = mg.reshape(x, (*shape[:-1], shape[-1] // elements * size))
    return mg.nn.dequantize(data, format=format, dtype=dtype_of(output_dtype))


@converts("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    flat = x if x.ndim else x[None]
    low, high = (
        _ops.primitive(name, [flat], axes=list(range(flat.ndim)), keep_dims=False)
        for name in ("reduce_min", "reduce_max")
    )
    low, high = mg.minimum(low, 0), mg.maximum(high, 0)
    scale = mg.where(high == low, 1, (high - low) / 255)
    zero_point = saturated(-low / scale, None, mg.uint8)
    return saturated(x / scale, zero_point, mg.uint8), scale, zero_point


def _centered(x: Tensor, zero_point: Tensor | None, dtype: mg.DType) -> Tensor:
    return mg.astype(x, dtype) if zero_point is None else mg.astype(x, dtype) - mg.astype(zero_point, dtype)


def per_row(parameter: Tensor) -> Tensor:
    """A scale or zero point of a product's left operand."""
    return (
        scalar(parameter)
        if _is_single(parameter)
        else parameter[:, None]
        if parameter.ndim == 1
        else parameter
    )


def per_column(parameter: Tensor) -> Tensor:
    return scalar(parameter) if _is_single(parameter) else parameter


@converts("MatMulInteger")
def integer_matmul(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    if b.ndim != 2 or not _is_single(a_zero) or a.dtype not in _BYTES or b.dtype not in _BYTES:
        left = _centered(a, None if a_zero is None else per_row(a_zero), mg.int32)
        return left @ _centered(b, None if b_zero is None else per_column(b_zero), mg.int32)
    a_zero = node.graph.constant(0, a.dtype) if a_zero is None else scalar(a_zero)
    b_zero = node.graph.constant(0, b.dtype) if b_zero is None else mg.reshape(b_zero, (-1,))
    return _ops.primitive("integer_linear", [a, b, a_zero, mg.broadcast_to(b_zero, [_ops.extent(b, 1)])])


@converts("QLinearMatMul")
def quantized_matmul(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    factor = widen(per_row(a_scale)) * widen(per_column(b_scale)) / widen(per_row(y_scale))
    sums = mg.astype(integer_matmul(node, a, b, a_zero, b_zero), mg.float32)
    return saturated(sums * factor, per_row(y_zero), y_zero.dtype)


def _windows(
    x: Tensor, fill: Tensor, window: Sequence[int], options: dict[str, Any]
) -> tuple[Tensor, Tensor, Tensor]:
    """Where a convolution reads.

    Returns the padded image as [pixels, channels], the first pixel of each window as [batch, places...], and
    the distance from there to each tap.
    """
    rank = len(window)
    strides, dilations = options.get("strides") or [1] * rank, options.get("dilations") or [1] * rank
    spans = [(size - 1) * dilation for size, dilation in zip(window, dilations, strict=True)]
    pads = padding(options.get("auto_pad", ""), options.get("pads", ()))
    before: list[Extent] = [0] * rank
    after: list[Extent] = [0] * rank
    if pads in ("same_upper", "same_lower"):
        for axis, extent in enumerate(_ops.extents(x)[2:]):
            needed = item(mg.maximum(extent_tensor(x.graph, spans[axis] - (extent - 1) % strides[axis]), 0))
            before[axis] = (needed + (pads == "same_lower")) // 2
            after[axis] = needed - before[axis]
    elif pads and not isinstance(pads, str):
        before, after = list(pads[:rank]), list(pads[rank:])
    padded = mg.moveaxis(_ops.pad(x, [0, 0, *before], [0, 0, *after], "constant", fill), 1, -1)
    batch, *sizes, channels = _ops.extents(padded)
    grid = mg.reshape(x.graph.arange(product(sizes)), sizes)
    firsts = grid[tuple(slice(0, -span or None, step) for span, step in zip(spans, strides, strict=True))]
    taps = sum(
        along(x.graph.arange(size) * dilations[axis] * product(sizes[axis + 1 :]), axis, rank)
        for axis, size in enumerate(window)
    )
    return (
        mg.reshape(padded, [batch * product(sizes), channels]),
        along(x.graph.arange(batch), 0, rank + 1) * product(sizes) + firsts,
        mg.reshape(taps, (-1,)),
    )


def _in_rounds(convolve: Callable[[Tensor], Tensor], starts: Tensor, most: Extent, outputs: int) -> Tensor:
    """`convolve(starts)`, in equal rounds of at most this many windows."""
    graph, count = starts.graph, _ops.extent(starts, 0)
    rounds = (count + most - 1) // most
    if isinstance(rounds, int) and rounds <= 1:
        return convolve(starts)
    per_round = larger((count + rounds - 1) // larger(rounds, 1), 1)
    offsets = graph.arange(per_round)

    def step(index: Tensor, sums: Tensor) -> Tensor:
        chosen = mg.minimum(index * per_round + offsets, count - 1)
        return store_row(sums, convolve(mg.take(starts, chosen, axis=0)), index)

    sums = repeat(graph, rounds, step, graph.full([rounds, per_round, outputs], 0, mg.int32))
    return mg.reshape(sums, [rounds * per_round, outputs])[:count]


def _float_conv(
    node: Node, x: Tensor, weight: Tensor, x_zero: Tensor, w_zero: Tensor, options: dict[str, Any]
) -> Tensor:
    """Sums in float32, as int32. The CPU multiplies the bytes themselves, if the weight is constant."""
    kernel = _centered(weight, aligned(w_zero, weight, 0), mg.float32)
    sums = conv(node, _centered(x, scalar(x_zero), mg.float32), kernel, **options)
    return mg.astype(mg.round(sums), mg.int32)


@converts("ConvInteger", options_of=conv_options)
def integer_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **options: Any,
) -> Tensor:
    outputs, channels, *window = (
        static_extent(weight, axis, "the kernel's shape") for axis in range(weight.ndim)
    )
    depth, groups = channels * math.prod(window), options.get("group", 1)
    x_zero = node.graph.constant(0, x.dtype) if x_zero is None else scalar(x_zero)
    w_zero = node.graph.constant(0, weight.dtype) if w_zero is None else mg.reshape(w_zero, (-1,))
    w_zero = mg.broadcast_to(w_zero, (outputs,))
    if depth <= _EXACT_DEPTH:
        return _float_conv(node, x, weight, x_zero, w_zero, options)
    if groups < 1 or outputs % groups:
        raise FormatError(f"{outputs} output channels do not form {groups} groups")
    pixels, firsts, taps = _windows(x, x_zero, window, options)
    kernels = mg.reshape(mg.moveaxis(weight, (0, 1), (-1, -2)), (depth, outputs))

    def multiply(patches: Tensor) -> Tensor:
        """From [windows, taps, channels] to [windows, outputs]."""
        parts = []
        for group in range(groups):
            rows = patches[..., group * channels : (group + 1) * channels]
            rows = mg.reshape(rows, [_ops.extent(patches, 0), depth])
            columns = slice(group * outputs // groups, (group + 1) * outputs // groups)
            parts.append(integer_matmul(node, rows, kernels[:, columns], x_zero, w_zero[columns]))
        return mg.concat(parts, axis=-1)

    def convolve(starts: Tensor) -> Tensor:
        return multiply(mg.take(pixels, starts[:, None] + taps, axis=0))

    places, tap_count = _ops.extents(firsts), math.prod(window)
    starts = mg.reshape(firsts, [product(places)])
    if tap_count == 1 and set(options.get("strides") or [1]) == {1}:
        sums = multiply(pixels[:, None])
    elif tap_count <= _FEW_TAPS:
        sums = convolve(starts)
    else:
        # A window's bytes and its int64 indices are each held twice.
        window_bytes = 2 * (groups * depth + 8 * tap_count)
        fair_share = product(places) * (groups * channels + outputs) // window_bytes
        sums = _in_rounds(convolve, starts, larger(fair_share, _BYTES_PER_ROUND // window_bytes + 1), outputs)
    return mg.moveaxis(mg.reshape(sums, [*places, outputs]), -1, 1)


@converts("QLinearConv", options_of=conv_options)
def quantized_conv(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    filters = _ops.constant_value(weight)
    if filters is not None and math.prod(filters.shape[1:]) <= _INT32_DEPTH:
        # Rounding to 8 bits drops far more digits than float32 sums can lose.
        sums = _float_conv(node, x, weight, x_zero, w_zero, options)
    else:
        sums = integer_conv(node, x, weight, x_zero, w_zero, **options)
    if bias is not None:
        sums = sums + along(bias, 1, sums.ndim)
    factor = scalar(x_scale) * aligned(w_scale, sums, 1) / scalar(y_scale)
    return saturated(mg.astype(sums, mg.float32) * factor, scalar(y_zero), y_zero.dtype)
