"""Weights mapped from safetensors files.

The safetensors library copies each tensor and does not tell where it lies, so the header is read here.
"""

import codecs
import json
import math
import os
from collections import UserDict
from collections.abc import Callable, MutableMapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import _core
from ._core import Buffer, FormatError, TensorData, UnsupportedError
from ._files import checked_path
from ._memory import reporting_memory

_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_DTYPES = {
    "BOOL": _core.bool,
    "I8": _core.int8,
    "I16": _core.int16,
    "I32": _core.int32,
    "I64": _core.int64,
    "U8": _core.uint8,
    "U16": _core.uint16,
    "U32": _core.uint32,
    "U64": _core.uint64,
    "F16": _core.float16,
    "BF16": _core.bfloat16,
    "F32": _core.float32,
    "F64": _core.float64,
}
# Their names in ml_dtypes. bfloat16 holds every value of each.
_FLOAT8 = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}

# A tensor, or what makes it when it cannot simply be mapped.
_Entry = TensorData | Callable[[], TensorData]


class _DeferredWeights(UserDict[str, Any]):
    """Makes a tensor when it is first looked up, so that one that is not wanted costs nothing."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(entry := self.data[name], partial):
            self.data[name] = entry()
        return self.data[name]


def load_weights(path: str | os.PathLike[str]) -> MutableMapping[str, TensorData]:
    """Maps a safetensors file, or all the shards that an index names, as read-only tensors by name.

    A folder stands for the one index, or else the one safetensors file, in it. Nothing is read until it
    is used. The files must not be truncated or rewritten in place while a tensor is alive.

    A float8 tensor is widened to bfloat16, exactly, when it is looked up. Looking up a tensor of any other
    dtype that mpsgraph lacks raises `UnsupportedError`. Without such tensors the result is a plain dict.
    """
    entries = _load_entries(Path(checked_path(path)))
    tensors = {name: entry for name, entry in entries.items() if isinstance(entry, TensorData)}
    return tensors if len(tensors) == len(entries) else _DeferredWeights(entries)


def _load_entries(file: Path) -> dict[str, _Entry]:
    if os.path.isdir(file):
        file = _only_checkpoint(file)
    buffer = _core.map_file(file)
    start = bytes(memoryview(buffer)[:8])
    # The length that opens a safetensors file has zero bytes in it, which JSON cannot have.
    if start.removeprefix(codecs.BOM_UTF8).lstrip()[:1] == b"{" and 0 not in start:
        return _load_shards(file, _json_object(file, memoryview(buffer)))
    return _load_file(file, buffer)


def _only_checkpoint(folder: Path) -> Path:
    found = sorted(folder.glob("*.safetensors.index.json")) or sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        names = ", ".join(file.name for file in found) or "none"
        raise FormatError(
            f"'{folder}' must hold one safetensors file or one index of shards, but has {names}"
        )
    return found[0]


def _json_object(file: Path, text: memoryview) -> dict[str, Any]:
    if len(text) > _MAX_HEADER_BYTES:
        raise FormatError(f"'{file}': {len(text)} bytes of JSON are above the limit of {_MAX_HEADER_BYTES}")
    try:
        value = json.loads(str(text, "utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"'{file}' is not a safetensors file or index: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"'{file}' is not a safetensors file or index: its JSON is not an object")
    return value


def _load_shards(index: Path, contents: dict[str, Any]) -> dict[str, _Entry]:
    homes = contents.get("weight_map")
    if not isinstance(homes, dict) or not all(isinstance(shard, str) for shard in homes.values()):
        raise FormatError(f"'{index}' is not an index of shards: it has no 'weight_map' from names to files")
    shards = {}
    for shard in dict.fromkeys(homes.values()):
        # Links are followed, because the Hugging Face cache is made of them.
        if Path(shard).is_absolute() or ".." in Path(shard).parts:
            raise FormatError(f"'{index}': the shard '{shard}' is outside the index's folder")
        shards[shard] = _load_file(index.parent / shard, _core.map_file(index.parent / shard))
    for name, shard in homes.items():
        if name not in shards[shard]:
            raise FormatError(f"'{index}' puts '{name}' in '{shard}', which does not have it")
    return {name: shards[shard][name] for name, shard in homes.items()}


def _load_file(file: Path, buffer: Buffer) -> dict[str, _Entry]:
    contents = memoryview(buffer)
    data_start = 8 + int.from_bytes(contents[:8], "little")
    if data_start > len(contents):
        raise FormatError(f"'{file}' is truncated or is not a safetensors file: it ends inside the header")
    header = _json_object(file, contents[8:data_start])
    header.pop("__metadata__", None)
    return {name: _tensor(f"'{file}': '{name}'", entry, buffer, data_start) for name, entry in header.items()}


def _are_sizes(values: list[Any]) -> bool:
    return all(type(value) is int and 0 <= value < 2**63 for value in values)


def _tensor(where: str, entry: Any, buffer: Buffer, data_start: int) -> _Entry:
    match entry:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [begin, end]} if _are_sizes(
            [*shape, begin, end]
        ):
            if code not in _DTYPES and code not in _FLOAT8:
                return partial(_refuse, where, code)
        case _:
            raise FormatError(f"{where} lacks a valid dtype, shape or data_offsets")
    dtype, offset = _DTYPES.get(code, _core.uint8), data_start + begin
    if len(shape) > 16:
        raise UnsupportedError(f"{where} has rank {len(shape)}, which is above the limit of 16")
    if end - begin != math.prod(shape) * dtype.itemsize:
        name = code if code in _FLOAT8 else dtype.name
        raise FormatError(f"{where} is {name}{shape}, but has {end - begin} bytes")
    if data_start + end > buffer.nbytes:
        raise FormatError(
            f"{where} ends at byte {data_start + end}, but the file is truncated at {buffer.nbytes}"
        )
    if code in _FLOAT8:
        return partial(_widen, TensorData.from_buffer(buffer, shape, dtype, offset=offset), _FLOAT8[code])
    if offset % dtype.itemsize == 0:
        return TensorData.from_buffer(buffer, shape, dtype, offset=offset)
    # Old writers did not align their tensors. `from_buffer` refuses those, but an array may lie anywhere.
    return TensorData(np.frombuffer(memoryview(buffer), dtype.dtype, math.prod(shape), offset)).reshape(shape)


@reporting_memory
def _widen(codes: TensorData, float8: str) -> TensorData:
    import ml_dtypes

    values = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, float8)).astype(np.float32)
    array = np.asarray(values.astype(ml_dtypes.bfloat16)[codes.numpy()])
    array.flags.writeable = False
    return TensorData(array)


def _refuse(where: str, code: str) -> TensorData:
    raise UnsupportedError(f"{where} has the dtype {code}, which mpsgraph does not have")
