"""ONNX Runtime's quantised operators, apart from attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops
from mpsgraph._frontend import weights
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
    dequantize_to,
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
from mpsgraph.onnx._values import Narrow, unpack_bits

_BNB4_FORMATS = {0: "bnb:fp4", 1: "bnb:nf4"}


def _zero_points(zeros: Tensor | None, bits: int, scales: Tensor) -> Tensor | int:
    """One for each scale, from rows of packed codes. The default is the middle code."""
    if zeros is None:
        return 1 << bits - 1
    *rows, blocks = _ops.extents(scales)
    if is_float(zeros):
        return mg.reshape(zeros, [*rows, blocks])
    zeros = mg.reshape(zeros, [*rows, (blocks * bits + 7) // 8])
    if (packed := _ops.constant_value(zeros)) is None:
        return unpack_bits(zeros, bits)[..., :blocks]
    # On the host, since folding never makes a constant larger, and a GPU would unpack them on every run.
    codes = weights.unpack_bits(packed.reshape(-1), bits, packed.size * 8 // bits)
    return zeros.graph.constant(codes.reshape(*packed.shape[:-1], -1)[..., :blocks])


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
    data, scales = mg.reshape(weight, (N, blocks * block_size * bits // 8)), mg.reshape(scales, (N, blocks))
    zero_points, format = _zero_points(zeros, bits, scales), f"u{bits}"
    if groups is None:
        matrix = mg.nn.dequantize(
            data, scales, zero_points, format=format, block_size=block_size, dtype=x.dtype
        )
        return mg.nn.linear(x, weights.first_columns(matrix, K), bias)
    if isinstance(zero_points, Tensor):
        zero_points = mg.take(zero_points, groups[:K], axis=1)
    codes = mg.nn.dequantize(data, format=format)[:, :K]
    return mg.nn.linear(
        x, mg.astype((codes - zero_points) * mg.take(scales, groups[:K], axis=1), x.dtype), bias
    )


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
    """Blocks run through the flattened weight, across its rows."""
    if quant_type not in _BNB4_FORMATS:
        raise UnsupportedError(f"quant_type must be 0 (FP4) or 1 (NF4), not {quant_type}")
    blocks, data = -(-N * K // block_size), mg.reshape(weight, (-(-N * K // 2),))
    if N * K % block_size:
        data = _ops.pad(data, [0], [blocks * block_size // 2 - _ops.extent(data, 0)])
    values = mg.nn.dequantize(
        data,
        mg.reshape(scales, (blocks,)),
        format=_BNB4_FORMATS[quant_type],
        block_size=block_size,
        dtype=x.dtype,
    )
    return _ops.linear(x, mg.reshape(weights.first_columns(values, N * K), (N, K)), transposed=bool(transB))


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
    if isinstance(table, Narrow):
        zero_points = None if zeros is None else decoded(zeros)
        whole = dequantize_to(scales.dtype, table, scales, zero_points, quantize_axis, block_size)
        return mg.take(whole, indices, axis=gather_axis)
    if axis_of(gather_axis, rank) != 0 or axis_of(quantize_axis, rank) != rank - 1 or rank == 1:
        raise UnsupportedError("bytes must be gathered on the first axis and quantised along the last")
    # The rows are taken first because they may need padding to whole blocks.
    data, scales = mg.take(table, indices, axis=0), mg.take(scales, indices, axis=0)
    zero = _zero_points(None if zeros is None else mg.take(decoded(zeros), indices, axis=0), bits, scales)
    size, others = _ops.extent(data, -1), [0] * (data.ndim - 1)
    data = _ops.pad(data, [*others, 0], [*others, _ops.extent(scales, -1) * block_size * bits // 8 - size])
    rows = mg.nn.dequantize(data, scales, zero, format=f"u{bits}", block_size=block_size, dtype=scales.dtype)
    return weights.first_columns(rows, size * 8 // bits)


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
