"""Products, convolutions, pooling and attention."""

from __future__ import annotations

import math
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.norms import lp_pool
from mpsgraph._frontend.shapes import choice, is_float, larger

from .._registry import Context, Ints, Tensors, converts
from .._values import Quantized, as_tensor


def _like(x: Tensor, weight: Tensor | None) -> Tensor | None:
    """From iOS 17, weights may have another float dtype than the input."""
    return None if weight is None else mg.astype(weight, x.dtype)


@converts()
def linear(x: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor:
    # Straight to the input's dtype: a cast in between would hide the packed weight from the product.
    is_packed = isinstance(weight, Quantized)
    matrix = weight.tensor(x.graph, x.dtype) if is_packed else mg.astype(as_tensor(x.graph, weight), x.dtype)
    if is_float(x):
        return _ops.linear(x, matrix, _like(x, bias), transposed=True)
    return mg.matmul(x, mg.matrix_transpose(matrix)) + (0 if bias is None else bias)


@converts()
def matmul(x: Tensor, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    x = mg.matrix_transpose(x) if transpose_x and x.ndim > 1 else x
    if isinstance(y, Quantized) and y.data.ndim == 2:
        # As [N, K], since blocks may extend along both axes and the product wants them along its depth.
        return linear(x, y if transpose_y else Quantized(y.data.T, y.bits, y.scale.T, y.offset.T))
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
