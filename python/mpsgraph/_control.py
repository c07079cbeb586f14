"""Branches and loops that are decided when the graph runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ._core import DTypeError, ShapeError, UnsupportedError
from ._graph import Graph, Relocate, build_list
from ._tensor import MAX_NESTING, Operand, Tensor, find_graph, refusal

_MAX_DEPTH = 32

# What a native region calls: from the ids of its arguments to its results.
_Region = Callable[[list[int]], list[Any]]


def _flatten(value: Any, role: str, depth: int = 0) -> list[Any]:
    if value is None:
        raise refusal(DTypeError, f"{role} must be a tensor or a tuple of them, not None")
    if not isinstance(value, list | tuple):
        return [value]
    if depth == MAX_NESTING:
        raise refusal(ShapeError, f"{role} is nested too deeply")
    return [leaf for item in value for leaf in _flatten(item, role, depth + 1)]


def _unflatten(template: Any, leaves: Sequence[Tensor]) -> Any:
    remaining = iter(leaves)

    def fill(part: Any) -> Any:
        if not isinstance(part, list | tuple):
            return next(remaining)
        items = [fill(item) for item in part]
        return type(part)(*items) if hasattr(part, "_fields") else type(part)(items)

    return fill(template)


def _trace(
    function: str, name: str, values: Sequence[object], arguments: Callable[[Graph], Sequence[object]]
) -> list[Tensor]:
    graph = find_graph(values)
    # A fresh graph, so that the free tensors that the regions use stay free to join any other.
    if graph is None or (graph._is_free and not graph._open_regions):
        graph = Graph._free()
    while True:
        if graph._open_regions == _MAX_DEPTH:
            raise refusal(UnsupportedError, f"{name}: control flow may nest only {_MAX_DEPTH} deep")
        host = graph
        host._open_regions += 1
        try:
            return build_list(function, *arguments(host), name=name, graph=host)
        except Relocate as move:
            if move.source is not host or host._open_regions > 1:
                raise
            graph = move.target
        finally:
            host._open_regions -= 1


def _region(graph: Graph, function: Callable[..., Any], template: tuple[Any, ...], role: str) -> _Region:
    return lambda ids: _flatten(function(*_unflatten(template, [Tensor(graph, i) for i in ids])), role)


def cond(pred: Operand, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands)` when the one-element `pred` holds, else `if_false(*operands)`.

    Both are traced now, and only one runs. Each returns a tensor or a tuple of them; the dtypes and ranks
    must agree, and the shapes need not. A Python number takes the other branch's dtype. They may use any
    earlier tensor, and should have no other effects.
    """
    results: dict[bool, Any] = {}

    def branch(side: bool) -> _Region:
        def region(_: list[int]) -> list[Any]:
            results[side] = (if_true if side else if_false)(*operands)
            return _flatten(results[side], "cond: a branch's result")

        return region

    tensors = _trace(".cond", "cond", (pred, operands), lambda _: (pred, branch(True), branch(False)))
    if isinstance(results[True], list | tuple) != isinstance(results[False], list | tuple):
        raise refusal(ShapeError, "cond: one branch returns a tuple, and the other a single tensor")
    return _unflatten(results[True], tensors)


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """Starts from `init` and replaces the value by `body(value)` while `cond(value)` holds.

    The value is a tensor or a tuple of them. Each keeps its dtype and rank, and may change its shape. The
    functions are traced now, and again if a shape changes, so they should have no other effects.
    """
    initial = _flatten(init, "while_loop: the initial value")

    def arguments(graph: Graph) -> Sequence[object]:
        condition = _region(graph, cond, (init,), "while_loop: the condition")
        return condition, _region(graph, body, (init,), "while_loop: the body's result"), initial

    return _unflatten(init, _trace(".while", "while_loop", initial, arguments))


def for_loop(count: Operand, body: Callable[[Tensor, Any], Any], init: Any) -> Any:
    """Starts from `init` and replaces the value by `body(i, value)` for i = 0, ..., count - 1.

    `count` is an integer or a one-element tensor, and `i` is an int64 of rank 0. The value is as in
    `while_loop`.
    """
    initial = _flatten(init, "for_loop: the initial value")

    def arguments(graph: Graph) -> Sequence[object]:
        return count, _region(graph, body, (0, init), "for_loop: the body's result"), initial

    return _unflatten(init, _trace(".for", "for_loop", (count, initial), arguments))
