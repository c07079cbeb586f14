"""ONNX Runtime's quantised operators, apart from attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import (
    axis_of,
    is_float,
    positions,
    scalar,
    widen,
)
from mpsgraph.onnx._converters.contrib import mask_lengths, plus, standing_for
from mpsgraph.onnx._converters.quantization import (
    decoded,
    dequantize,
    dynamic_quantize,
    integer_matmul,
    per_column,
    saturated,
)
from mpsgraph.onnx._converters.recurrent import Layer, lstm
from mpsgraph.onnx._converters.reduction import softmax
from mpsgraph.onnx._converters.windows import average_pool, pooling_options
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import MICROSOFT, converts
from mpsgraph.onnx._values import Narrow, unpack_array, unpack_bits

# What the 16 codes of bitsandbytes stand for, by `quant_type`: FP4, then NF4.
_BNB4_LEVELS = {
    0: [sign * level / 12 for sign in (1, -1) for level in (0, 0.0625, 8, 12, 4, 6, 2, 3)],
    1: [
        -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
    ],
}  # fmt: skip


@converts("MatMulNBits", domain=MICROSOFT, only={"weight_prepacked": 0})
def matmul_n_bits(
    node: Node,
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
) -> Tensor:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of 2, 4 or 8 bits are supported, not {bits}")
    blocks = -(-K // block_size)
    weight = mg.reshape(weight, (N, blocks, block_size * bits // 8))
    scales = mg.astype(mg.reshape(scales, (N, blocks)), x.dtype)
    if zeros is None:
        zeros = node.graph.constant(np.full((N, blocks), 1 << bits - 1, np.uint8), x.dtype)
    elif not is_float(zeros) and (packed := _ops.constant_value(zeros)) is not None:
        # Kernels pack the zero points with the weight, so they must be a constant.
        zeros = node.graph.constant(unpack_array(packed.reshape(N, -1), bits)[:, :blocks], x.dtype)
    elif not is_float(zeros):
        zeros = unpack_bits(mg.reshape(zeros, (N, -1)), bits)[:, :blocks]
    zeros = mg.astype(mg.reshape(zeros, (N, blocks)), x.dtype)
    if groups is None and bits != 2:
        operands = [x, weight, scales, zeros, *([] if bias is None else [bias])]
        return _ops.primitive("quantized_linear", operands, bits=bits, block_size=block_size)
    block = node.graph.arange(K) // block_size if groups is None else groups[:K]
    codes = mg.astype(mg.reshape(unpack_bits(weight, bits), (N, -1))[:, :K], x.dtype)
    return mg.nn.linear(x, (codes - mg.take(zeros, block, axis=1)) * mg.take(scales, block, axis=1), bias)


@converts("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    node: Node,
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Blocks run through the flattened weight, across its rows, and a byte's high nibble comes first."""
    if quant_type not in _BNB4_LEVELS:
        raise UnsupportedError(f"quant_type must be 0 (FP4) or 1 (NF4), not {quant_type}")
    levels = np.array(_BNB4_LEVELS[quant_type], np.float32)
    pairs = node.graph.constant(levels[np.stack(np.divmod(np.arange(256), 16), axis=-1)], x.dtype)
    blocks, packed = -(-N * K // block_size), mg.reshape(weight, (-(-N * K // 2),))
    packed = _ops.pad(packed, [0], [blocks * block_size // 2 - _ops.extent(packed, 0)])
    values = mg.reshape(mg.take(pairs, packed, axis=0), (blocks, block_size)) * mg.reshape(
        scales, (blocks, 1)
    )
    return _ops.linear(x, mg.reshape(mg.reshape(values, (-1,))[: N * K], (N, K)), transposed=bool(transB))


@converts("GatherBlockQuantized", domain=MICROSOFT, tensors_only=False)
def gather_block_quantized(
    node: Node,
    table: Tensor | Narrow,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | Narrow | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    rank = len(table.shape)
    block_size = block_size or int(table.shape[quantize_axis])  # type: ignore[arg-type]
    by_rows = axis_of(gather_axis, rank) == 0 and axis_of(quantize_axis, rank) == rank - 1 and rank > 1
    if not by_rows or (scales.shape[0] == 1 and isinstance(table, Narrow)):
        if isinstance(table, Tensor):
            raise UnsupportedError("bytes must be gathered on the first axis and quantised along the last")
        whole = dequantize(
            table.decode(), scales, None if zeros is None else decoded(zeros), quantize_axis, block_size
        )
        return mg.astype(mg.take(whole, indices, axis=gather_axis), scales.dtype)

    def rows(x: Tensor | Narrow) -> Tensor:
        """Gathers before it unpacks, so that the table stays small."""
        if isinstance(x, Tensor):
            return unpack_bits(mg.take(x, indices, axis=0), bits)
        if x.shape[-1] * x.bits % 8:
            return mg.take(x.decode(), indices, axis=0)
        packed = mg.take(node.graph.constant(x.packed.reshape(*x.shape[:-1], -1)), indices, axis=0)
        return mg.take(node.graph.constant(x.table), unpack_bits(packed, x.bits), axis=0)

    default_zero = node.graph.constant(1 << bits - 1 if isinstance(table, Tensor) else 0)
    zero = default_zero if zeros is None else rows(zeros)
    return mg.astype(
        dequantize(rows(table), mg.take(scales, indices, axis=0), zero, -1, block_size), scales.dtype
    )


@converts("MatMulIntegerToFloat", domain=MICROSOFT)
def integer_matmul_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = mg.astype(integer_matmul(node, a, b, a_zero, b_zero), mg.float32)
    return plus(
        mg.astype(sums * (widen(per_column(a_scale)) * widen(per_column(b_scale))), a_scale.dtype), bias
    )


@converts("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, a_scale, a_zero = dynamic_quantize(node, a)
    return integer_matmul_to_float(node, codes, b, a_scale, b_scale, a_zero, b_zero, bias)


def _requantized(y: Tensor, scale: Tensor | None, zero: Tensor | None, like: Tensor) -> Tensor:
    if scale is None:
        raise FormatError("its result has no scale")
    return saturated(
        y / scalar(scale), None if zero is None else scalar(zero), (like if zero is None else zero).dtype
    )


@converts("QGemm", domain=MICROSOFT)
def quantized_gemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = (mg.matrix_transpose(x) if transposed else x for x, transposed in ((a, transA), (b, transB)))
    sums = mg.astype(plus(integer_matmul(node, a, b, a_zero, b_zero), c), mg.float32)
    y = sums * (alpha * scalar(a_scale) * per_column(b_scale))
    return y if y_scale is None else _requantized(y, y_scale, y_zero, a)


@converts("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def quantized_binary(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    if b is None or b_scale is None:
        raise FormatError("it needs two operands, each with a scale")
    combine = mg.add if node.op_type == "QLinearAdd" else mg.multiply
    return _requantized(
        combine(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), y_scale, y_zero, a
    )


@converts("QLinearGlobalAveragePool", domain=MICROSOFT)
def quantized_global_pool(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    axes = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    return _requantized(
        mg.mean(dequantize(x, scale, zero), axis=tuple(axes), keepdims=True), y_scale, y_zero, x
    )


@converts("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def quantized_activation(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    real = dequantize(x, scale, zero)
    y = mg.nn.sigmoid(real) if node.op_type == "QLinearSigmoid" else mg.nn.leaky_relu(real, alpha)
    return _requantized(y, y_scale, y_zero, x)


@converts("QLinearSoftmax", domain=MICROSOFT)
def quantized_softmax(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    y = softmax(standing_for(node, "Softmax", opset), dequantize(x, scale, zero), axis=axis)
    return _requantized(y, y_scale, y_zero, x)


@converts("QLinearWhere", domain=MICROSOFT)
def quantized_where(
    node: Node,
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = mg.where(condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _requantized(y, y_scale, y_zero, a)


@converts("QLinearReduceMean", domain=MICROSOFT)
def quantized_mean(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Tensor:
    y = mg.mean(dequantize(x, scale, zero), axis=tuple(axes) or None, keepdims=bool(keepdims))
    return _requantized(y, y_scale, y_zero, x)


@converts("QLinearAveragePool", domain=MICROSOFT, options_of=pooling_options)
def quantized_average_pool(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    count_include_pad: int = 0,
    **options: Any,
) -> Tensor:
    channels = -1 if channels_last else 1
    real = mg.moveaxis(dequantize(x, scale, zero), channels, 1)
    y = average_pool(node, real, count_include_pad=count_include_pad, **options)
    return _requantized(mg.moveaxis(y, 1, channels), y_scale, y_zero, x)


@converts("QLinearConcat", domain=MICROSOFT)
def quantized_concat(node: Node, y_scale: Tensor, y_zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return _requantized(
        mg.concat([dequantize(*triple) for triple in triples], axis=axis), y_scale, y_zero, y_zero
    )


@converts("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(
    node: Node, tokens: Tensor, *operands: Tensor, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor]:
    """After the segment ids come five tables, the mask, the tables' scales and their zero points."""
    segments, tables, mask = operands[0], operands[1:6], operands[6]
    quantized = list(zip(tables, operands[7:12], operands[12:17], strict=True))

    def rows(table: int, indices: Tensor) -> Tensor:
        codes, scale, zero = quantized[table]
        return dequantize(mg.take(codes, indices, axis=0), scale, zero)

    total = rows(0, tokens) + rows(1, positions(tokens, 1))
    if segments is not None:
        total = total + rows(2, segments)
    scale, shift = (dequantize(*parameter) for parameter in quantized[3:])
    return mg.nn.layer_norm(total, total.shape[-1:], scale, shift, epsilon), mask_lengths(tokens, mask)


@converts("DynamicQuantizeLSTM", domain=MICROSOFT, options_of=Layer.__init__)
def quantized_lstm(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    *operands: Tensor,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    """LSTM's operands, with transposed weights, then their scales and zero points."""

    def expanded(codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        shape = [_ops.extent(codes, 0), -1, 1]
        centered = mg.astype(mg.matrix_transpose(codes), x.dtype) - mg.astype(
            mg.reshape(zero, shape), x.dtype
        )
        return centered * mg.reshape(scale, shape)

    real = expanded(weights, *operands[5:7]), expanded(recurrence, *operands[7:9])
    return lstm(node, x, *real, *operands[:5], input_forget=input_forget, **options)
