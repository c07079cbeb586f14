"""`OrtValue`: a `TensorData` under ONNX Runtime's names."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph.onnx._runtime.errors import joined
from mpsgraph.onnx._runtime.providers import memory_device
from mpsgraph.onnx._tensors import ELEMENT_TYPES, dtype_of, type_name


def _dtype(element_type: Any) -> mg.DType:
    """From NumPy's type, or from ONNX's number for it."""
    return dtype_of(element_type) if isinstance(element_type, int) else mg.dtype(element_type)


def at_address(
    device_type: str, device_id: int, element_type: Any, shape: Sequence[int], ptr: int
) -> OrtValue:
    """Borrows memory that the caller keeps alive."""
    dtype, device = _dtype(element_type), memory_device(device_type, device_id)
    if 0 in shape:
        return OrtValue(mg.TensorData.empty(shape, dtype, device), device_type)
    if device_type.lower() not in ("cpu", "metal") and ptr not in _by_address:
        raise mg.UnsupportedError(
            f"memory on {device_type!r} cannot be bound by its address; bind OrtValue.from_dlpack(tensor)"
        )
    buffer = mg.Buffer.from_address(ptr, math.prod(shape) * dtype.itemsize, owner=None, device="cpu")
    return OrtValue(mg.TensorData.from_buffer(buffer, shape, dtype), device_type)


class OrtValue:
    """A tensor that sessions read and write where it lies. Make one with the class's methods."""

    def __init__(self, data: mg.TensorData, device_type: str | None = None) -> None:
        if not isinstance(data, mg.TensorData):
            raise mg.DTypeError(f"an OrtValue holds a tensor of numbers, not {type(data).__name__}")
        if device_type is None:
            device_type = "cpu" if data.buffer.host_visible else "cuda"
        self._data = data
        self._device_type = str(device_type).lower()

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the CPU it shares the array's memory. On another device it holds a copy."""
        device = memory_device(device_type, device_id)
        shares = device_type.lower() == "cpu" and isinstance(numpy_obj, np.ndarray)
        shares = shares and numpy_obj.flags.c_contiguous
        return cls(mg.TensorData(numpy_obj, device=device, copy=None if shares else True), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        """Shares an array's memory, and reads it as another type of the same size, such as bfloat16."""
        dtype, data = _dtype(onnx_element_type), np.asarray(data)
        if dtype.itemsize != data.itemsize:
            raise mg.DTypeError(f"an array of {data.dtype} cannot be read as {dtype.name}")
        return cls.ortvalue_from_numpy(data.view(dtype.dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """A new tensor of zeros. The element type is NumPy's, or ONNX's number for it."""
        device = memory_device(device_type, device_id)
        return cls(mg.TensorData.zeros(shape, _dtype(element_type), device), device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """Shares the memory of another library's tensor."""
        return cls(mg.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        """A view if the CPU can see the memory, else a copy."""
        return self._data.numpy()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Overwrites the elements with as many others of the same type."""
        target, source = self._data, mg.TensorData(plain(data))
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise joined(
                f"{source.dtype.name}{[*source.shape]} cannot overwrite {target.dtype.name}{[*target.shape]}",
                mg.ShapeError if source.dtype == target.dtype else mg.DTypeError,
                RuntimeError,
            )
        if target.buffer.host_visible and not target.buffer.readonly:
            target.numpy()[...] = source.numpy().reshape(target.shape)
            return
        graph = mg.Graph()
        copier = graph.compile(
            {"y": graph.placeholder(target.shape, target.dtype, name="x")}, device=target.device
        )
        copier.run({"x": source.reshape(target.shape)}, out={"y": target})

    def data_ptr(self) -> int:
        """The address of the first element, for memory that the CPU can see."""
        if not self._data.buffer.host_visible:
            raise mg.UnsupportedError(
                "GPU memory has no address here; bind the OrtValue itself, or use DLPack"
            )
        if not self.numpy().flags.c_contiguous:  # a rounded cache has gaps
            self._data = mg.TensorData(self._data, copy=True)
        address = self.numpy().ctypes.data
        _by_address[address] = self
        return address

    def device_name(self) -> str:
        """The device type, such as `cpu` or `cuda`."""
        return self._device_type

    def shape(self) -> list[int]:
        """The extent of each axis."""
        return list(self._data.shape)

    def data_type(self) -> str:
        """The type as ONNX Runtime spells it, such as `tensor(float)`."""
        return f"tensor({type_name(self.element_type())})"

    def element_type(self) -> int:
        """ONNX's number for the type of the elements."""
        return ELEMENT_TYPES[self._data.dtype]

    def tensor_size_in_bytes(self) -> int:
        """The bytes in all the elements."""
        return self._data.nbytes

    def has_value(self) -> bool:
        """True: a value is always a dense tensor."""
        return True

    def is_tensor(self) -> bool:
        """True: a value is always a dense tensor."""
        return True

    def is_sparse_tensor(self) -> bool:
        """False: a value is always a dense tensor."""
        return False

    def is_tensor_sequence(self) -> bool:
        """False: a value is always a dense tensor."""
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self._data.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()


# The addresses that `data_ptr` has given out, which are host memory whatever device type they come back with.
_by_address: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()


def plain(value: Any) -> Any:
    """What an executable takes for a feed."""
    return value._data if isinstance(value, OrtValue) else value
