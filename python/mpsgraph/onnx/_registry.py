"""The table of converters.

A converter is a function of the node and its inputs. Its keyword-only parameters are the attributes that
it understands: their annotations give the types that a file must use, and any other attribute is refused
rather than ignored. An attribute whose other values it cannot honour is listed in `only`, with its default.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import onnx

from mpsgraph import UnsupportedError

DEFAULT_DOMAIN = ""
MICROSOFT = "com.microsoft"

_A = onnx.AttributeProto
_ATTRIBUTE_TYPES = {
    "int": _A.INT,
    "float": _A.FLOAT,
    "str": _A.STRING,
    "Sequence[int]": _A.INTS,
    "Sequence[float]": _A.FLOATS,
    "Sequence[str]": _A.STRINGS,
    "TensorProto": _A.TENSOR,
    "SparseTensorProto": _A.SPARSE_TENSOR,
    "GraphProto": _A.GRAPH,
    "TypeProto": _A.TYPE_PROTO,
}
_HAS_VARARGS = 0x04

Function = TypeVar("Function", bound=Callable[..., Any])


def _refusing_other_values(function: Callable[..., Any], only: Mapping[str, Any]) -> Callable[..., Any]:
    def convert(*operands: Any, **attributes: Any) -> Any:
        for name, supported in only.items():
            if (value := attributes.pop(name, supported)) != supported:
                raise UnsupportedError(f"{name}={value!r} is not supported, only {supported!r}")
        return function(*operands, **attributes)

    return convert


class Converter:
    def __init__(
        self,
        function: Callable[..., Any],
        tensors_only: bool,
        options_of: Iterable[Any],
        only: Mapping[str, int | float | str],
    ) -> None:
        self.function = _refusing_other_values(function, only) if only else function
        self.tensors_only = tensors_only
        code = function.__code__
        positional = code.co_argcount - 1
        self.min_inputs = positional - len(function.__defaults__ or ())
        self.max_inputs = None if code.co_flags & _HAS_VARARGS else positional
        self.attribute_types = {name: _ATTRIBUTE_TYPES[type(value).__name__] for name, value in only.items()}
        self.defaults: dict[str, Any] = dict(only)
        self.required_attributes: set[str] = set()
        for source in (function, *options_of):
            code = source.__code__
            self.defaults |= source.__kwdefaults__ or {}
            for name in code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]:
                annotation = source.__annotations__[name].removesuffix(" | None")
                self.attribute_types[name] = _ATTRIBUTE_TYPES[annotation]
                if name not in (source.__kwdefaults__ or ()):
                    self.required_attributes.add(name)


CONVERTERS: dict[tuple[str, str], Converter] = {}


def converts(
    *op_types: str,
    domain: str = DEFAULT_DOMAIN,
    tensors_only: bool = True,
    options_of: Any = (),
    only: Mapping[str, int | float | str] | None = None,
) -> Callable[[Function], Function]:
    """Registers a converter. Its `**options` take the keyword-only parameters of `options_of`.

    That is one function, or a tuple of those that the options pass through.
    """
    sources = options_of if isinstance(options_of, tuple) else (options_of,)

    def register(function: Function) -> Function:
        converter = Converter(function, tensors_only, sources, only or {})
        for op_type in op_types:
            CONVERTERS[domain, op_type] = converter
        return function

    return register
