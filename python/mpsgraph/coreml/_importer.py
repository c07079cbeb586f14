"""Builds a graph from a MIL function."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import replace
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import FormatError, UnsupportedError
from mpsgraph._frontend.converting import InvalidNodeError, converting
from mpsgraph._frontend.refusals import AlreadyRefusedError, Refusals, Refused

from ._program import (
    Block,
    DeclaredShape,
    Default,
    Function,
    Literal,
    Operation,
    Type,
    Variable,
    has_dtype,
    numpy_dtype,
)
from ._registry import Tensors, Values, converters
from ._values import State, as_tensor


def import_function(function: Function) -> mg.Graph:
    try:
        return _Importer(function).run()
    except InvalidNodeError as error:
        raise FormatError(str(error)) from None


class _Importer:
    def __init__(self, function: Function) -> None:
        self.graph = mg.Graph()
        self.opset = function.opset
        self.depth = 0
        self.shapes_are_declared = True
        self.operation = Operation("", {}, [])
        self._body = function.body
        self._defaults = function.defaults
        self._types: ChainMap[str, Type] = ChainMap()
        self._scope: ChainMap[str, Any] = ChainMap()
        self._converters = converters()
        self._refusals = Refusals()

    def run(self) -> mg.Graph:
        for parameter in self._body.parameters:
            self._add_input(parameter)
        self._run_operations(self._body)
        self._refusals.raise_if_any("the Core ML program")
        outputs = dict(zip(self._body.results, self._results(self._body), strict=True))
        states = {name: value.tensor for name, value in self._scope.items() if isinstance(value, State)}
        self.graph.outputs = outputs | states
        return self.graph

    def run_block(self, block: Block, arguments: Values) -> Tensors:
        if len(arguments) != len(block.parameters):
            raise FormatError(f"a block takes {len(block.parameters)} values, not {len(arguments)}")
        outer, types, operation = self._scope, self._types, self.operation
        self._types = types.new_child({parameter.name: parameter.type for parameter in block.parameters})
        self._scope = outer.new_child({p.name: a for p, a in zip(block.parameters, arguments, strict=True)})
        self.depth += 1
        try:
            self._run_operations(block)
            return self._results(block)
        finally:
            self._scope, self._types, self.operation = outer, types, operation
            self.depth -= 1

    def declared_shape(self, argument: str | None = None) -> DeclaredShape:
        if not self.shapes_are_declared:
            return None
        if argument is None:
            return self.operation.results[0].type.shape
        given = self.operation.arguments[argument][0]
        return self._types[given].shape if isinstance(given, str) else None

    def _add_input(self, parameter: Variable) -> None:
        name, declared = parameter.name, parameter.type
        if name in self._scope:
            raise FormatError(f"two inputs are named {name!r}")
        self._types[name] = declared
        self._scope[name] = value = self._placeholder(declared, name)
        if isinstance(value, Refused):
            self._refusals.add(f"input {name!r}", "an input must be a numeric tensor of known rank")
        elif declared.kind == "state":
            self._scope[name] = State(value)
        elif name in self._defaults:
            self._make_optional(name, value, self._defaults[name])

    def _make_optional(self, name: str, tensor: mg.Tensor, default: Default) -> None:
        fixed = tuple(extent for extent in tensor.shape if isinstance(extent, int))
        shape = fixed if fixed == tensor.shape else default.shape
        if len(shape) != tensor.ndim:
            return  # the program does not say how large the default is, so the input must be fed
        try:
            with np.errstate(over="ignore", invalid="raise"):
                self.graph._set_default(name, np.full(shape, default.value, tensor.dtype.dtype))
        except MemoryError:
            raise mg.OutOfMemoryError(f"the default of input {name!r} does not fit in memory") from None
        except (ValueError, ArithmeticError) as error:
            raise FormatError(f"the default of input {name!r} is invalid: {error}") from None

    def _placeholder(self, declared: Type, name: str | None = None) -> Any:
        if declared.shape is None or not has_dtype(declared.element):
            return Refused()
        try:
            return self.graph.placeholder(declared.shape, numpy_dtype(declared.element), name=name)
        except (mg.Error, OverflowError) as error:
            raise FormatError(f"the type of {name or 'a result'} is invalid: {error}") from None

    def _look_up(self, argument: str | Literal) -> Any:
        if isinstance(argument, Literal):
            return argument
        if argument not in self._scope:
            raise FormatError(f"{argument!r} is not defined")
        if isinstance(self._scope[argument], Refused):
            raise AlreadyRefusedError
        return self._scope[argument]

    def _results(self, block: Block) -> Tensors:
        results = []
        for name in block.results:
            value = self._look_up(name)
            try:
                results.append(as_tensor(self.graph, value))
            except (FormatError, UnsupportedError) as error:
                raise type(error)(f"the result {name!r} {error}") from None
        return results

    def _run_operations(self, block: Block) -> None:
        for operation in block.operations:
            results = self._convert_or_refuse(operation)
            if results is None:
                # Inputs of the declared types let the search for unsupported ops go on.
                results = [self._placeholder(result.type) for result in operation.results]
                self._refuse_unknown_ops(operation)
            for variable, value in zip(operation.results, results, strict=True):
                if variable.name in self._scope.maps[0]:
                    raise InvalidNodeError(f"{operation}: {variable.name!r} is defined twice")
                self._scope[variable.name], self._types[variable.name] = value, variable.type

    def _refuse_unknown_ops(self, operation: Operation) -> None:
        if operation.op not in self._converters:
            self._refusals.add(str(operation), "the op is not supported")
        for block in operation.blocks:
            for inner in block.operations:
                self._refuse_unknown_ops(inner)

    def _convert_or_refuse(self, operation: Operation) -> Values | None:
        if operation.op not in self._converters:
            return None
        try:
            with converting(str(operation)):
                return self._convert(operation)
        except UnsupportedError as error:
            self._refusals.add(str(operation), error)
        except AlreadyRefusedError:
            pass
        except InvalidNodeError:
            # What stands in for a refused op's result may be the cause.
            if not self._refusals:
                raise
        return None

    def _convert(self, operation: Operation) -> Values:
        self.operation = operation
        arguments = {
            name: [self._look_up(item) for item in items] for name, items in operation.arguments.items()
        }
        converted = self._converters[operation.op](self, arguments)
        results = list(converted) if isinstance(converted, list | tuple) else [converted]
        if len(results) != len(operation.results):
            raise FormatError(f"the op has {len(results)} results, not {len(operation.results)}")
        types = [result.type for result in operation.results]
        types = types if self.shapes_are_declared else [replace(declared, shape=None) for declared in types]
        return list(map(_as_declared, results, types))


def _as_declared(value: Any, declared: Type) -> Any:
    """Converters may leave a result in a wider dtype, such as int64 for an index."""
    if not isinstance(value, mg.Tensor) or declared.kind != "tensor" or not has_dtype(declared.element):
        return value
    if declared.shape is not None and not (
        len(declared.shape) == value.ndim
        and all(a == b for a, b in zip(declared.shape, value.shape, strict=True) if type(a) is type(b) is int)
    ):
        raise FormatError(
            f"the result has the shape {list(value.shape)}, not the declared {list(declared.shape)}"
        )
    return mg.astype(value, numpy_dtype(declared.element))
