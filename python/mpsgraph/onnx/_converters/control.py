"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from onnx import GraphProto

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._cases import VaryingAnswerError
from mpsgraph._frontend.converting import InvalidNodeError
from mpsgraph._frontend.shapes import (
    Extent,
    extent_tensor,
    item,
    known_scalar,
    repeat,
    scalar,
    store_row,
)
from mpsgraph.onnx._converters.sequence import Layout
from mpsgraph.onnx._importer import Node, names_read
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._values import Value

_FIRST_CAPACITY = 16

State = tuple[Tensor, ...]


class _RanksDifferError(Exception):
    """Unwinds from the second of two branches, or from a loop's body that changes the ranks it is given."""


@converts("If")
def if_(
    node: Node, condition: Tensor, *, then_branch: GraphProto, else_branch: GraphProto
) -> tuple[Any, ...]:
    bodies = {True: then_branch, False: else_branch}
    taken = known_scalar(condition)
    if taken is None:
        # PyTorch writes `squeeze(axis)` as an If whose first branch squeezes, so that is the likelier one.
        question = _ops.Question(condition, "its condition", {1: "true", 0: "false"})
        if not question.is_answered:
            try:
                return tuple(_either(node, condition, lambda side: _run_copies(node, bodies[side], [])))
            except _RanksDifferError:
                pass
            except InvalidNodeError as error:
                # Shapes or assumed ranks that do not fit in a branch are no error until that branch runs.
                if isinstance(error.__cause__, mg.ShapeError | mg.BoundsError) or question.follows_others:
                    question.offer()
                raise
        taken = question.assume()
    return tuple(node.run(bodies[bool(taken)], []))


def _either(node: Node, condition: Tensor, convert: Callable[[bool], list[Any]]) -> list[Any]:
    layouts: list[Layout] = []

    def branch(side: bool) -> State:
        results = convert(side)
        layouts.append(Layout(results))
        if layouts[0].differs_only_in_rank(layouts[-1]):
            raise _RanksDifferError
        layouts[0].check_same(layouts[-1], "its branches give")
        return layouts[-1].flatten(node.graph, results)

    results = mg.cond(condition, lambda: branch(True), lambda: branch(False))
    return layouts[0].restore(results)


def _run_copies(node: Node, body: GraphProto, arguments: Sequence[Value]) -> list[Any]:
    """Converts a body. Where a rank inside it changes during a run, the run picks one of two copies."""
    try:
        return node.run(body, arguments)
    except VaryingAnswerError as error:
        question = error.question

    def copy(answer: bool) -> list[Any]:
        with question.answered(answer):
            return _run_copies(node, body, arguments)

    return _either(node, mg.astype(question.value, mg.bool), copy)


def _run_step(node: Node, body: GraphProto, arguments: Sequence[Value]) -> list[Any]:
    try:
        return _run_copies(node, body, arguments)
    except _RanksDifferError:
        raise UnsupportedError("the ranks of its body's results change; ranks must be fixed") from None


def _buffers(
    trial: Callable[[], Sequence[Tensor]], runs: Tensor, capacity: Extent, seen: Iterable[Any]
) -> list[Tensor]:
    """Room for the scan outputs of a loop, which `runs` at least once or not at all.

    A trial step gives their elements, of which only the shapes are used. It is left out when every extent
    is static, or is that of a tensor which the loop has `seen`. An empty result has 0 for any other extent.
    """
    graph = runs.graph
    sources = {dim: (x, axis) for x in seen if isinstance(x, Tensor) for axis, dim in enumerate(_ops.dims(x))}
    types: list[tuple[mg.DType, list[Any]]] = []

    def from_trial() -> State:
        elements = trial()
        types[:] = [(x.dtype, _ops.dims(x)) for x in elements]
        # A branch must give something.
        return runs, *(graph.full([capacity, *_ops.extents(x)], 0, x.dtype) for x in elements)

    def without_trial() -> State:
        def extent(dim: Any) -> Extent:
            return dim if isinstance(dim, int) else _ops.extent(*sources[dim]) if dim in sources else 0

        return runs, *(graph.full([capacity, *map(extent, dims)], 0, dtype) for dtype, dims in types)

    _, *buffers = mg.cond(runs, from_trial, without_trial)
    if all(isinstance(dim, int) or dim in sources for _, dims in types for dim in dims):
        _, *buffers = without_trial()
    return list(buffers)


