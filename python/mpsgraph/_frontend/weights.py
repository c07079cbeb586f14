"""Quantised weights as files hold them, turned into `dequantize`, whose blocks run along the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.shapes import Extent


def unpack_bits(packed: NDArray[Any], bits: int, count: int, signed: bool = False) -> NDArray[Any]:
    """One byte for each of `count` integers, which are packed from the lowest bit up."""
    if len(packed) != -(-count * bits // 8):
        raise FormatError(f"{len(packed)} bytes do not hold {count} values of {bits} bits")
    # Eight values fill a whole number of bytes, and each value lies within two neighbours.
    groups = np.pad(packed.view(np.uint8), (0, -len(packed) % bits)).reshape(-1, bits)
    values = np.empty((len(groups), 8), np.uint8)
    for i in range(8):
        byte, shift = divmod(i * bits, 8)
        values[:, i] = groups[:, byte] >> shift
        if shift + bits > 8:
            values[:, i] |= groups[:, byte + 1] << (8 - shift)
    # Shifting up drops the neighbour's bits, and shifting back extends the sign.
    raised = values.reshape(-1)[:count] << (8 - bits)
    return raised.view(np.int8 if signed else np.uint8) >> (8 - bits)


def _pack_bits(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """The inverse of `unpack_bits`, for a width that divides 8."""
    flat = values.view(np.uint8).reshape(-1)
    if bits == 8:
        return flat
    groups = np.pad(flat & (1 << bits) - 1, (0, -len(flat) % (8 // bits))).reshape(-1, 8 // bits)
    packed = groups[:, 0].copy()
    for i in range(1, 8 // bits):
        packed |= groups[:, i] << i * bits
    return packed


@dataclass(frozen=True)
class Codes:
    """Integers of 2, 4 or 8 bits: a constant of bytes that holds them end to end, in row-major order."""

    data: Tensor
    shape: tuple[int, ...]
    bits: int
    signed: bool

    @classmethod
    def of_array(cls, graph: mg.Graph, values: NDArray[Any], bits: int = 8) -> Codes:
        """From int8 or uint8 values that fit in `bits`."""
        width = next(width for width in (2, 4, 8) if bits <= width)
        return cls(graph.constant(_pack_bits(values, width)), values.shape, width, values.dtype == np.int8)

    @property
    def format(self) -> str:
        return f"{'i' if self.signed else 'u'}{self.bits}"

    def values(self) -> NDArray[Any]:
        packed = _ops.constant_value(self.data)
        assert packed is not None
        return unpack_bits(packed.reshape(-1), self.bits, math.prod(self.shape), self.signed).reshape(
            self.shape
        )


def _row_axes(shape: Sequence[int], blocks: Sequence[int]) -> range:
    """The adjacent axes that form a row of `dequantize`.

    They end with the last axis that a block extends along, and reach back while blocks are contiguous.
    The first axis joins no other, so that a matrix keeps its rows.
    """
    last = max((axis for axis, size in enumerate(blocks) if size > 1), default=len(shape) - 1)
    while last + 1 < len(shape) and shape[last + 1] == 1:
        last += 1
    first = last
    while first > 1 and blocks[first] == shape[first] and (blocks[first - 1] > 1 or shape[first - 1] == 1):
        first -= 1
    return range(first, last + 1)


def _permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else mg.permute_dims(x, tuple(order))


def dequantized(
    codes: Codes, scales: Tensor, zero_points: Tensor | None, blocks: Sequence[int], dtype: mg.DType
) -> Tensor:
    """`(codes - zero_points) * scales`, where a block of the shape `blocks` shares one of each.

    The last block along an axis may be cut short. The scales and zero points have one element, or one for
    each block in row-major order. The codes stay in their memory unless they have to be rearranged.
    """
    graph, result_shape, shape = codes.data.graph, codes.shape, codes.shape or (1,)
    if 0 in shape:
        return graph.full(shape, 0, dtype)
    blocks = [min(size, extent) for size, extent in zip(blocks or (1,), shape, strict=True)]
    counts = [-(-extent // size) for extent, size in zip(shape, blocks, strict=True)]
    inner = _row_axes(shape, blocks)
    outer = [axis for axis in range(len(shape)) if axis not in inner]
    order, rows = [*outer, *inner], [shape[axis] for axis in outer]
    length, block = (math.prod(sizes[axis] for axis in inner) for sizes in (shape, blocks))
    per_row, bits = counts[inner[0]], codes.bits
    # A block is whole bytes.
    if per_row == 1:
        block += -block % (8 // bits)
    elif block * bits % 8:
        bits = 8

    # Bytes are moved in the graph, where a product that wants them the other way round cancels the move.
    if bits == codes.bits and per_row * block == length and (bits == 8 or order == sorted(order)):
        data = codes.data if codes.data.dtype == mg.uint8 else _ops.bitcast(codes.data, mg.uint8)
        data = _permuted(mg.reshape(data, shape), order) if bits == 8 else data
    else:
        moved = codes.values().reshape(shape).transpose(order).reshape(-1, length)
        codes = Codes.of_array(graph, np.pad(moved, ((0, 0), (0, per_row * block - length))), bits)
        data = codes.data

    def per_block(parameter: Tensor) -> Tensor:
        if all(extent == 1 for extent in parameter.shape):
            return mg.reshape(parameter, ())
        parameter = mg.reshape(parameter, counts)
        for axis in outer:
            if blocks[axis] > 1:
                parameter = mg.take(parameter, np.arange(shape[axis]) // blocks[axis], axis=axis)
        return mg.reshape(_permuted(parameter, order), (*rows, per_row))

    y = mg.nn.dequantize(
        mg.reshape(data, (*rows, per_row * block * bits // 8)),
        per_block(scales),
        0 if zero_points is None else per_block(zero_points),
        format=codes.format,
        block_size=block,
        dtype=dtype,
    )
    y = mg.reshape(first_columns(y, length), [shape[axis] for axis in order])
    y = _permuted(y, np.argsort(order).tolist())
    return y if result_shape else mg.reshape(y, ())


def first_columns(x: Tensor, count: Extent) -> Tensor:
    """Drops what pads the rows to whole blocks, in the form that products and gathers see through."""
    is_whole = isinstance(count, int) and x.shape[-1] == count
    return x if is_whole else _ops.slice_axes(x, [0], [count], [x.ndim - 1])
