"""The converter of each ATen op.

A converter takes a `Node` and then the op's own arguments, with tensors of ours in place of PyTorch's. A size
that is symbolic is an int64 tensor of rank 0. The importer casts each result to the dtype that PyTorch gives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

import mpsgraph as mg
from mpsgraph import Tensor

from ._tensors import Example, example_dtype, shape_of

Scalar = Tensor | float
Converter = Callable[..., Any]

_F = TypeVar("_F", bound=Converter)
_CONVERTERS: dict[str, Converter] = {}


@dataclass(frozen=True)
class Node:
    fx: torch.fx.Node
    graph: mg.Graph
    # What each earlier node has become.
    values: Mapping[torch.fx.Node, Any]
    # Converts the body of a branch or a loop, on these arguments.
    inline: Callable[[torch.fx.GraphModule, Sequence[Any]], list[Any]]

    @property
    def name(self) -> str:
        return op_name(self.fx.target).partition(".")[0]

    @property
    def example(self) -> Example:
        """Of the first result."""
        value = self.fx.meta["val"]
        return value[0] if isinstance(value, list | tuple) else value

    @property
    def dtype(self) -> mg.DType:
        return example_dtype(self.example)

    @property
    def shape(self) -> list[int | str]:
        return shape_of(self.example)

    def argument_example(self, position: int) -> Example:
        argument = self.fx.args[position]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument

    def wants(self, position: int) -> bool:
        """Whether one of several results is used."""
        return any(user.args[1] == position and user.users for user in self.fx.users)

    def cast(self, value: Scalar, dtype: mg.DType | None = None) -> Tensor:
        """A tensor or a number in a dtype, by default the result's. A number wraps or overflows, as in C."""
        dtype = dtype or self.dtype
        if isinstance(value, Tensor):
            return value if value.dtype == dtype else value.astype(dtype)
        if isinstance(value, complex):
            raise mg.UnsupportedError("complex numbers are not supported")
        with np.errstate(all="ignore"):
            return self.graph.constant(np.array(value).astype(dtype.dtype))


@functools.cache
def op_name(target: Any) -> str:
    """Such as "add.Tensor" for ATen, "prims::iota.default" for another library, "python::mul" or "cond"."""
    if isinstance(target, torch._ops.OpOverload):
        return f"{target.namespace}::{target.__name__}".removeprefix("aten::")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return str(target.name())
    return f"python::{getattr(target, '__name__', target)}"


def converts(*ops: str) -> Callable[[_F], _F]:
    """Registers a converter for the named ops, or for the op that it is named after.

    A name without an overload stands for all overloads that write to none of their arguments.
    """

    def register(function: _F) -> _F:
        _CONVERTERS.update(dict.fromkeys(ops or [function.__name__], function))
        return function

    return register


def converter_for(target: Any) -> Converter | None:
    if isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable:
        return None
    name = op_name(target)
    return _CONVERTERS.get(name) or _CONVERTERS.get(name.partition(".")[0])


def with_an_axis(x: Tensor) -> Tensor:
    """PyTorch lets axis 0 or -1 name a scalar. The importer takes the added axis off the result again."""
    return x if x.ndim else x.reshape(1)