def _values_read(node: Node) -> list[Any]:
    return [node.scope.values.get(name) for name in sorted(names_read(node.proto))]


def _with_room(buffer: Tensor, index: Tensor) -> Tensor:
    """Doubles a full buffer, so that a long loop meets few distinct shapes."""
    roomy: Tensor = mg.cond(
        index < _ops.extent(buffer, 0), lambda: buffer, lambda: mg.concat([buffer, buffer])
    )
    return roomy


def _as_declared(value: Tensor, body: GraphProto, index: int) -> Tensor:
    """A loop's counter or condition, which a body may declare with shape [1]."""
    return mg.reshape(value, (1,) * len(body.input[index].type.tensor_type.shape.dim))


def _never_stops(node: Node, body: GraphProto) -> bool:
    """Whether the body's condition is the one that it was given, or a constant true."""
    producers = {name: member for member in body.node for name in member.output}
    name = body.output[0].name
    for _ in body.node:
        if name in producers and producers[name].op_type in ("Identity", "Cast"):
            name = producers[name].input[0]
    if name in producers:
        constant = producers[name].attribute[0].t if producers[name].op_type == "Constant" else None
        return bool(constant and constant.data_type and node.importer.reader.array(constant).all())
    if any(value.name == name for values in (body.input, body.initializer) for value in values):
        return bool(name == body.input[1].name)
    outer = node.scope.values.get(name)
    return isinstance(outer, Tensor) and bool(known_scalar(outer))


def _trip(
    node: Node, body: GraphProto, index: Tensor, values: Sequence[Value]
) -> tuple[Tensor, list[Any], list[Tensor]]:
    """Whether a Loop goes on after this trip, the values that it carries, and its scan outputs' elements."""
    arguments = [_as_declared(index, body, 0), _as_declared(node.graph.constant(True), body, 1), *values]
    again, *results = _run_step(node, body, arguments)
    return scalar(again), results[: len(values)], results[len(values) :]


@converts("Loop", tensors_only=False)
def loop(
    node: Node, limit: Tensor | None = None, proceed: Tensor | None = None, *initial: Value, body: GraphProto
) -> tuple[Any, ...]:
    with suppress(_RanksDifferError):
        return _loop(node, body, limit, proceed, initial)
    # A total often starts as a scalar, and takes its rank from the first trip, which then stands apart.
    zero = node.graph.constant(0, mg.int64)
    runs = node.graph.constant(True) if proceed is None else scalar(proceed)
    runs = runs if limit is None else runs & (scalar(limit) > 0)
    if not _ops.assume(runs, "the number of its trips", {1: "not 0", 0: "0"}):
        return _loop(node, body, zero, proceed, initial)
    again, values, elements = _trip(node, body, zero, initial)
    remaining = None if limit is None else limit - 1
    proceed = None if proceed is None and limit is not None else again
    results = _loop(node, body, remaining, proceed, values, after_first=True)
    stacked = (
        mg.concat([first[None], mg.reshape(rest, [_ops.extent(rest, 0), *_ops.extents(first)])])
        for first, rest in zip(elements, results[len(values) :], strict=True)
    )
    return *results[: len(values)], *stacked


