"""Feeds that cannot be used as they are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import DType, DTypeError, Error, ShapeError, TensorData
from ._memory import reporting_memory

Feeds = Mapping[str, Any]


def _kind(dtype: np.dtype[Any]) -> str:
    """b, i, f, or NumPy's letter for something that is not a number of ours."""
    return "f" if dtype.name == "bfloat16" else dtype.kind.replace("u", "i")


def _as_array(name: str, value: object) -> NDArray[Any]:
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return TensorData(value).numpy()
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ShapeError(f"input {name!r} is not a rectangular array: {error}") from None


def _converts(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    return _kind(source) + _kind(target) in ("bb", "bi", "bf", "ii", "if", "ff")


def _large_integers(value: object, guess: NDArray[Any]) -> NDArray[Any] | None:
    """Python integers that NumPy read as floats or objects, because they do not all fit in int64."""
    if not isinstance(value, list | tuple | int) or guess.dtype.kind not in "fO":
        return None
    exact = np.array(value, object)
    return exact if all(isinstance(item, int) for item in exact.flat) else None


@reporting_memory
def convert_feed(name: str, value: object, dtype: DType, *, strict: bool) -> NDArray[Any]:
    """A new array of the input's dtype, where that does no more than round a float."""
    array = _as_array(name, value)
    target = TensorData.empty((0,), dtype, "cpu").numpy().dtype
    # An empty list counts too: NumPy's float64 says nothing about what was meant.
    integers = _large_integers(value, array) if _kind(target) != "f" else None
    if integers is not None and (_kind(target) == "i" or not integers.size):
        array = integers
    elif not _converts(array.dtype, target):
        given = array.dtype.name if _kind(array.dtype) in "bifc" else f"this {type(value).__name__}"
        raise DTypeError(f"input {name!r} must be {dtype.name}, not {given}")
    if strict:
        problem = DTypeError if array.dtype.name != dtype.name else Error
        raise problem(
            f"input {name!r} needs a copy, which strict=True forbids: "
            f"pass a {dtype.name} array in the machine's byte order"
        )
    if array.size and _kind(target) == "i":
        limits = np.iinfo(target)
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise DTypeError(f"input {name!r} must be {dtype.name}, which cannot hold {extreme}")
    with np.errstate(over="ignore"):
        return array.astype(target, order="C")


def _snapshot(value: object) -> object:
    """A copy that a run reads as it would have read the value itself."""
    if isinstance(value, int | float | np.generic):
        return value
    try:
        if not isinstance(value, list | tuple):
            return _core.TensorData(value, copy=True)
        array = np.asarray(value)
        integers = _large_integers(value, array)
        return _core.TensorData(array, copy=True) if integers is None else integers.tolist()
    except MemoryError:
        raise
    except (Error, ValueError, BufferError):
        pass
    # Running may still convert it from a dtype that we lack. Otherwise it refuses it, and names the input.
    try:
        array = np.array(value)
    except MemoryError:
        raise
    except Exception:  # whatever the object's own `__array__` raises
        return value
    return array if _kind(array.dtype) == "f" else value


@reporting_memory
def detach_feeds(feeds: Feeds, *, borrow_tensor_data: bool) -> Feeds:
    """Feeds that stay as they are when the caller refills its memory.

    Read-only views are copied too, because the memory behind one may have a writer.
    """
    if not isinstance(feeds, Mapping):
        return feeds
    return {
        name: value if borrow_tensor_data and isinstance(value, TensorData) else _snapshot(value)
        for name, value in feeds.items()
    }
