"""Reads ONNX's tensors, wherever their bytes are kept."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph import FormatError, UnsupportedError
from mpsgraph._files import describe_foreign, read_file, resolve_inside
from mpsgraph.onnx._values import NARROW_BITS, Narrow
from mpsgraph.onnx._wire import OWN_BYTES

_T = onnx.TensorProto
DTYPES: dict[int, mg.DType] = {
    _T.BOOL: mg.bool,
    _T.INT8: mg.int8,
    _T.INT16: mg.int16,
    _T.INT32: mg.int32,
    _T.INT64: mg.int64,
    _T.UINT8: mg.uint8,
    _T.UINT16: mg.uint16,
    _T.UINT32: mg.uint32,
    _T.UINT64: mg.uint64,
    _T.FLOAT16: mg.float16,
    _T.BFLOAT16: mg.bfloat16,
    _T.FLOAT: mg.float32,
    _T.DOUBLE: mg.float64,
}
ELEMENT_TYPES = {dtype: element_type for element_type, dtype in DTYPES.items()}


def type_name(element_type: int) -> str:
    if element_type == _T.UNDEFINED or element_type not in _T.DataType.values():
        raise FormatError(f"{element_type} is not an ONNX element type")
    return str(_T.DataType.Name(element_type)).lower()


def dtype_of(element_type: int) -> mg.DType:
    if element_type not in DTYPES:
        raise UnsupportedError(f"{type_name(element_type)} tensors are not supported")
    return DTYPES[element_type]


def external_fields(tensor: onnx.TensorProto) -> dict[str, str]:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    if not isinstance(fields.get("location"), str):
        raise FormatError(f"tensor {tensor.name!r} has external data but no location")
    return fields


class TensorReader:
    """Holds a model's bytes and its opened files, for as long as the model may be converted again."""

    def __init__(self, origin: Path | None, own_bytes: memoryview | None = None, mmap: bool = True) -> None:
        self._origin = origin
        self._mmap = mmap
        self._files = {} if own_bytes is None else {OWN_BYTES: own_bytes}

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorReader, (None,), {location: bytes(data) for location, data in self._files.items()}

    def __setstate__(self, files: dict[str, bytes]) -> None:
        self._files = {location: memoryview(mg.Buffer.wrap(data)) for location, data in files.items()}

    @property
    def files(self) -> dict[str, memoryview]:
        """The bytes of each location that is open. One that is added here is not looked for on disk."""
        return self._files

    def open_files(self, locations: Iterable[str]) -> None:
        """Opens them now, as they may be gone or changed when a later conversion needs them."""
        for location in locations:
            self._file(location)

    def constant(self, graph: mg.Graph, tensor: onnx.TensorProto) -> mg.Tensor | Narrow:
        if tensor.data_type not in NARROW_BITS:
            return graph.constant(self.array(tensor))
        shape = _shape(tensor)
        nbytes = -(-math.prod(shape) * NARROW_BITS[tensor.data_type] // 8)
        packed = self._raw(tensor, nbytes)
        if packed is None:
            packed = np.array(tensor.int32_data).astype(np.uint8)
            _check_size(tensor, packed.size, nbytes)
        return Narrow(graph, packed, shape, tensor.data_type)

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        dtype_of(tensor.data_type)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        shape = _shape(tensor)
        raw = self._raw(tensor, math.prod(shape) * dtype.itemsize)
        try:
            if raw is None:
                return onnx.numpy_helper.to_array(tensor)
            # Kernels rely on a bool being 0 or 1.
            return (raw != 0 if tensor.data_type == _T.BOOL else raw.view(dtype)).reshape(shape)
        except (ValueError, TypeError, OverflowError) as error:
            raise FormatError(f"tensor {tensor.name!r} of shape {list(shape)} is damaged: {error}") from None

    def sparse_constant(self, graph: mg.Graph, sparse: onnx.SparseTensorProto) -> mg.Tensor:
        values = graph.constant(self.array(sparse.values))
        indices = self.array(sparse.indices)
        if indices.ndim == 2:
            return mg.scatter_nd(graph.full(tuple(sparse.dims), 0, values.dtype), indices, values)
        flat = graph.full((math.prod(sparse.dims),), 0, values.dtype)
        return mg.reshape(mg.scatter_nd(flat, indices[..., None], values), tuple(sparse.dims))

    def _raw(self, tensor: onnx.TensorProto, nbytes: int) -> NDArray[np.uint8] | None:
        """None when the elements are listed in a typed field."""
        data: bytes | memoryview
        if tensor.data_location == _T.EXTERNAL:
            data = self._external(tensor, nbytes)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:
            return None
        _check_size(tensor, len(data), nbytes)
        return np.frombuffer(data, np.uint8)

    def _external(self, tensor: onnx.TensorProto, nbytes: int) -> memoryview:
        fields = external_fields(tensor)
        location = fields["location"]
        data = self._file(location)
        try:
            offset, length = int(fields.get("offset") or 0), int(fields.get("length") or nbytes)
        except ValueError:
            raise FormatError(f"tensor {tensor.name!r} has a damaged offset or length") from None
        if offset < 0 or length < 0 or offset + length > len(data):
            raise FormatError(
                f"tensor {tensor.name!r} needs bytes {offset} to {offset + length} of {location!r}, "
                f"which is {describe_foreign(data[:4096].tobytes()) or f'truncated to {len(data)} bytes'}"
            )
        return data[offset : offset + length]

    def _find(self, location: str) -> Path:
        if self._origin is None:
            raise FormatError(
                f"the model keeps weights in {location!r}: load it by path, or give from_proto a base_dir"
            )
        return resolve_inside(self._origin, location)

    def _file(self, location: str) -> memoryview:
        if location not in self._files:
            self._files[location] = read_file(self._find(location), self._mmap)
        return self._files[location]


def _shape(tensor: onnx.TensorProto) -> tuple[int, ...]:
    shape = tuple(tensor.dims)
    if shape and min(shape) < 0:
        raise FormatError(f"tensor {tensor.name!r} has a negative extent: {list(shape)}")
    return shape


def _check_size(tensor: onnx.TensorProto, actual: int, expected: int) -> None:
    if actual != expected:
        raise FormatError(
            f"tensor {tensor.name!r} of {type_name(tensor.data_type)}{list(tensor.dims)} "
            f"needs {expected} bytes, but has {actual}"
        )
