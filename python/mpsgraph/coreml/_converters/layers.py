"""Products, convolutions, pooling and attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.norms import lp_pool
from mpsgraph._frontend.shapes import choice, is_float, larger

from .._registry import Context, Ints, Tensors, converts
from .._values import Quantized, as_tensor


def _like(x: Tensor, weight: Tensor | None) -> Tensor | None:
    """From iOS 17, weights may have another float dtype than the input."""
    return None if weight is None else mg.astype(weight, x.dtype)


def _packed_linear(x: Tensor, weight: Quantized, bias: Tensor | None) -> Tensor:
    """Multiplies by a weight of [N, K] that stays in 4 or 8 bits."""
    rows, columns = weight.data.shape
    blocks = weight.scale.shape[1]
    bits = 4 if weight.bits <= 4 and columns // blocks % 2 == 0 else 8
    # Our op takes unsigned values, so signed ones move up with their offsets.
    shift = 1 << (bits - 1) if weight.data.dtype == np.int8 else 0
    data = weight.data.view(np.uint8) + np.uint8(shift) if shift else weight.data
    packed = (data if bits == 8 else data[:, ::2] | data[:, 1::2] << 4).reshape(rows, blocks, -1)
    scale, offset = (
        x.graph.constant(np.repeat(values, rows // len(values), axis=0), x.dtype)
        for values in (weight.scale, weight.offset.astype(np.float32) + shift)
    )
    operands = [x, x.graph.constant(packed), scale, offset, *([] if bias is None else [bias])]
    return _ops.primitive("quantized_linear", operands, bits=bits, block_size=columns // blocks)


def _can_stay_packed(weight: Any) -> bool:
    return (
        isinstance(weight, Quantized) and weight.data.ndim == 2 and weight.data.dtype in (np.int8, np.uint8)
    )


@converts()
def linear(x: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor:
    if _can_stay_packed(weight):
        return _packed_linear(x, weight, _like(x, bias))
    dense = mg.astype(as_tensor(x.graph, weight), x.dtype)
    if is_float(x):
        return _ops.linear(x, dense, _like(x, bias), transposed=True)
    return mg.matmul(x, mg.matrix_transpose(dense)) + (0 if bias is None else bias)


@converts()
def matmul(x: Tensor, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    x = mg.matrix_transpose(x) if transpose_x and x.ndim > 1 else x
    if _can_stay_packed(y):
        return _packed_linear(
            x, y if transpose_y else Quantized(y.data.T, y.bits, y.scale.T, y.offset.T), None
        )
    y = as_tensor(x.graph, y)
    return mg.matmul(x, mg.matrix_transpose(y) if transpose_y and y.ndim > 1 else y)


@converts()
def einsum(values: Tensors, equation: str) -> Tensor:
    return mg.einsum(equation, *values)


@converts()
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None
) -> Tensor:
    return mg.nn.scaled_dot_product_attention(query, key, value, attn_mask)


def _pads(pad_type: str, pad: Ints | None) -> Any:
    custom = pad and pad[::2] + pad[1::2]
    return choice(
        {"valid": None, "same": "same_upper", "same_lower": "same_lower", "custom": custom},
        pad_type.lower(),
        "padding",
    )


@converts()
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Ints | None = None,
    pad_type: str = "valid",
    pad: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Tensor:
    weight, pads = mg.astype(weight, x.dtype), _pads(pad_type, pad)
    return _ops.conv(
        x, weight, _like(x, bias), strides=strides, dilations=dilations, pads=pads, groups=groups
    )


@converts()
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    pad: Ints | None = None,
    output_shape: Ints | None = None,
    pad_type: str = "valid",
    strides: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Tensor:
    pads, ones = _pads(pad_type, pad), [1] * (x.ndim - 2)
    whole = _ops.conv_transpose(
        x, mg.astype(weight, x.dtype), strides=strides, dilations=dilations, groups=groups
    )
    extents = _ops.extents(whole)[2:]
    if isinstance(pads, str):
        inputs = zip(_ops.extents(x)[2:], strides or ones, strict=True)
        sizes = output_shape[2:] if output_shape else [extent * stride for extent, stride in inputs]
        excess = [larger(extent - size, 0) for extent, size in zip(extents, sizes, strict=True)]
        before = [(total + (pads == "same_lower")) // 2 for total in excess]
    else:
        pads = pads or [0] * (2 * len(ones))
        before = pads[: len(ones)]
        sizes = (
            output_shape[2:]
            if output_shape
            else [n - pads[i] - pads[i + len(ones)] for i, n in enumerate(extents)]
        )
    # The declared shape may reach past the last window, where only the bias is left.
    after = [size + start - extent for size, start, extent in zip(sizes, before, extents, strict=True)]
    result = _ops.pad(whole, [0, 0, *(-start for start in before)], [0, 0, *after])
    return result if bias is None else result + mg.reshape(mg.astype(bias, x.dtype), (-1, *ones))


@converts("avg_pool", "l2_pool", "max_pool")
def pool(
    context: Context,
    x: Tensor,
    kernel_sizes: Ints,
    strides: Ints | None = None,
    pad_type: str = "valid",
    pad: Ints | None = None,
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Tensor:
    window: dict[str, Any] = {"strides": strides, "pads": _pads(pad_type, pad), "ceil_mode": ceil_mode}
    if context.operation.op == "max_pool":
        return _ops.max_pool(x, kernel_sizes, **window)
    if context.operation.op == "avg_pool":
        return _ops.avg_pool(x, kernel_sizes, **window, count_include_pad=not exclude_padding_from_average)
    taps = math.prod(kernel_sizes)
    return lp_pool(
        x, 2, lambda squares: _ops.avg_pool(squares, kernel_sizes, **window, count_include_pad=True) * taps
    )
