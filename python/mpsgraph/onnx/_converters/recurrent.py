"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.recurrent import (
    Activation,
    Cell,
    State,
    equal_parts,
    gru_cell,
    lstm_cell,
    over_time,
    rnn_cell,
)
from mpsgraph._frontend.shapes import (
    choice,
    clamp,
)
from mpsgraph.onnx._converters.elementwise import ACTIVATIONS
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts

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
            self._activations.append(functools.partial(function, **chosen) if chosen else function)

    def activations(self, direction: int) -> list[Activation]:
        return self._activations[direction * self._per_direction :][: self._per_direction]

    def clipping(self, activate: Activation) -> Activation:
        clip = self._clip
        return activate if clip is None else lambda x: activate(clamp(x, -clip, clip))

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
            runs.append(over_time(cell, projected, state, backwards=backwards, lengths=lengths))
        outputs, *finals = zip(*runs, strict=True)
        y = mg.stack(outputs, axis=1)
        if self._batch_first:
            y = mg.permute_dims(y, (2, 0, 1, 3))
        return y, *(mg.stack(final, axis=int(self._batch_first)) for final in finals)

    def _time_major(self, x: Tensor) -> Tensor:
        return mg.permute_dims(x, (1, 0, 2)) if self._batch_first else x


def _both_biases(biases: Tensor | None, direction: int) -> Tensor | None:
    return None if biases is None else mg.add(*equal_parts(biases[direction], 2))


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
        (activate,) = map(layer.clipping, layer.activations(direction))
        return rnn_cell(recurrence[direction], activate), _both_biases(biases, direction)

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
    layer = Layer(["Sigmoid", "Tanh"], **options)

    def make_cell(direction: int) -> tuple[Cell, Tensor | None]:
        input_bias, bias = (None, None) if biases is None else equal_parts(biases[direction], 2)
        activations = list(map(layer.clipping, layer.activations(direction)))
        cell = gru_cell(
            recurrence[direction], bias, activations, update_first=True, reset_after=bool(linear_before_reset)
        )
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
        gate, candidate, output = layer.activations(direction)
        cell = lstm_cell(
            recurrence[direction],
            "iofg",
            [layer.clipping(gate), layer.clipping(candidate), output],
            peepholes=None if peepholes is None else peepholes[direction],
            coupled=bool(input_forget),
        )
        return cell, _both_biases(biases, direction)

    return layer.run(x, weights, recurrence, lengths, [hidden, memory], make_cell)