def _loop(
    node: Node,
    body: GraphProto,
    limit: Tensor | None,
    proceed: Tensor | None,
    initial: Sequence[Value],
    after_first: bool = False,
) -> tuple[Any, ...]:
    graph, carried = node.graph, len(initial)
    zero, true = graph.constant(0, mg.int64), graph.constant(True)

    def run(index: Tensor, values: Sequence[Value]) -> tuple[Tensor, list[Any], list[Tensor]]:
        return _trip(node, body, index + 1 if after_first else index, values)

    is_counted = limit is not None and (
        proceed is None or (known_scalar(proceed) and _never_stops(node, body))
    )
    first = true if proceed is None else scalar(proceed)
    layout, buffers = Layout(initial), list[Tensor]()

    def trial() -> list[Tensor]:
        nonlocal layout
        _, values, elements = run(zero, initial)
        # It also gives the rank of a sequence that starts empty.
        layout = layout.completed_by(Layout(values))
        return elements

    count = zero if limit is None else mg.maximum(scalar(limit), 0)
    if len(body.output) > 1 + carried or not layout.is_complete:
        runs = first if limit is None else first & (count > 0)
        buffers = _buffers(trial, runs, item(count) if is_counted else _FIRST_CAPACITY, _values_read(node))
    if limit is not None and known_scalar(count) == 0:
        return *initial, *(buffer[:0] for buffer in buffers)
    start = layout.flatten(graph, initial)

    def step(index: Tensor, state: State) -> tuple[Tensor, State]:
        again, values, elements = run(index, layout.restore(state[: len(start)]))
        if not after_first and layout.differs_only_in_rank(Layout(values)):
            raise _RanksDifferError
        layout.check_same(Layout(values), "its body takes and gives")
        rows = zip(state[len(start) :], elements, strict=True)
        return again, (
            *layout.flatten(graph, values),
            *(store_row(buffer, row, index) for buffer, row in rows),
        )

    if is_counted:
        state = mg.for_loop(count, lambda index, state: step(index, state)[1], (*start, *buffers))
        return *layout.restore(state[: len(start)]), *state[len(start) :]

    def running(state: State) -> Tensor:
        index, again, *_ = state
        return again if limit is None else again & (index < scalar(limit))

    def advance(state: State) -> State:
        index, _, *rest = state
        buffers = (_with_room(buffer, index) for buffer in rest[len(start) :])
        again, state = step(index, (*rest[: len(start)], *buffers))
        return index + 1, again, *state

    count, _, *final = mg.while_loop(running, advance, (zero, first, *start, *buffers))
    return *layout.restore(final[: len(start)]), *(buffer[:count] for buffer in final[len(start) :])


def _scan(
    node: Node,
    run: Callable[[list[Tensor]], list[Tensor]],
    initial: Sequence[Tensor],
    inputs: Sequence[Tensor],
) -> State:
    """Runs over the first axis of the inputs; gives the final state, then the stacked outputs."""
    graph, carried, length = node.graph, len(initial), _ops.extent(inputs[0], 0)

    def first_row(x: Tensor) -> Tensor:
        return graph.full(_ops.extents(x)[1:], 0, x.dtype) if x.shape[0] == 0 else x[0]

    def step(index: Tensor, state: State) -> State:
        results = run([*state[:carried], *(mg.take(x, index, axis=0) for x in inputs)])
        rows = zip(state[carried:], results[carried:], strict=True)
        return *results[:carried], *(store_row(buffer, row, index) for buffer, row in rows)

    def trial() -> list[Tensor]:
        return run([*initial, *map(first_row, inputs)])[carried:]

    start = *initial, *_buffers(trial, extent_tensor(graph, length) > 0, length, _values_read(node))
    return start if inputs[0].shape[0] == 0 else repeat(graph, length, step, start)


@converts("Scan")
def scan(
    node: Node,
    *operands: Tensor,
    body: GraphProto,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> State:
    def oriented(x: Tensor, flags: Sequence[int], index: int) -> Tensor:
        return mg.flip(x, axis=0) if flags and flags[index] else x

    def run_once(operands: Sequence[Tensor]) -> list[Tensor]:
        carried = len(operands) - num_scan_inputs
        inputs = [
            oriented(
                mg.moveaxis(x, scan_input_axes[index] if scan_input_axes else 0, 0),
                directions or scan_input_directions,
                index,
            )
            for index, x in enumerate(operands[carried:])
        ]
        results = _scan(node, lambda arguments: _run_step(node, body, arguments), operands[:carried], inputs)
        outputs = [
            mg.moveaxis(
                oriented(x, scan_output_directions, index),
                0,
                scan_output_axes[index] if scan_output_axes else 0,
            )
            for index, x in enumerate(results[carried:])
        ]
        return [*results[:carried], *outputs]

    if node.opset >= 9:
        return tuple(run_once(operands))
    # The first version takes the lengths of its sequences, and gives every operand a batch axis.
    lengths, *batched = operands
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported")
    return _scan(node, run_once, [], batched)
