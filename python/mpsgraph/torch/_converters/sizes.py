"""Sizes and other Python numbers that only a run knows, and the checks that PyTorch makes on them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import Extent, is_float, product

from .._registry import Node, Scalar, converts
from .._tensors import size_of

_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs")},
    **{name: getattr(operator, name) for name in ("and_", "or_", "xor", "lshift", "rshift")},
    **{name: getattr(mg, name) for name in ("floor", "ceil", "trunc", "round")},
    **{f"_sym_{name}": getattr(mg, name) for name in ("sqrt", "log2", "sin", "cos", "tan", "tanh")},
    **{"sym_max": mg.maximum, "sym_min": mg.minimum, "sym_not": mg.logical_not},
    **{"sym_float": mg.positive, "sym_int": mg.trunc},
}


@converts(*(f"python::{name}" for name in _ARITHMETIC))
def arithmetic(node: Node, *operands: Scalar) -> Tensor:
    is_real = node.dtype == mg.float64 or any(
        is_float(x) if isinstance(x, Tensor) else isinstance(x, float) for x in operands
    )
    function = _ARITHMETIC[node.name.removeprefix("python::")]
    return node.cast(function(*(node.cast(x, mg.float64 if is_real else mg.int64) for x in operands)))


@converts("python::sym_sum")
def sym_sum(node: Node, *terms: Any) -> Tensor:
    return node.cast(functools.reduce(operator.add, terms[0] if isinstance(terms[0], Sequence) else terms))


@converts("python::sym_ite")
def sym_ite(node: Node, condition: Scalar, if_true: Scalar, if_false: Scalar) -> Tensor:
    return mg.where(node.cast(condition, mg.bool), node.cast(if_true), node.cast(if_false))


@converts("sym_size.int")
def sym_size(node: Node, x: Tensor, dim: int) -> Extent:
    return _ops.extent(x, dim)


@converts()
def sym_numel(node: Node, x: Tensor) -> Extent:
    return product(_ops.extents(x))


@converts("sym_stride.int", "sym_storage_offset")
def place_in_memory(node: Node, x: Tensor, dim: int | None = None) -> int:
    if not isinstance(number := size_of(node.example), int):
        raise mg.UnsupportedError("a graph's tensors have no strides")
    return number


@converts("_local_scalar_dense")
def item(node: Node, x: Tensor) -> Tensor:
    # A float stays as narrow as it is, since Metal has no float64.
    return (x if is_float(x) else node.cast(x)).reshape(())


def require(condition: Tensor | bool, reason: str) -> None:
    if isinstance(condition, Tensor):
        _ops.primitive("assume", [condition.astype(mg.bool).astype(mg.int64).reshape(1), [1]], reason=reason)
    elif not condition:
        raise mg.ShapeError(reason)


@converts("_assert_scalar", "_assert_async")
def check(node: Node, condition: Tensor | bool, message: str = "an assertion of the model failed") -> None:
    require(condition, message)


@converts("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(node: Node, size: Extent, *, min: int | None = None, max: int | None = None) -> None:
    if min is not None:
        require(size >= min, f"the model needs a value of at least {min}")
    if max is not None:
        require(size <= max, f"the model needs a value of at most {max}")


@converts("_assert_tensor_metadata")
def checked_when_traced(node: Node, *arguments: Any, **options: Any) -> None:
    """A graph's dtypes are fixed, and it has no strides."""
