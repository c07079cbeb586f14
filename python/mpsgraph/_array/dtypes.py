"""Converting between dtypes, and asking about them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._core import Device, DType, DTypeError, Error, TensorData
from .._graph import build
from .._tensor import DTypeLike, Operand, Tensor
from .creation import DeviceLike, check_device

__all__ = [
    "astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type",
]  # fmt: skip

_SIGNED = (_core.int8, _core.int16, _core.int32, _core.int64)
_UNSIGNED = (_core.uint8, _core.uint16, _core.uint32, _core.uint64)
_FLOATS = (_core.float16, _core.bfloat16, _core.float32, _core.float64)
_KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (_core.bool,),
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _SIGNED + _UNSIGNED,
    "real floating": _FLOATS,
    "complex floating": (),
    "numeric": _SIGNED + _UNSIGNED + _FLOATS,
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Any) -> DType:
    return _core.dtype(
        value.dtype if isinstance(value, Tensor | TensorData | np.ndarray | np.generic) else value
    )


def astype(x: Operand, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    """Converts. Integers wrap, and floats truncate to an integer."""
    check_device(device)
    # A float64 array must not round to float32 on the way.
    if isinstance(x, np.ndarray | float):
        return build("full", None, np.shape(x), x, dtype, name="astype")
    return build("astype", x, dtype)


def result_type(*arrays_and_dtypes: Operand | DTypeLike) -> DType:
    """The dtype that operands of these dtypes promote to. Python's numbers are weak."""
    if not arrays_and_dtypes:
        raise DTypeError("result_type: expected at least one tensor or dtype")
    weak = {type(value) for value in arrays_and_dtypes} & {bool, int, float}
    result = _core.bool
    for value in arrays_and_dtypes:
        if type(value) not in weak:
            result = _core.promote_types(result, _dtype_of(value))
    if float in weak and result not in _FLOATS:
        return _core.float32
    return _core.int64 if int in weak and result == _core.bool else result


def can_cast(from_: Operand | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether promotion alone converts the first dtype to the second."""
    source, target = _dtype_of(from_), _core.dtype(to)
    try:
        return _core.promote_types(source, target) == target
    except DTypeError:
        return False


def isdtype(dtype: DTypeLike, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "integral" or "real floating", or a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, part) for part in kind)
    if not isinstance(kind, str):
        return _core.dtype(dtype) == _core.dtype(kind)
    if kind not in _KINDS:
        raise Error(f"isdtype: the kind must be one of {list(_KINDS)}, not {kind!r}")
    return _core.dtype(dtype) in _KINDS[kind]


def finfo(type: Operand | DTypeLike, /) -> FloatInfo:
    """The limits of a float dtype."""
    dtype = _dtype_of(type)
    if dtype not in _FLOATS:
        raise DTypeError(f"finfo: {dtype.name} is not a float dtype")
    if dtype == _core.bfloat16:
        largest = (2 - 2.0**-7) * 2.0**127
        return FloatInfo(16, 2.0**-7, largest, -largest, 2.0**-126, dtype)
    info = np.finfo(dtype.dtype)
    return FloatInfo(
        info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype
    )


def iinfo(type: Operand | DTypeLike, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype not in _KINDS["integral"]:
        raise DTypeError(f"iinfo: {dtype.name} is not an integer dtype")
    info = np.iinfo(dtype.dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


class NamespaceInfo:
    """The Array API's inspection namespace."""

    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 16}

    def default_device(self) -> Device:
        return _core.default_device()

    def devices(self) -> list[Device]:
        return _core.devices()

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        return {"real floating": _core.float32, "integral": _core.int64, "indexing": _core.int64}

    def dtypes(
        self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        lacks_float64 = device is not None and Device(device).name == "metal"
        return {
            dtype.name: dtype
            for dtype in (_core.bool, *_KINDS["numeric"])
            if (kind is None or isdtype(dtype, kind)) and not (lacks_float64 and dtype == _core.float64)
        }
