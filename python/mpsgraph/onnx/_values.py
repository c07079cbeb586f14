"""What an ONNX value can be during import, besides a tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph import Tensor, _ops

_T = onnx.TensorProto
NARROW_BITS = {
    getattr(_T, name): bits
    for bits, names in {
        8: "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT8E8M0",
        4: "INT4 UINT4 FLOAT4E2M1",
        2: "INT2 UINT2",
    }.items()
    for name in names.split()
    if hasattr(_T, name)
}


def unpack_bits(packed: Tensor, bits: int) -> Tensor:
    """The `bits`-wide codes in the bytes along the last axis, low bits first."""
    if bits == 8:
        return packed
    codes = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    *leading, last = _ops.extents(packed)
    return mg.reshape(codes, [*leading, last * (8 // bits)])


@dataclass(frozen=True)
class Narrow:
    """A constant of an element type that graphs lack, such as int4 or float8, kept as its packed bytes."""

    graph: mg.Graph
    packed: NDArray[np.uint8]
    shape: tuple[int, ...]
    element_type: int

    @property
    def bits(self) -> int:
        return NARROW_BITS[self.element_type]

    @property
    def table(self) -> NDArray[np.float32]:
        """The value of each code."""
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.element_type)
        return np.arange(1 << self.bits, dtype=np.uint8).view(dtype).astype(np.float32)

    def decode(self) -> Tensor:
        """The values as float32, computed in the graph so that the weight stays small."""
        codes = unpack_bits(self.graph.constant(self.packed), self.bits)[: math.prod(self.shape)]
        return mg.take(self.graph.constant(self.table), mg.reshape(codes, self.shape), axis=0)


@dataclass(frozen=True)
class Ragged:
    """A sequence whose length is known only at run time: its elements end to end, and their shapes."""

    flat: Tensor
    shapes: Tensor


class NoElement:
    """An optional that holds nothing."""


# A list is a sequence of known length. An optional that holds something is that value.
Value: TypeAlias = Tensor | Narrow | list[Tensor] | Ragged | NoElement


def describe(value: Any) -> str:
    if isinstance(value, Narrow):
        return f"a {_T.DataType.Name(value.element_type).lower()} tensor"
    return {Tensor: "a tensor", NoElement: "an empty optional"}.get(type(value), "a sequence")
