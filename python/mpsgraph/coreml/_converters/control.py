"""Control flow, state, and lists, which become tensors with a leading axis."""

from __future__ import annotations

from typing import Any

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import Extent

from .._program import Literal, numpy_dtype
from .._registry import Context, Tensors, Values, converts
from .._values import State, as_array


@converts()
def cond(context: Context, pred: Tensor) -> Tensors:
    if_true, if_false = context.operation.blocks
    results = mg.cond(
        pred, lambda: tuple(context.run_block(if_true, [])), lambda: tuple(context.run_block(if_false, []))
    )
    return list(results)


@converts()
def while_loop(context: Context, loop_vars: Tensors) -> Tensors:
    condition, body = context.operation.blocks

    def goes_on(values: tuple[Tensor, ...]) -> Tensor:
        (result,) = context.run_block(condition, list(values))
        return result

    return list(
        mg.while_loop(goes_on, lambda values: tuple(context.run_block(body, list(values))), tuple(loop_vars))
    )


def _state(value: Any) -> State:
    if not isinstance(value, State):
        raise FormatError("the input is not a state")
    return value


@converts()
def read_state(input: Any) -> Tensor:
    return _state(input).tensor


@converts()
def write_state(context: Context, input: Any, data: Tensor) -> Tensors:
    if context.depth > 0:
        raise UnsupportedError("state cannot be written inside control flow")
    _state(input).tensor = data
    return []


@converts()
def coreml_update_state(context: Context, state: Any, value: Tensor) -> Tensor:
    write_state(context, state, value)
    return value


@converts()
def make_list(
    context: Context,
    elem_shape: Values,
    init_length: Extent = 1,
    dynamic_length: bool = True,
    dtype: str = "fp32",
) -> Tensor:
    if any(isinstance(extent, Literal) and extent.element == "string" for extent in elem_shape):
        raise UnsupportedError("a list's elements must have a static shape")
    shape = [extent for given in elem_shape for extent in as_array(given).reshape(-1).tolist()]
    return context.graph.full([init_length, *shape], 0, numpy_dtype(dtype))


@converts()
def list_length(ls: Tensor) -> Tensor:
    return mg.shape(ls)[0]


@converts()
def list_read(ls: Tensor, index: Tensor) -> Tensor:
    return mg.take(ls, mg.reshape(index, ()), axis=0)


@converts()
def list_gather(ls: Tensor, indices: Tensor) -> Tensor:
    return mg.take(ls, indices, axis=0)


@converts()
def list_scatter(ls: Tensor, indices: Tensor, value: Tensor) -> Tensor:
    # The -1 gives a maximum when there are no indices.
    last = mg.max(_ops.pad(indices, [1], [0], value=-1))
    missing = mg.maximum(last + 1 - _ops.extent(ls, 0), 0)
    grown = _ops.pad(ls, [0] * ls.ndim, [missing, *[0] * (ls.ndim - 1)])
    return mg.scatter_nd(grown, indices[:, None], value)


@converts()
def list_write(ls: Tensor, index: Tensor, value: Tensor) -> Tensor:
    return list_scatter(ls, mg.reshape(index, (1,)), value[None])
