"""RNN, GRU and LSTM, as a loop over time whose input projection is done for all steps at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import (
    choice,
    clamp,
    repeat,
    store_row,
)
from mpsgraph.onnx._converters.control import State
from mpsgraph.onnx._converters.elementwise import ACTIVATIONS
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts

Activation = Callable[[Tensor], Tensor]
# From a step's projected input and the state to the next state, whose first tensor is the output.
Cell = Callable[[Tensor, State], State]
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_BY_LOWER_NAME = {name.lower(): entry for name, entry in ACTIVATIONS.items()}


class Layer:
    """What the three operators share."""

    def __init__(
        self,
        defaults: Sequence[str],
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
    ) -> None:
        self._backwards = choice(_DIRECTIONS, direction, "direction")
        self._batch_first = bool(layout)
        self._clip = clip
        self._per_direction = len(defaults)
        # Each list has entries only for the activations that take that parameter.
        given = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
        self._activations: list[Activation] = []
        for name in activations or list(defaults) * len(self._backwards):
            function, parameters = choice(_BY_LOWER_NAME, name.lower(), "activation")
            chosen = {key: next(given[key], default) for key, default in parameters.items()}
            self._activations.append(functools.partial(function, **chosen))

    def activations(self, direction: int) -> list[Activation]:
        return self._activations[direction * self._per_direction :][: self._per_direction]

    def clipped(self, x: Tensor) -> Tensor:
        return x if self._clip is None else clamp(x, -self._clip, self._clip)

    def run(
        self,
        x: Tensor,
        weights: Tensor,
        recurrence: Tensor,
        lengths: Tensor | None,
        initial: Sequence[Tensor | None],
        make_cell: Callable[[int], tuple[Cell, Tensor | None]],
    ) -> State:
        """`make_cell` gives a direction's cell, and the bias of its input projection."""
        x = self._time_major(x)
        _, batch, _ = _ops.extents(x)
        zeros = x.graph.full([batch, _ops.extent(recurrence, -1)], 0, x.dtype)
        runs = []
        for direction, backwards in enumerate(self._backwards):
            cell, bias = make_cell(direction)
            state = tuple(zeros if given is None else self._time_major(given)[direction] for given in initial)
            projected = mg.nn.linear(x, weights[direction], bias)
            runs.append(_over_time(cell, projected, state, lengths, backwards))
        outputs, *finals = zip(*runs, strict=True)
        y = mg.stack(outputs, axis=1)
        if self._batch_first:
            y = mg.permute_dims(y, (2, 0, 1, 3))
        return y, *(mg.stack(final, axis=int(self._batch_first)) for final in finals)

    def _time_major(self, x: Tensor) -> Tensor:
        return mg.permute_dims(x, (1, 0, 2)) if self._batch_first else x


def _over_time(
    cell: Cell, projected: Tensor, initial: State, lengths: Tensor | None, backwards: bool
) -> State:
    graph, steps = projected.graph, _ops.extent(projected, 0)

    def step(index: Tensor, carried: State) -> State:
        time = steps - 1 - index if backwards else index
        outputs, *state = carried
        following = cell(mg.take(projected, time, axis=0), tuple(state))
        output = following[0]
        if lengths is not None:
            active = (time < lengths)[:, None]
            following = tuple(mg.where(active, new, old) for new, old in zip(following, state, strict=True))
            output = mg.where(active, output, 0)
        return store_row(outputs, output, time), *following

    outputs = graph.full([steps, *_ops.extents(initial[0])], 0, projected.dtype)
    return (
        (outputs, *initial) if 0 in projected.shape[:1] else repeat(graph, steps, step, (outputs, *initial))
    )


def _parts(x: Tensor, count: int) -> list[Tensor]:
    size = _ops.extent(x, -1) // count
    return [x[..., index * size : (index + 1) * size] for index in range(count)]


def _both_biases(biases: Tensor | None, direction: int) -> Tensor | None:
    return None if biases is None else mg.add(*_parts(biases[direction], 2))


@converts("RNN", options_of=Layer.__init__)
def rnn(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **options: Any,
) -> State:
    layer = Layer(["Tanh"], **options)

    def make_cell(direction: int) -> tuple[Cell, Tensor | None]:
        (activate,), recurrent = layer.activations(direction), recurrence[direction]

        def cell(projected: Tensor, state: State) -> State:
            return (activate(layer.clipped(projected + mg.nn.linear(state[0], recurrent))),)

        return cell, _both_biases(biases, direction)

    return layer.run(x, weights, recurrence, lengths, [hidden], make_cell)


@converts("GRU", options_of=Layer.__init__)
def gru(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> State:
    layer, size = Layer(["Sigmoid", "Tanh"], **options), _ops.extent(recurrence, -1)

    def make_cell(direction: int) -> tuple[Cell, Tensor | None]:
        gate, activate = layer.activations(direction)
        gate_weight, candidate_weight = recurrence[direction, : 2 * size], recurrence[direction, 2 * size :]
        input_bias = gate_bias = candidate_bias = None
        if biases is not None:
            input_bias, recurrent_bias = _parts(biases[direction], 2)
            gate_bias, candidate_bias = recurrent_bias[: 2 * size], recurrent_bias[2 * size :]

        def cell(projected: Tensor, state: State) -> State:
            (previous,) = state
            gates = projected[:, : 2 * size] + mg.nn.linear(previous, gate_weight, gate_bias)
            update, reset = _parts(gate(layer.clipped(gates)), 2)
            if linear_before_reset:
                recalled = reset * mg.nn.linear(previous, candidate_weight, candidate_bias)
            else:
                recalled = mg.nn.linear(reset * previous, candidate_weight, candidate_bias)
            candidate = activate(layer.clipped(projected[:, 2 * size :] + recalled))
            return ((1 - update) * candidate + update * previous,)

        return cell, input_bias

    return layer.run(x, weights, recurrence, lengths, [hidden], make_cell)


@converts("LSTM", options_of=Layer.__init__)
def lstm(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> State:
    layer = Layer(["Sigmoid", "Tanh", "Tanh"], **options)

    def make_cell(direction: int) -> tuple[Cell, Tensor | None]:
        activate_gate, activate_input, activate_output = layer.activations(direction)
        recurrent = recurrence[direction]
        peeks = None if peepholes is None else _parts(peepholes[direction], 3)

        def cell(projected: Tensor, state: State) -> State:
            previous, stored = state
            # In ONNX's order: input, output, forget, and then the candidate.
            sums = _parts(projected + mg.nn.linear(previous, recurrent), 4)

            def gate(index: int, seen: Tensor) -> Tensor:
                return activate_gate(
                    layer.clipped(sums[index] + peeks[index] * seen if peeks else sums[index])
                )

            admit = gate(0, stored)
            keep = 1 - admit if input_forget else gate(2, stored)
            stored = keep * stored + admit * activate_input(layer.clipped(sums[3]))
            return gate(1, stored) * activate_output(stored), stored

        return cell, _both_biases(biases, direction)

    return layer.run(x, weights, recurrence, lengths, [hidden, memory], make_cell)
