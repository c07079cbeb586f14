"""The graph: its sources, its named inputs and outputs, composition, and how functions add nodes to one."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._cases import Case
from ._core import DTypeError, Error, ShapeError, TensorData
from ._executable import DICT, LIST, SINGLE, TUPLE, Executable
from ._files import checked_path
from ._memory import reporting_memory
from ._tensor import DTypeLike, Operand, Shape, Tensor, call_builder, find_graph, refusal

_MAX_RANK = 16
_serial_numbers = itertools.count()
# An optional input's default is a constant output, named with this and the input's name, that `outputs`
# hides. So it travels with the graph through text, files and pickles.
_DEFAULT_PREFIX = "mpsgraph.default."


class Relocate(BaseException):
    """A loop or branch that started from constants alone has met a tensor, and must move to its graph."""

    def __init__(self, source: Graph, target: Graph) -> None:
        self.source = source
        self.target = target


def _host_data(value: object) -> Any:
    """An object that `TensorData` reads without guessing."""
    if isinstance(value, np.ndarray | TensorData) or hasattr(value, "__dlpack__"):
        return value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise refusal(ShapeError, f"cannot make a tensor of this {type(value).__name__}: {error}") from None
    if array.dtype.kind in "OUS":
        raise refusal(
            DTypeError, f"expected a tensor, an array or a 64-bit number, not {type(value).__name__}"
        )
    return array


def _writing_back(name: str) -> Callable[..., Any]:
    def method(self: _Outputs, *args: Any, **kwargs: Any) -> Any:
        edited = dict(self._graph.outputs)
        result = getattr(edited, name)(*args, **kwargs)
        self._graph.outputs = edited
        dict.clear(self)
        dict.update(self, self._graph.outputs)
        return self if result is edited else result

    return method


class _Outputs(dict[str, Tensor]):
    """A graph's outputs. Editing the dict edits the graph."""

    _graph: Graph
    __setitem__ = _writing_back("__setitem__")
    __delitem__ = _writing_back("__delitem__")
    __ior__ = _writing_back("__ior__")
    clear = _writing_back("clear")
    pop = _writing_back("pop")
    popitem = _writing_back("popitem")
    setdefault = _writing_back("setdefault")
    update = _writing_back("update")


