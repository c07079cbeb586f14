"""DequantizePacked, for the GGUF block formats that need no codebook."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.shapes import (
    choice,
    static_extent,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._tensors import dtype_of

_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
_FP4_DOUBLED = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.float32)
_HALVED_POWERS = np.ldexp(np.float32(1), np.arange(256) - 128)


def _half(blocks: Tensor, offset: int) -> Tensor:
    pair = mg.astype(blocks[:, offset : offset + 2], mg.uint16)
    return widen(_ops.bitcast(pair[:, :1] | pair[:, 1:] << 8, mg.float16))


def _planes(data: Tensor, bits: int, run: int) -> Tensor:
    """Codes that are stored by bit plane: each run of bytes gives its lowest codes first."""
    count, width = _ops.extents(data)
    runs = mg.reshape(data, [count, width // run, 1, run])
    codes = runs >> np.arange(0, 8, bits, dtype=np.uint8)[:, None] & (1 << bits) - 1
    return mg.astype(mg.reshape(codes, [count, width * 8 // bits]), mg.int32)


def _signed(data: Tensor) -> Tensor:
    return mg.astype(mg.astype(data, mg.int8), mg.float32)


def _levels(table: np.ndarray[Any, Any], codes: Tensor) -> Tensor:
    return mg.take(codes.graph.constant(table), codes, axis=0)


def _five_bits(data: Tensor) -> Tensor:
    return _planes(data[:, 4:], 4, 16) | _planes(data[:, :4], 1, 1) << 4


def _each(scales: Tensor) -> Tensor:
    """The scales of a block's equal parts, for each of its 256 elements."""
    return mg.repeat(scales, 256 // static_extent(scales, 1, "the number of scales"), axis=1)


def _q2_k(b: Tensor) -> Tensor:
    scales, floors = _half(b, 80) * (b[:, :16] & 15), _half(b, 82) * (b[:, :16] >> 4)
    return _each(scales) * _planes(b[:, 16:80], 2, 32) - _each(floors)


def _q3_k(b: Tensor) -> Tensor:
    scales = (_planes(b[:, 96:104], 4, 8) | _planes(b[:, 104:108], 2, 4) << 4) - 32
    codes = (_planes(b[:, 32:96], 2, 32) | _planes(b[:, :32], 1, 32) << 2) - 4
    return _each(_half(b, 108) * scales) * codes


def _with_six_bit_scales(b: Tensor, codes: Tensor) -> Tensor:
    scales = mg.concat([b[:, 4:8] & 63, b[:, 12:16] & 15 | b[:, 4:8] >> 6 << 4], axis=1)
    floors = mg.concat([b[:, 8:12] & 63, b[:, 12:16] >> 4 | b[:, 8:12] >> 6 << 4], axis=1)
    return _each(_half(b, 0) * scales) * codes - _each(_half(b, 2) * floors)


def _q6_k(b: Tensor) -> Tensor:
    codes = (_planes(b[:, :128], 4, 64) | _planes(b[:, 128:192], 2, 32) << 4) - 32
    return _each(_half(b, 208) * _signed(b[:, 192:208])) * codes


def _iq4_xs(b: Tensor) -> Tensor:
    scales = (_planes(b[:, 4:8], 4, 1) | _planes(b[:, 2:4], 2, 1) << 4) - 32
    return _each(_half(b, 0) * scales) * _levels(_IQ4_LEVELS, _planes(b[:, 8:], 4, 16))


# A block's elements, its bytes, and the function from rows of bytes to rows of elements.
FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (32, 18, lambda b: _half(b, 0) * (_planes(b[:, 2:], 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b: _half(b, 0) * _planes(b[:, 4:], 4, 16) + _half(b, 2)),
    "gguf:q5_0": (32, 22, lambda b: _half(b, 0) * (_five_bits(b[:, 2:]) - 16)),
    "gguf:q5_1": (32, 24, lambda b: _half(b, 0) * _five_bits(b[:, 4:]) + _half(b, 2)),
    "gguf:q8_0": (32, 34, lambda b: _half(b, 0) * _signed(b[:, 2:])),
    "gguf:q8_1": (32, 36, lambda b: _half(b, 0) * _signed(b[:, 4:])),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, _planes(b[:, 16:], 4, 32))),
    "gguf:q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, _planes(b[:, 48:], 4, 32) | _planes(b[:, 16:48], 1, 32) << 4),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:iq4_nl": (32, 18, lambda b: _half(b, 0) * _levels(_IQ4_LEVELS, _planes(b[:, 2:], 4, 16))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:mxfp4": (
        32,
        17,
        lambda b: _levels(_HALVED_POWERS, b[:, :1]) * _levels(_FP4_DOUBLED, _planes(b[:, 1:], 4, 16)),
    ),
}


@converts("DequantizePacked")
def dequantize_packed(
    node: Node, x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    elements, nbytes, decode = choice(FORMATS, format, "format")
    if shape[-1] % elements:
        raise FormatError(f"rows of {shape[-1]} are not whole blocks of {elements}")
    blocks = mg.reshape(x, (math.prod(shape) // elements, nbytes))
    return mg.astype(mg.reshape(decode(blocks), shape), dtype_of(output_dtype))
