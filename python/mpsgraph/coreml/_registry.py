"""The converter of each MIL op.

A converter's parameters are named as the op's are, and their annotations say what form each argument must
take. So an argument that a converter does not know is refused, never ignored.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

import mpsgraph as mg
from mpsgraph import FormatError, UnsupportedError, _ops
from mpsgraph._frontend.shapes import Extent, item

from ._program import Array, Block, DeclaredShape, Operation
from ._values import as_array, as_tensor, literal_content

Ints = list[int]
Tensors = list[mg.Tensor]
Values = list[Any]
# Integers that may be known only at run time.
Extents = list[Extent]

# Of a list that has an entry or two for each axis. Core ML's tensors have at most five.
_USUAL_LENGTHS = (2, 1, 3, 4, 5, 6, 8, 10)

_F = TypeVar("_F", bound=Callable[..., Any])
_CONVERTERS: dict[str, Converter] = {}


class Context(Protocol):
    """What a converter receives through a parameter named `context`."""

    graph: mg.Graph
    opset: int
    depth: int
    operation: Operation
    # False once a feed has given some tensor another rank than the program declares.
    shapes_are_declared: bool

    def run_block(self, block: Block, arguments: Values) -> Tensors: ...

    def declared_shape(self, argument: str | None = None) -> DeclaredShape:
        """What the program says of this op's argument, or else its result. The graph may know less."""


def _integers(value: Any) -> Array:
    array = as_array(value)
    if array.dtype.kind not in "iub":
        raise FormatError("must be integers")
    return array.reshape(-1)


def _single(items: Any) -> Any:
    if len(items) != 1:
        raise FormatError(f"must be one value, not {len(items)}")
    return items[0]


def _extents(value: Any) -> Extents:
    if not isinstance(value, mg.Tensor) or _ops.constant_value(value) is not None:
        return [int(extent) for extent in _integers(value)]
    flat = mg.reshape(value, (-1,))
    count = _ops.assume(_ops.extent(flat, 0), "the length of its list", _USUAL_LENGTHS)
    if count > 1024:
        raise UnsupportedError("must be short")
    return [item(flat[i]) for i in range(count)]


def _text(value: Any) -> str:
    content = literal_content(value)
    if not isinstance(content, str):
        raise FormatError("must be a string")
    return content


_FORMS: dict[str, Callable[[Any], Any]] = {
    "Any": lambda value: value,
    "Array": as_array,
    "Ints": lambda value: [int(number) for number in _integers(value)],
    "Extents": _extents,
    "Extent": lambda value: _single(_extents(value)),
    "int": lambda value: int(_single(_integers(value))),
    "bool": lambda value: bool(_single(_integers(value))),
    "float": lambda value: float(_single(np.ravel(as_array(value)))),
    "str": _text,
}


def _in_form(graph: mg.Graph, form: str, values: Values) -> Any:
    if form == "Values":
        return values
    if form == "Tensors":
        return [as_tensor(graph, value) for value in values]
    return as_tensor(graph, _single(values)) if form == "Tensor" else _FORMS[form](_single(values))


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]

    def __call__(self, context: Context, arguments: Mapping[str, Values]) -> Any:
        given: dict[str, Any] = {"context": context} if "context" in self.parameters else {}
        for name, values in arguments.items():
            if name not in self.parameters or name == "context":
                raise UnsupportedError(f"the argument {name!r} is not supported")
            form = self.parameters[name].annotation.removesuffix(" | None")
            try:
                given[name] = _in_form(context.graph, form, values)
            except (FormatError, UnsupportedError) as error:
                raise type(error)(f"the argument {name!r} {error}") from None
        for name, parameter in self.parameters.items():
            if name not in given and parameter.default is parameter.empty:
                raise FormatError(f"the argument {name!r} is missing")
        return self.function(**given)


def converts(*ops: str) -> Callable[[_F], _F]:
    """Registers a converter for the named ops, or for the op that it is named after."""

    def register(function: _F) -> _F:
        for op in ops or [function.__name__]:
            _CONVERTERS[op] = Converter(function, inspect.signature(function).parameters)
        return function

    return register


def converters() -> Mapping[str, Converter]:
    return _CONVERTERS


def op_names() -> list[str]:
    return sorted(converters())