class Graph:
    """A computation that is described once and compiled whole.

    Make tensors with `placeholder`, `constant`, `arange` and `full`, combine them with operators and the
    functions of `mpsgraph` and `mpsgraph.nn`, then `compile`. Every node is checked as it is added.
    """

    _tensor_type = Tensor

    def __init__(self) -> None:
        self._native = _core.Graph()
        # A free graph holds only constants, so its tensors can be copied into any graph that they meet.
        self._is_free = False
        self._open_regions = 0
        # Set by an importer that had to assume a rank.
        self._case: Case[Graph] | None = None
        self._input_names: set[str] = set()
        self._serial_number = next(_serial_numbers)
        # Weak, because a cycle would keep the weights alive until the next collection.
        self._named: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    @classmethod
    def _from_native(cls, native: _core.Graph) -> Graph:
        graph = cls()
        graph._native = native
        graph._input_names = set(native.inputs())
        return graph

    @classmethod
    def _free(cls) -> Graph:
        graph = cls()
        graph._is_free = True
        return graph

    def placeholder(
        self, shape: Sequence[int | str | None] | int, dtype: DTypeLike, name: str | None = None
    ) -> Tensor:
        """Adds an input, by default named `input0`, `input1`, ...

        A dimension is a number, a name (equal names must be fed equal extents), or None for any extent.
        """
        self._require_top_level("add a placeholder")
        if isinstance(shape, str) or shape is None:
            raise refusal(DTypeError, f"placeholder: a shape is a sequence, such as ({shape!r},)")
        is_one = isinstance(shape, int | np.integer)
        dims = tuple(itertools.islice([shape] if is_one else shape, _MAX_RANK + 1))  # type: ignore[arg-type]
        if name is None:
            name = f"input{len(self._input_names)}"
            while name in self._input_names:
                name += "_"
        (tensor,) = build_list(".placeholder", dims, dtype, name, name="placeholder", graph=self)
        self._input_names.add(name)
        self._is_free = False
        return self._named.setdefault(tensor._id, tensor)

    @reporting_memory
    def constant(self, value: Operand, dtype: DTypeLike | None = None) -> Tensor:
        """Adds a constant. Dense, read-only memory is shared, unless it is a view of writable memory.

        An array keeps its dtype. Python's floats become float32, and its integers int64.
        """
        is_plain = type(value) in (int, float, list, tuple)
        # Python's numbers go straight to a given dtype, so that they are range-checked and round only once.
        data: Any = value if is_plain and dtype is not None else _host_data(value)
        if is_plain and dtype is None and data.dtype == np.float64:
            dtype = _core.float32
        return Tensor(self, self._native.add_constant(data, dtype))

    def arange(
        self, start: Operand, stop: Operand | None = None, step: Operand = 1, dtype: DTypeLike | None = None
    ) -> Tensor:
        """Evenly spaced values in [start, stop), as NumPy's. Any of the three may be a one-element tensor."""
        if stop is None:
            start, stop = 0, start
        bounds = [bound.item() if isinstance(bound, np.generic) else bound for bound in (start, stop, step)]
        return build("arange", None, *bounds, dtype, graph=self)

    def full(self, shape: Shape, value: Operand, dtype: DTypeLike | None = None) -> Tensor:
        """A tensor filled with one value. The sizes and the value may be tensors."""
        return build("full", None, shape, value, dtype, graph=self)

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The placeholders by name, in the order they were added."""
        return self._tensors(self._native.inputs())

    @property
    def outputs(self) -> dict[str, Tensor]:
        """The results by name. Assign a dict, or a tensor or list to be named `output0`, `output1`, ..."""
        outputs = _Outputs(self._tensors(self._output_ids()))
        outputs._graph = self
        return outputs

    @outputs.setter
    def outputs(self, outputs: Mapping[str, Tensor] | Sequence[Tensor] | Tensor) -> None:
        self._require_top_level("set the outputs")
        if not isinstance(outputs, Mapping):
            tensors: Sequence[Any] = outputs if isinstance(outputs, list | tuple) else [outputs]
            outputs = {f"output{position}": tensor for position, tensor in enumerate(tensors)}
        owned = {name: self._own_output(tensor) for name, tensor in outputs.items()}
        defaults = {n: v for n, v in self._native.outputs().items() if n.startswith(_DEFAULT_PREFIX)}
        build_list(".outputs", owned | self._tensors(defaults), name="outputs", graph=self)
        self._named.update((tensor._id, tensor) for tensor in owned.values())

    def compile(
        self, outputs: Mapping[str, Tensor] | Sequence[Tensor] | Tensor | None = None, **options: Any
    ) -> Executable:
        """Compiles a tensor, a list or a dict of them, by default `self.outputs`, as `mg.compile` does."""
        self._require_top_level("compile")
        structure = DICT
        if outputs is None:
            ids = self._output_ids()
        elif isinstance(outputs, Mapping):
            ids = {name: self._own_output(tensor)._id for name, tensor in outputs.items()}
            if not all(isinstance(name, str) for name in ids):
                raise DTypeError(f"the names of outputs must be strings, not {list(ids)}")
        else:
            structure = LIST if isinstance(outputs, list) else TUPLE if isinstance(outputs, tuple) else SINGLE
            tensors: Any = [outputs] if structure == SINGLE else outputs
            ids = {f"output{i}": self._own_output(tensor)._id for i, tensor in enumerate(tensors)}
        return Executable(self._native, ids, structure, options, self._defaults())

    def __call__(self, /, *tensors: Operand, **by_name: Operand) -> dict[str, Tensor]:
        """Inlines this graph into the tensors' graph, sharing its weights, and returns its outputs."""
        names = list(self._native.inputs())
        by_name = {n: v for n, v in self._defaults().items() if n in names[len(tensors) :]} | by_name
        output_names = self._output_ids()
        if not output_names:
            raise refusal(Error, "the graph has no outputs; assign graph.outputs before calling it")
        if sorted([*names[: len(tensors)], *by_name]) != sorted(names) or len(tensors) > len(names):
            raise refusal(
                Error,
                f"the graph takes each of {names} once, "
                f"but got {len(tensors)} by position and {list(by_name)} by name",
            )
        arguments = [*tensors, *(by_name[name] for name in names[len(tensors) :])]
        results = build_list(".call", self._native, arguments, name="call", graph=graph_for(arguments))
        named = dict(zip(self._native.outputs(), results, strict=True))
        return {name: named[name] for name in output_names}

    def dump(self) -> str:
        """The whole graph, weights included, as MLIR-style text that `mg.parse` reads back."""
        self._require_top_level("dump the graph")
        return _core.dump_graph(self._native, False)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return _core.graph_to_dot(self._native)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one `.mpsg` file for `mg.load`. If that fails, an older file at the path stays whole."""
        self._require_top_level("save the graph")
        _core.save_graph(self._native, os.fsencode(checked_path(path)))

    def __reduce__(self) -> tuple[Callable[[bytes], Graph], tuple[bytes]]:
        self._require_top_level("pickle the graph")
        return Graph._from_bytes, (_core.graph_to_bytes(self._native),)

    @classmethod
    def _from_bytes(cls, data: bytes) -> Graph:
        return cls._from_native(_core.graph_from_bytes(data))

    def _repr_svg_(self) -> str | None:
        from ._notebook import picture

        return picture(self._native)

    def _repr_html_(self) -> str | None:
        from ._notebook import listing

        return listing(self._native)

    def __repr__(self) -> str:
        return f"Graph(inputs={self.inputs}, outputs={self.outputs}, nodes={self._native.node_count()})"

    def _tensors(self, values: dict[str, int]) -> dict[str, Tensor]:
        return {name: self._named.setdefault(value, Tensor(self, value)) for name, value in values.items()}

    def _output_ids(self) -> dict[str, int]:
        return {n: v for n, v in self._native.outputs().items() if not n.startswith(_DEFAULT_PREFIX)}

    def _defaults(self) -> dict[str, NDArray[Any]]:
        """What each optional input is when it is not fed."""
        outputs = self._native.outputs()
        values = {name: outputs.get(_DEFAULT_PREFIX + name) for name in self._native.inputs()}
        arrays = {name: self._native.constant(value) for name, value in values.items() if value is not None}
        return {name: array for name, array in arrays.items() if array is not None}

    def _set_default(self, name: str, value: NDArray[Any]) -> None:
        """Makes an input optional."""
        outputs = self._tensors(self._native.outputs()) | {_DEFAULT_PREFIX + name: self.constant(value)}
        build_list(".outputs", outputs, name="outputs", graph=self)

    def _require_top_level(self, action: str) -> None:
        if self._open_regions:
            raise refusal(Error, f"cannot {action} inside a branch or a loop body")

    def _own_output(self, tensor: object) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise refusal(DTypeError, f"an output must be a Tensor, not {type(tensor).__name__}")
        return self._own(tensor)

    def _outranks(self, other: Graph) -> bool:
        """Whether tensors of the two should meet here. Outer regions host inner ones, and copying costs."""
        if not other._is_free or not self._is_free:
            return other._is_free
        if self._open_regions and other._open_regions:
            return self._serial_number < other._serial_number
        if self._open_regions or other._open_regions:
            return self._open_regions > 0
        return self._native.node_count() > other._native.node_count()

    def _own(self, tensor: Tensor) -> Tensor:
        other = tensor._graph
        if other is self:
            return tensor
        if other._is_free and not other._open_regions:
            return Tensor(self, self._native.import_value(other._native, tensor._id))
        if other._is_free and self._outranks(other):
            raise Relocate(other, self)
        if self._is_free and self._open_regions:
            raise Relocate(self, other)
        raise refusal(Error, f"{tensor!r} belongs to another graph; call that graph to inline it here")

    @reporting_memory
    def _adopt(self, value: Any) -> Tensor | NDArray[np.float64]:
        """Any operand as a tensor of this graph, or as a dense float64 array, which is weak."""
        if isinstance(value, Tensor):
            return self._own(value)
        if isinstance(value, list | tuple) and find_graph(value) is not None:
            return build("stack", value, 0, graph=self)
        data = _host_data(value)
        if isinstance(data, np.ndarray) and data.dtype.type is np.float64:
            return np.asarray(data, np.float64, order="C")
        return self.constant(data)


def graph_for(values: Sequence[object]) -> Graph:
    """The graph that a call with these arguments adds to: a new free one when none of them is a tensor."""
    return find_graph(values) or Graph._free()


def build(function: str, *arguments: object, name: str | None = None, graph: Graph | None = None) -> Tensor:
    """Calls a native builder function. Errors are reported under `name`."""
    graph = graph or graph_for(arguments)
    return Tensor(graph, call_builder(graph, function, name, arguments))


def build_list(
    function: str, *arguments: object, name: str | None = None, graph: Graph | None = None
) -> list[Tensor]:
    """As `build`, for a function with several results."""
    graph = graph or graph_for(arguments)
    return [Tensor(graph, value) for value in call_builder(graph, function, name, arguments)]
