"""PyTorch's dtypes, devices and sizes in our terms, and tensors crossing in both directions."""

from __future__ import annotations

import functools
from typing import Any

import torch

import mpsgraph as mg
from mpsgraph import TensorData, UnsupportedError
from mpsgraph._array.dtypes import NamespaceInfo

# What tracing leaves in place of a value: a tensor without data, a number or a symbol, or a list of those.
Example = Any

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_DTYPES = {getattr(torch, name): dtype for name, dtype in NamespaceInfo().dtypes().items()}


def dtype_of(dtype: torch.dtype) -> mg.DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"there is no dtype for {dtype}")
    return _DTYPES[dtype]


def example_dtype(example: Example) -> mg.DType:
    if isinstance(example, torch.Tensor):
        if example.layout != torch.strided or example.is_nested:
            raise UnsupportedError("sparse and nested tensors are not supported")
        return dtype_of(example.dtype)
    if isinstance(example, bool | torch.SymBool):
        return mg.bool
    return mg.int64 if isinstance(example, int | torch.SymInt) else mg.float64


@functools.cache
def device_name(device: torch.device) -> str:
    if device.type not in ("cpu", "cuda", "mps"):
        raise UnsupportedError(f"tensors on {device.type!r} are not supported")
    return {"cpu": "cpu", "mps": "metal"}.get(device.type, f"cuda:{device.index or 0}")


def size_of(size: int | torch.SymInt) -> int | str:
    """A number, or else the formula, such as "2*s0". Unlike `int`, it does not pin a symbol to its value."""
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else str(size.node.expr)


def shape_of(example: Example) -> list[int | str]:
    return [size_of(size) for size in getattr(example, "shape", ())]


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in memory to the innermost. None if the elements have gaps or overlap."""

    def traced(size: Any) -> Any:
        return size if isinstance(size, int) else size.node.hint

    sizes, strides = [*map(traced, tensor.shape)], [*map(traced, tensor.stride())]
    if None in sizes or None in strides:
        return None
    order = list(range(len(sizes)))
    moving = [axis for axis in order if sizes[axis] != 1]
    expected = 1
    for place, axis in zip(reversed(moving), sorted(moving, key=strides.__getitem__), strict=True):
        if strides[axis] != expected:
            return None
        order[place] = axis
        expected *= sizes[axis]
    return order


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def order_after_pytorch(device: torch.device) -> None:
    """Makes our next run follow the work that PyTorch has queued on a GPU."""
    if device.type == "mps":
        torch.mps.synchronize()
    elif torch._C._cuda_getCurrentRawStream(device.index):
        # Our streams wait for the default one, whose handle is null. Stream objects are slow to make.
        torch.cuda.default_stream(device).wait_stream(torch.cuda.current_stream(device))


def borrowed(tensor: torch.Tensor) -> TensorData:
    """A view of the tensor's memory. The bare capsule skips the checks and waits of `__dlpack__`."""
    return TensorData(torch.utils.dlpack.to_dlpack(tensor))
