"""Layers that multiply by a weight or look up its rows, and packed weights."""

from __future__ import annotations

import numbers

from .. import _core
from .._array.dtypes import isdtype
from .._core import Error
from .._graph import build
from .._tensor import DTypeLike, Operand, Tensor, refusal

__all__ = ["dequantize", "embedding", "linear"]


def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """`input @ weight.T + bias`, with a weight of [out, in]."""
    return build("linear", input, weight, bias, True)


def dequantize(
    data: Operand,
    scales: Operand = 1,
    zero_points: Operand = 0,
    biases: Operand = 0,
    *,
    format: str,
    block_size: int | None = None,
    dtype: DTypeLike = _core.float32,
) -> Tensor:
    """`(decoded - zero_points) * scales + biases`, for rows of bytes in a packed format such as `"u4"`.

    `data` is uint8 `[..., bytes]`. Each of the other three is one number, or is `[..., blocks]` with a value
    for every `block_size` elements of a row; by default their shape decides that size. A product with the
    result, or a gather of its rows, reads the packed bytes. PyTorch has no such function.
    """
    return build("dequantize", data, format, scales, zero_points, biases, block_size, dtype)


def embedding(
    input: Operand,
    weight: Operand,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The weight's rows at these ids. An id outside [0, rows) is a `BoundsError` when the graph runs."""
    rows = build("embedding", input, weight)
    if max_norm is None:
        return rows
    if not isinstance(norm_type, numbers.Real) or not norm_type > 0:
        raise refusal(Error, f"embedding: norm_type must be positive, not {norm_type}")
    wide = rows if rows.dtype == _core.float64 else rows.astype(_core.float32)
    norms = build("max", abs(wide), -1, True)
    if norm_type != float("inf"):
        # Relative to the largest element, the powers cannot overflow.
        powers = (abs(wide) / build("where", norms > 0, norms, 1)) ** norm_type
        norms = norms * build("sum", powers, -1, True, None) ** (1 / norm_type)
    limited = build("where", norms > max_norm, wide * (max_norm / (norms + 1e-7)), wide)
    return limited.astype(rows.dtype) if isdtype(rows.dtype, "real floating") else limited
