"""The metadata and the mapped tensors of one GGUF file.

The `gguf` package's reader trusts every count, and takes seconds over a vocabulary,
so the header is read here.
"""

from __future__ import annotations

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph._core import block_formats, map_file
from mpsgraph._files import describe_foreign, reporting_path, require_extra

from ..checkpoint import Weight

# The number types of metadata, as `struct` and NumPy both spell them.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_FLOATS = {"F32": mg.float32, "F16": mg.float16, "BF16": mg.bfloat16}
_LENGTH = struct.Struct("<Q")
# The largest vocabularies have under a million merges, and take about 20 MB.
_MAX_ENTRIES = 1 << 16
_MAX_ITEMS = 1 << 22
_MAX_HEADER_BYTES = 1 << 27


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self._data = data[:_MAX_HEADER_BYTES]
        self._items_left = _MAX_ITEMS
        self.offset = 0

    def take(self, size: int) -> memoryview:
        start, self.offset = self.offset, self.offset + size
        if self.offset > len(self._data):
            raise mg.FormatError(f"it is truncated or damaged: the header needs {size} bytes at byte {start}")
        return self._data[start : self.offset]

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(code)))[0]

    def count(self, what: str, least_bytes: int, limit: int) -> int:
        """A count of things that take at least so many bytes each."""
        count: int = self.number("Q")
        if count > min(limit, (len(self._data) - self.offset) // least_bytes):
            raise mg.FormatError(f"it is truncated or damaged: the header claims {count} {what}")
        return count

    def string(self) -> str:
        return str(self.take(_LENGTH.unpack(self.take(8))[0]), "utf-8", "replace")

    def value(self) -> Any:
        kind = self.number("I")
        if kind != _ARRAY:
            return self.string() if kind == _STRING else self.number(self._code(kind))
        kind = self.number("I")
        size = 8 if kind == _STRING else struct.calcsize(self._code(kind))
        count = self.count("items in an array", size, self._items_left)
        self._items_left -= count
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        return np.frombuffer(self.take(count * size), f"<{self._code(kind)}").tolist()

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise mg.FormatError(f"it is damaged: the value before byte {self.offset} has the type {kind}")
        return _NUMBERS[kind]


def read_header(path: Path) -> tuple[dict[str, Any], dict[str, Weight]]:
    buffer = map_file(path)
    with reporting_path(path):
        contents = memoryview(buffer)
        if bytes(contents[:4]) != b"GGUF":
            found = describe_foreign(bytes(contents[:1024]))
            raise mg.FormatError(f"it is {found or 'not a GGUF file'}. A model is a GGUF file or a folder")
        cursor = _Cursor(contents)
        cursor.take(4)
        if (version := cursor.number("I")) not in (2, 3):
            raise mg.UnsupportedError(f"its version is {version}; only little-endian GGUF 2 and 3 are read")
        tensor_count = cursor.count("tensors", 24, _MAX_ENTRIES)
        metadata = {cursor.string(): cursor.value() for _ in range(cursor.count("keys", 13, _MAX_ENTRIES))}
        entries = [_tensor_entry(cursor) for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 8 or alignment % 8:
            raise mg.FormatError("it is damaged: general.alignment must be a multiple of 8")
        start = cursor.offset + -cursor.offset % alignment
        return metadata, {
            name: _weight(buffer, name, shape, kind, start + offset) for name, shape, kind, offset in entries
        }


def _tensor_entry(cursor: _Cursor) -> tuple[str, tuple[int, ...], int, int]:
    name, rank = cursor.string()[:256], cursor.number("I")
    if not 1 <= rank <= 4:
        raise mg.FormatError(f"it is damaged: the tensor {name!r} has {rank} axes")
    innermost_first = [cursor.number("Q") for _ in range(rank)]
    return name, tuple(reversed(innermost_first)), cursor.number("I"), cursor.number("Q")


def _weight(buffer: mg.Buffer, name: str, shape: tuple[int, ...], kind: int, offset: int) -> Weight:
    kind_name = _name_of_type(kind)
    if kind_name in _FLOATS:
        packing, dtype, stored = None, _FLOATS[kind_name], shape
    else:
        packing, dtype = f"gguf:{kind_name.lower()}", mg.uint8
        if packing not in (formats := block_formats()):
            known = ", ".join(known[5:].upper() for known in formats if known.startswith("gguf:"))
            raise mg.UnsupportedError(f"{name!r} has the type {kind_name}; the quantised types are {known}")
        elements, size = formats[packing]
        if shape[-1] % elements:
            raise mg.FormatError(f"it is damaged: the rows of {name!r} are not whole blocks of {kind_name}")
        stored = (*shape[:-1], shape[-1] // elements * size)
    end = offset + math.prod(stored) * dtype.itemsize
    if 0 in shape or offset % 8:
        raise mg.FormatError(f"it is damaged: {name!r} is empty or misaligned")
    if end > buffer.nbytes:
        raise mg.FormatError(f"{name!r} ends at byte {end}, but the file is truncated at {buffer.nbytes}")
    return Weight(mg.TensorData.from_buffer(buffer, stored, dtype, offset=offset), shape, packing)


def _name_of_type(kind: int) -> str:
    require_extra("text", "gguf", "reading a GGUF file")
    from gguf.constants import GGMLQuantizationType

    try:
        return GGMLQuantizationType(kind).name
    except ValueError:
        return str(kind)
