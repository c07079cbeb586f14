"""What a MIL variable may stand for while its program is imported, besides a tensor or a literal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import FormatError, UnsupportedError, _ops
from mpsgraph._frontend import weights

from ._program import Array, Literal


@dataclass
class State:
    """A tensor that the program reads and replaces."""

    tensor: mg.Tensor


@dataclass(frozen=True)
class Quantized:
    """(data - offset) * scale. Each entry of the last two, which have the data's rank, covers one block."""

    data: Array
    bits: int
    scale: Array
    offset: Array

    def __post_init__(self) -> None:
        shape, blocks = self.data.shape, self.scale.shape
        divides = len(shape) == len(blocks) and all(
            b and n % b == 0 for n, b in zip(shape, blocks, strict=True)
        )
        if not divides or self.offset.shape != blocks:
            raise FormatError(
                f"scales of {list(blocks)} and their offsets do not divide data of {list(shape)}"
            )

    def tensor(self, graph: mg.Graph, dtype: mg.DType) -> mg.Tensor:
        if self.data.dtype not in (np.int8, np.uint8) or not mg.isdtype(dtype, "real floating"):
            return mg.astype(graph.constant(self.array()), dtype)
        return weights.dequantized(
            weights.Codes.of_array(graph, self.data, self.bits),
            graph.constant(self.scale),
            graph.constant(self.offset) if self.offset.any() else None,
            [n // b for n, b in zip(self.data.shape, self.scale.shape, strict=True)],
            dtype,
        )

    def array(self) -> Array:
        pairs = list(zip(self.data.shape, self.scale.shape, strict=True))
        data = self.data.reshape([half for n, b in pairs for half in (b, n // b)])
        scale, offset = (
            x.reshape([half for _, b in pairs for half in (b, 1)]) for x in (self.scale, self.offset)
        )
        expanded: Array = (data.astype(scale.dtype) - offset.astype(scale.dtype)) * scale
        return expanded.reshape(self.data.shape)


def as_tensor(graph: mg.Graph, value: Any) -> mg.Tensor:
    if isinstance(value, mg.Tensor):
        return value
    if isinstance(value, Quantized):
        return value.tensor(graph, mg.dtype(value.scale.dtype))
    return graph.constant(as_array(value))


def as_array(value: Any) -> Array:
    if isinstance(value, Quantized):
        return value.array()
    if isinstance(value, mg.Tensor):
        known = _ops.constant_value(value)
        if known is None:
            raise UnsupportedError("must be a constant")
        return known
    content = literal_content(value)
    if not isinstance(content, np.ndarray):
        raise FormatError("must be a tensor")
    return content


def literal_content(value: Any) -> Any:
    if not isinstance(value, Literal):
        raise FormatError("must be a constant")
    if isinstance(value.value, UnsupportedError):
        raise UnsupportedError(f"cannot be read: {value.value}")
    return value.value
