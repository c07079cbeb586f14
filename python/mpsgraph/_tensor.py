"""The symbolic tensor and its operators."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _core
from ._core import Device, DType, DTypeError, Error, ShapeError, TensorData, UnsupportedError

if TYPE_CHECKING:
    from ._graph import Graph

Operand: TypeAlias = "Tensor | TensorData | ArrayLike | Sequence[Operand]"
Size: TypeAlias = "SupportsIndex | Tensor"
Shape: TypeAlias = "Size | Sequence[Size]"
Axes: TypeAlias = int | Sequence[int]
DTypeLike: TypeAlias = "DType | np.dtype[Any] | type | str"

_PACKAGE = os.path.dirname(__file__) + os.sep
# NumPy refuses deeper lists, and a list that contains itself must end somewhere.
MAX_NESTING = 64
_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")

imported_node: ContextVar[str | None] = ContextVar("imported_node", default=None)


def current_source() -> bytes:
    """What to blame for the nodes being added: the node being imported, or the caller's line."""
    text = imported_node.get()
    if text is None:
        frame: FrameType = sys._getframe(1)
        while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        text = f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}"
    return text.encode(errors="replace")


def refusal(kind: type[Error], message: str) -> Error:
    """An error that names its source, as the native builder's do."""
    return kind(f"{message} (at {current_source().decode()})")


def is_true(flag: object) -> bool:
    """`bool(flag)`, with our own error for an array of several elements."""
    try:
        return bool(flag)
    except ValueError:
        raise refusal(DTypeError, f"expected True or False, not this {type(flag).__name__}") from None


def check_choice(value: object, choices: Collection[str], role: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise refusal(Error, f"{role} must be one of {list(choices)}, not {value!r}")


def find_graph(values: Sequence[object], depth: int = 0) -> Graph | None:
    """The graph that a call with these arguments adds to; None when none of them is a tensor."""
    if depth > MAX_NESTING:
        raise ShapeError("a list is nested too deeply")
    best = None
    for value in values:
        if isinstance(value, Tensor):
            graph: Graph | None = value._graph
        elif isinstance(value, list | tuple):
            graph = find_graph(value, depth + 1)
        elif isinstance(value, slice):
            graph = find_graph((value.start, value.stop, value.step), depth + 1)
        else:
            continue
        if graph is None:
            continue
        if not graph._is_free:
            return graph
        if best is None or graph._outranks(best):
            best = graph
    return best


def call_builder(graph: Graph, function: str, name: str | None, arguments: tuple[object, ...]) -> Any:
    """The id, or ids, that a native builder function gives. Errors are reported under `name`."""
    return _core.build(graph, function, name or function, current_source(), arguments)


def _apply(function: str, *arguments: object, name: str | None = None) -> Tensor:
    graph = find_graph(arguments)
    assert graph is not None, "a method's own tensor is among the arguments"
    return Tensor(graph, call_builder(graph, function, name, arguments))


def _operator(function: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        if other is None or isinstance(other, str):
            return NotImplemented  # type: ignore[no-any-return]
        return _apply(function, other, self) if reflected else _apply(function, self, other)

    return method


def _operators(function: str) -> tuple[Callable[[Tensor, Operand], Tensor], ...]:
    return _operator(function), _operator(function, reflected=True)


def _index_entry(entry: object) -> object:
    if isinstance(entry, np.integer):
        return int(entry)
    if isinstance(entry, list | tuple) and not entry:
        return np.empty(0, np.int64)
    return entry


class Tensor:
    """A value in a `Graph`. It has a shape and a dtype, and gets data only when the graph runs.

    It has Python's arithmetic, bitwise and comparison operators, `@`, and NumPy's indexing.
    """

    __slots__ = ("__weakref__", "_graph", "_id")
    # Makes NumPy defer to our reflected operators.
    __array_ufunc__ = None

    def __init__(self, graph: Graph, value: int) -> None:
        if type(value) is not int or not 0 <= value < 2**31 or not hasattr(graph, "_native"):
            raise DTypeError("a Tensor comes from graph.placeholder, graph.constant or mg.asarray")
        self._graph = graph
        self._id = value

    @property
    def graph(self) -> Graph:
        """The graph that the tensor belongs to."""
        return self._graph

    @property
    def shape(self) -> tuple[int | str | None, ...]:
        """Each extent: a number, a placeholder's dimension name, or None. `mg.shape` has the values."""
        return self._graph._native.shape(self._id)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._graph._native.dtype(self._id)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, or None when the shape is not fixed."""
        extents = [extent for extent in self.shape if isinstance(extent, int)]
        return math.prod(extents) if len(extents) == self.ndim else None

    @property
    def device(self) -> None:
        """Always None: the device is chosen when the graph is compiled."""

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return _apply("permute_dims", self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return _apply("matrix_transpose", self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """As `mg.astype`."""
        return _apply("astype", self, dtype)

    def to_device(self, device: Device | str | None, /, *, stream: object = None) -> Tensor:
        """The tensor itself, for code written against the Array API: compiling chooses the device."""
        if device is not None:
            Device(device)
        return self

    def reshape(self, *shape: Shape) -> Tensor:
        """As `mg.reshape`; the sizes may also be separate arguments."""
        return _apply("reshape", self, shape[0] if len(shape) == 1 else shape)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return _apply("negative", self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return _apply("abs", self)

    def __invert__(self) -> Tensor:
        return _apply("bitwise_invert", self)

    def __getitem__(self, key: object) -> Tensor:
        entries = key if isinstance(key, tuple) else (key,)
        return _apply("subscript", self, [_index_entry(entry) for entry in entries], name="indexing")

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise DTypeError("a tensor cannot be changed; use mg.update_slice, mg.scatter_nd or mg.where")

    def __len__(self) -> int:
        shape = self.shape
        if not shape or not isinstance(shape[0], int):
            raise DTypeError(f"{self!r} has no fixed length; use mg.shape(x)[0] and mg.for_loop")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        len(self)
        return (Tensor(self._graph, value) for value in call_builder(self._graph, "unstack", None, (self, 0)))

    def __bool__(self) -> NoReturn:
        raise DTypeError(
            f"{self!r} has no value until the graph runs, so Python cannot branch on it; "
            "use mg.cond, mg.while_loop or mg.where"
        )

    def __index__(self) -> NoReturn:
        raise DTypeError(
            f"{self!r} has no value until the graph runs, so it cannot be a Python number; "
            "use mg.for_loop in place of range, or mg.astype to change its dtype"
        )

    __int__ = __float__ = __complex__ = __index__

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise DTypeError(f"{self!r} has no data until the graph runs; compile the graph and call it")

    __dlpack__ = __dlpack_device__ = __array__

    def __reduce__(self) -> NoReturn:
        raise DTypeError("a tensor cannot be pickled or copied; name it in graph.outputs and use the graph")

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and (not isinstance(api_version, str) or api_version not in _API_VERSIONS):
            raise UnsupportedError(f"the Array API versions are {list(_API_VERSIONS)}, not {api_version!r}")
        return sys.modules["mpsgraph"]

    def __repr__(self) -> str:
        extents = ", ".join("?" if extent is None else str(extent) for extent in self.shape)
        return f"Tensor({self.dtype.name}[{extents}])"
