"""Tensors from bytes, and from the blob files in which Core ML keeps weights."""

from __future__ import annotations

import math
import struct
from pathlib import Path

import numpy as np

from mpsgraph import FormatError
from mpsgraph._files import describe_foreign, read_file, resolve_inside
from mpsgraph._frontend.weights import unpack_bits

from ._program import NARROW_BITS, Array, Type, numpy_dtype

# A reference points at this record: a sentinel, the dtype, and the data's size and offset.
_RECORD = struct.Struct("<IIQQ")
_SENTINEL = 0xDEADBEEF
_BLOB_CODES = "fp16 fp32 uint8 int8 bf16 int16 uint16 int4 uint1 uint2 uint4 uint3 uint6 int32 uint32"
_BLOB_ELEMENTS = dict(enumerate(_BLOB_CODES.split(), 1))


def static_shape(declared: Type) -> tuple[int, ...]:
    extents = tuple(extent for extent in declared.shape or () if isinstance(extent, int))
    if extents != declared.shape:
        raise FormatError("a constant's shape must be static")
    return extents


def from_bytes(data: bytes | memoryview, declared: Type) -> Array:
    shape, dtype = static_shape(declared), numpy_dtype(declared.element)
    count = math.prod(shape)
    if bits := NARROW_BITS.get(declared.element):
        return unpack_bits(np.frombuffer(data, np.uint8), bits, count, dtype.kind == "i").reshape(shape)
    if len(data) != count * dtype.itemsize:
        raise FormatError(f"{len(data)} bytes do not hold {declared.element}{list(shape)}")
    return np.frombuffer(data, dtype).reshape(shape)


class BlobReader:
    def __init__(self, origin: Path | None, mmap: bool = True) -> None:
        self._origin = origin
        self._mmap = mmap
        self._files: dict[str, memoryview] = {}

    def read(self, location: str, offset: int, declared: Type) -> Array:
        file = self._open(location)
        fits = 0 <= offset <= len(file) - _RECORD.size
        sentinel, code, size, start = _RECORD.unpack_from(file, offset) if fits else (0, 0, 0, 0)
        if sentinel != _SENTINEL or start + size > len(file):
            what = describe_foreign(bytes(file[:256])) or "truncated or damaged"
            raise FormatError(f"{location!r} has no weight at byte {offset}: it is {what}")
        if _BLOB_ELEMENTS.get(code) != declared.element:
            numpy_dtype(declared.element)
            raise FormatError(f"the weight at byte {offset} of {location!r} is not {declared.element}")
        return from_bytes(file[start : start + size], declared)

    def _open(self, location: str) -> memoryview:
        if location not in self._files:
            if self._origin is None:
                raise FormatError(f"the program keeps weights in {location!r}; pass its folder as base_dir")
            path = resolve_inside(self._origin, location.removeprefix("@model_path/"))
            self._files[location] = read_file(path, self._mmap)
        return self._files[location]
