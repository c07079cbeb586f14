"""The sizes that an exported program was traced for. At any others, the model may take another path.

PyTorch states them as a range for each dimension, and as guards: Python expressions such as
`L['x'].size()[0] % 2 == 0`. Those are parsed here, and never executed.
"""

from __future__ import annotations

import ast
import functools
import operator
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, _ops

from ._converters.sizes import require

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: mg.logical_and,
    ast.Or: mg.logical_or,
    ast.Not: mg.logical_not,
    ast.Div: lambda x, y: x.astype(mg.float64) / y.astype(mg.float64),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"math.{name}": getattr(mg, name) for name in ("floor", "ceil", "trunc")},
    **dict.fromkeys(("float", "torch.sym_float"), lambda x: x.astype(mg.float64)),
    **dict.fromkeys(("max", "torch.sym_max"), lambda *xs: functools.reduce(mg.maximum, xs)),
    **dict.fromkeys(("min", "torch.sym_min"), lambda *xs: functools.reduce(mg.minimum, xs)),
    **{"abs": mg.abs, "round": mg.round, "torch._sym_sqrt": mg.sqrt},
}
# A graph has no strides. And PyTorch notes of many sizes that they are not 0 or 1, only to choose strides.
_OF_LAYOUT = re.compile(r"\.stride\(|\.storage_offset\(|( != [01]| > 1| >= 2)$|^([01] !=|1 <|2 <=) ")


def require_range(x: Tensor, axis: int, name: str, bounds: Any) -> None:
    """PyTorch says "at least 2" of any size, and allows less."""
    size = _ops.extent(x, axis)
    subject = f"the program was exported for an axis {axis} of {name!r} that is"
    with _ops.source(f"input {name!r}"):
        if bounds.lower > 2:
            require(size >= int(bounds.lower), f"{subject} at least {bounds.lower}")
        if bounds.upper < 2**62:
            require(size <= int(bounds.upper), f"{subject} at most {bounds.upper}")


def require_guard(guard: str, graph: mg.Graph, arguments: Sequence[Any]) -> None:
    """`arguments` are those of the program, flattened."""
    if _OF_LAYOUT.search(guard):
        return
    shown = re.sub(r"L\['(\w+)'\]", r"\1", guard)
    # Strict tracing names an argument by its position.
    inputs = {f"flat_args_{i}": x for i, x in enumerate(arguments) if isinstance(x, Tensor)} | {
        **graph.inputs
    }
    try:
        holds = _evaluate(ast.parse(guard, mode="eval").body, graph, inputs)
    except (LookupError, SyntaxError):
        warnings.warn(f"the program was exported for {shown}, which mpsgraph cannot check", stacklevel=2)
        return
    with _ops.source("the inputs"):
        require(holds, f"the program was exported for {shown}")


def _evaluate(expression: ast.expr, graph: mg.Graph, inputs: Mapping[str, Tensor]) -> Tensor:
    """Raises `LookupError` for what it does not know."""

    def apply(function: Callable[..., Tensor], *operands: ast.expr) -> Tensor:
        return function(*(_evaluate(operand, graph, inputs) for operand in operands))

    match expression:
        case ast.Constant(int() as number):
            return graph.constant(number)
        case ast.Constant(float() as number):
            return graph.constant(number, mg.float64)
        case ast.UnaryOp(op, operand):
            return apply(_OPERATORS[type(op)], operand)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return apply(_OPERATORS[type(op)], left, right)
        case ast.BoolOp(op, operands):
            return apply(lambda *xs: functools.reduce(_OPERATORS[type(op)], xs), *operands)
        case ast.Call(function, operands):
            return apply(_FUNCTIONS[ast.unparse(function)], *operands)
        case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(int() as axis)):
            return mg.shape(_input_at(source, inputs))[axis]
    return _input_at(expression, inputs)


def _input_at(source: ast.expr, inputs: Mapping[str, Tensor]) -> Tensor:
    """`L['xs'][0]` is the input `xs_0`, and `L['kwargs']['mask']` is `mask`."""
    root, *keys = re.findall(r"\w+", ast.unparse(source))
    for name in ("_".join(keys), "_".join(keys).lower(), "_".join(keys[1:])):
        if root == "L" and name in inputs:
            return inputs[name]
    raise LookupError
