"""`jit`: a Python function of tensors, traced and compiled for the arrays that it is called with."""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from ._core import DTypeError, ShapeError, TensorData
from ._executable import Executable, checked_options
from ._graph import Graph
from ._tensor import MAX_NESTING, Tensor

Function = Callable[..., Any]


def _is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, type | np.generic)


def _mapped(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """The same lists, tuples and dicts, around the function of each thing in them."""
    if depth > MAX_NESTING:
        raise ShapeError("jit: an argument or a result is nested too deeply")
    if isinstance(value, dict):
        return {key: _mapped(function, item, depth + 1) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return function(value)
    items = [_mapped(function, item, depth + 1) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _signature(value: Any, arrays: list[Any], depth: int = 0) -> Hashable:
    """All that a trace may depend on. The arrays in the value are appended to `arrays`."""
    if depth > MAX_NESTING:
        raise ShapeError("jit: an argument is nested too deeply")
    if _is_array(value):
        arrays.append(value if isinstance(value, Tensor) else TensorData(value))
        return arrays[-1].shape, arrays[-1].dtype
    if isinstance(value, dict):
        return dict, *((type(key), key, _signature(item, arrays, depth + 1)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return type(value), *(_signature(item, arrays, depth + 1) for item in value)
    # Equality would confuse 1 with True and 0.0 with -0.0, and never find NaN again.
    kind: Any = type(value)
    return kind, repr(value) if isinstance(value, float | np.floating) else value


class _Slot:
    """Where a tensor was in the function's result."""


class _Trace:
    def __init__(
        self, function: Function, arguments: Any, arrays: list[Any], options: dict[str, Any]
    ) -> None:
        graph = Graph()
        placeholders = iter([graph.placeholder(array.shape, array.dtype) for array in arrays])
        args, kwargs = _mapped(lambda value: next(placeholders) if _is_array(value) else value, arguments)
        tensors: list[Tensor] = []

        def note(value: object) -> object:
            if not isinstance(value, Tensor):
                return value
            tensors.append(value)
            return _Slot

        self._result = _mapped(note, function(*args, **kwargs))
        if not tensors:
            raise DTypeError("jit: the function must return a tensor, or lists, tuples or dicts with some")
        self._executable: Executable = graph.compile(tensors, **options)

    def run(self, arrays: list[Any]) -> Any:
        results: Iterator[TensorData] = iter(self._executable(*arrays))
        return _mapped(lambda value: next(results) if value is _Slot else value, self._result)


def jit(function: Function | None = None, **options: Any) -> Function:
    """A decorator that compiles a function of tensors. The options are those of `mg.compile`.

    Array arguments become placeholders, also inside lists, tuples and dicts. The function is traced once for
    each set of their shapes and dtypes and of the other arguments' values, which must be hashable. The result
    has the structure that the function returned, with a `TensorData` for each tensor. Called on tensors, the
    function just joins their graph.
    """
    limit = checked_options(options)["max_specializations"]
    if function is None:
        return functools.partial(jit, **options)
    if not callable(function):
        raise DTypeError(f"jit takes a function, not {type(function).__name__}; options need their names")
    traces: OrderedDict[Hashable, _Trace] = OrderedDict()
    # Reentrant, because a trace may call the function on other arrays.
    lock = threading.RLock()

    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        arrays: list[Any] = []
        key = _signature((args, kwargs), arrays)
        if any(isinstance(array, Tensor) for array in arrays):
            return function(*args, **kwargs)
        try:
            hash(key)
        except TypeError as error:
            raise DTypeError(f"jit: an argument that is no array must be hashable ({error})") from None
        with lock:
            trace = traces.pop(key, None) or _Trace(function, (args, kwargs), arrays, options)
            traces[key] = trace
            if len(traces) > limit:
                traces.popitem(last=False)
        return trace.run(arrays)

    return compiled
