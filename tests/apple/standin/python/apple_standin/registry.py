"""The table of ops, and what their implementations share."""

from dataclasses import dataclass, field

import numpy as np

from .dtypes import is_float
from .readings import PROBED, READINGS

OPS = {}


class Abort(Exception):
    """Misuse that ends the process on a Mac."""


@dataclass
class Run:
    """The circumstances of one evaluation, passed first to every op."""

    macos: int = 270000
    readings: str = ""
    # Only types are wanted: operands hold no real data, and an op may return `blank(...)`.
    probe: bool = False
    # The number of an Apple family. 0 has the faults of them all.
    gpu: int = 0
    # By id(): the byte strides of feeds that are strided views, the strided views that the graph
    # makes itself, and products that lose a bias.
    view_strides: dict = field(default_factory=dict)
    graph_views: set = field(default_factory=set)
    fused_products: dict = field(default_factory=dict)

    def other_reading(self, fact):
        assert fact in READINGS or fact in PROBED
        return (self.readings == "all" and fact in READINGS) or fact in self.readings.split(",")

    def is_gpu(self, *families):
        return self.gpu in (0, *families)

    def strides(self, x):
        """The byte strides of the axes that move, if a kernel is handed `x` as a strided view."""
        if id(x) in self.graph_views:
            return [stride for stride, extent in zip(x.strides, x.shape, strict=True) if extent > 1]
        return self.view_strides.get(id(x), [])


def op(*selectors):
    """Register the meaning of selectors, written without their trailing `name:`."""

    def register(function):
        OPS.update(dict.fromkeys(selectors, function))
        return function

    return register


def require(holds, message):
    if not holds:
        raise Abort(message)


def same_type(*tensors):
    names = [tensor.dtype.name for tensor in tensors if tensor is not None]
    require(len(set(names)) == 1, f"operands must have one element type, not {', '.join(names)}")
    return tensors[0].dtype


def same_float_type(*tensors):
    dtype = same_type(*tensors)
    require(is_float(dtype), f"there is no kernel for {dtype.name}")
    return dtype


def axis_of(axis, rank):
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def blank(shape, dtype):
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def poison(shape, dtype):
    """What a silently wrong kernel returns here: values that no test accepts."""
    return np.full(shape, np.nan if is_float(dtype) else 0x55, dtype)


def widen(x):
    """Half-precision ops compute in float32 and round once."""
    return x.astype(np.float32, copy=False) if is_float(x.dtype) else x
