"""Reads a program that coremltools' MIL builder holds in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._program import (
    Block,
    Default,
    Function,
    Literal,
    Operation,
    Type,
    Variable,
    check_block_depth,
    choose_function,
    has_dtype,
    numpy_dtype,
)


def read_function(program: Any, name: str | None) -> Function:
    default = getattr(program, "default_function_name", "")
    function = program.functions[choose_function(list(program.functions), name, default)]
    # The targets are numbered as versions of the model specification, in which iOS 15 is 6.
    opset = int(function.opset_version or 6) + 9
    defaults = {
        given.name: Default(given.default_value.item(0), given.default_value.shape)
        for given in function.input_types
        if getattr(given, "default_value", None) is not None
    }
    return Function(opset, _Reader().block(function, function.inputs.values(), 0), defaults)


def _type(variable: Any) -> Type:
    from coremltools.converters.mil.mil import types

    declared = variable.sym_type
    if types.is_list(declared) or types.is_dict(declared):
        return Type("list" if types.is_list(declared) else "dict")
    kind, declared = ("state", declared.wrapped_type()) if types.is_state(declared) else ("tensor", declared)
    if not types.is_tensor(declared):
        return Type(kind, types.builtin_to_string(declared), ())
    # A symbol's name stays, as a named dimension; one with a star stands for any number of axes.
    shape = tuple(int(dim) if str(dim).isdigit() else str(dim) for dim in declared.get_shape())
    ranked = not any(str(dim).startswith("*") for dim in shape)
    return Type(kind, types.builtin_to_string(declared.get_primitive()), shape if ranked else None)


def _literal(variable: Any) -> Literal:
    element, value = _type(variable).element, variable.val
    if has_dtype(element):
        return Literal(np.array(value, numpy_dtype(element)), element)
    # A list keeps its items in `ls`.
    return Literal(np.asarray(getattr(value, "ls", value)).tolist(), element)


class _Reader:
    """Variables in different blocks may share a name, so each is given one of its own."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._taken: set[str] = set()

    def _name(self, variable: Any) -> str:
        if id(variable) not in self._names:
            name = (
                variable.name if variable.name not in self._taken else f"{variable.name}_{len(self._taken)}"
            )
            self._names[id(variable)] = name
            self._taken.add(name)
        return self._names[id(variable)]

    def _variable(self, variable: Any) -> Variable:
        return Variable(self._name(variable), _type(variable))

    def block(self, block: Any, inputs: Any, depth: int) -> Block:
        check_block_depth(depth)
        parameters = [self._variable(parameter) for parameter in inputs]
        results = [self._name(result) for result in block.outputs]
        return Block(
            parameters, [self._operation(operation, depth) for operation in block.operations], results
        )

    def _operation(self, source: Any, depth: int) -> Operation:
        operation = Operation(source.op_type, {}, [self._variable(result) for result in source.outputs])
        if source.op_type == "const":
            operation.arguments["val"] = [_literal(source.outputs[0])]
            return operation
        for name, given in source.inputs.items():
            if not name.startswith("_"):
                variables = given if isinstance(given, list | tuple) else [given]
                operation.arguments[name] = [self._name(variable) for variable in variables]
        operation.blocks = [self.block(block, block.inputs, depth + 1) for block in source.blocks]
        return operation
