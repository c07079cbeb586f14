"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import repeat, store_row

from .._registry import Node, converts

Values = Sequence[Any]


def _tensors(node: Node, values: Values) -> tuple[Tensor, ...]:
    return tuple(value if isinstance(value, Tensor) else node.graph.constant(value) for value in values)


@converts()
def cond(node: Node, predicate: Any, if_true: GraphModule, if_false: GraphModule, operands: Values) -> Any:
    return mg.cond(
        node.cast(predicate, mg.bool),
        lambda: _tensors(node, node.inline(if_true, operands)),
        lambda: _tensors(node, node.inline(if_false, operands)),
    )


@converts()
def while_loop(
    node: Node, condition: GraphModule, body: GraphModule, carried: Values, constant: Values
) -> Any:
    return mg.while_loop(
        lambda state: node.cast(node.inline(condition, [*state, *constant])[0], mg.bool),
        lambda state: _tensors(node, node.inline(body, [*state, *constant])),
        _tensors(node, carried),
    )


@converts()
def scan(
    node: Node, body: GraphModule, initial: Values, sequences: Sequence[Tensor], constant: Values
) -> Any:
    """The body takes the state and a row of each sequence, and gives the next state and rows to stack."""
    count = len(initial)

    def results(row: Tensor | int, state: Values) -> list[Any]:
        return node.inline(body, [*state, *(x[row] for x in sequences), *constant])

    def step(row: Tensor, carried: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        new = results(row, carried[:count])
        return *new[:count], *(
            store_row(*pair, row) for pair in zip(carried[count:], new[count:], strict=True)
        )

    # Only the shapes of this first step are used, so it never runs.
    length, rows = _ops.extent(sequences[0], 0), results(0, initial)[count:]
    stacks = [node.graph.full([length, *_ops.extents(row)], 0, row.dtype) for row in rows]
    return repeat(node.graph, length, step, (*initial, *stacks))


@converts("map_impl")
def map_rows(node: Node, body: GraphModule, sequences: Sequence[Tensor], constant: Values) -> Any:
    return scan(node, body, [], sequences, constant)


@converts()
def invoke_subgraph(node: Node, body: GraphModule, identifier: str, *operands: Any) -> list[Any]:
    return node.inline(body, operands)
