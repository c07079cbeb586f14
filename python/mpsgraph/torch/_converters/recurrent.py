"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError
from mpsgraph._frontend.recurrent import Cell, State, gru_cell, lstm_cell, over_time, rnn_cell
from mpsgraph._frontend.shapes import widen

from .._registry import Node, converts

RECURRENT_OPS = ("lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input")


def _projecting_cell(weight: Tensor, projection: Tensor) -> Cell:
    """An LSTM with `proj_size`. Giving a `limit` makes the cell a function, which can be extended."""
    plain = lstm_cell(weight, limit=lambda memory: memory)
    assert callable(plain)

    def cell(projected: Tensor, state: State) -> State:
        hidden, memory = plain(projected, state)
        return mg.nn.linear(hidden, projection), memory

    return cell


def _cell_and_input(
    kind: str, x: Tensor, parameters: Sequence[Tensor], has_biases: bool
) -> tuple[Cell, Tensor]:
    """Of one direction of one layer. The input is projected for all steps at once, in its own dtype."""
    weight_ih, weight_hh, *rest = parameters
    weight_hh = widen(weight_hh)
    bias_ih, bias_hh, *projection = rest if has_biases else (None, None, *rest)
    if kind == "gru":
        cell = gru_cell(weight_hh, None if bias_hh is None else widen(bias_hh))
        return cell, widen(mg.nn.linear(x, weight_ih, bias_ih))
    projected = widen(mg.nn.linear(x, weight_ih, rest[0] + rest[1] if has_biases else None))
    if kind != "lstm":
        return rnn_cell(weight_hh, mg.tanh if kind == "rnn_tanh" else mg.nn.relu), projected
    return _projecting_cell(weight_hh, widen(rest[-1])) if projection else lstm_cell(weight_hh), projected


@converts(*RECURRENT_OPS)
def recurrent(
    node: Node,
    x: Tensor,
    initial: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    if train and dropout and layers > 1:
        raise UnsupportedError("dropout is for training; call the model's eval()")
    directions, time_axis = 1 + bidirectional, int(batch_first)
    count = len(parameters) // (layers * directions)
    states = [widen(state) for state in ([initial] if isinstance(initial, Tensor) else initial)]
    x, finals = mg.moveaxis(node.cast(x), time_axis, 0), []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            place = layer * directions + direction
            weights = [*map(node.cast, parameters[place * count : (place + 1) * count])]
            cell, projected = _cell_and_input(node.name, x, weights, has_biases)
            start = tuple(state[place] for state in states)
            output, *final = over_time(cell, projected, start, backwards=direction == 1)
            outputs.append(node.cast(output))
            finals.append(final)
        x = mg.concat(outputs, axis=-1)
    return [mg.moveaxis(x, 0, time_axis), *map(mg.stack, zip(*finals, strict=True))]
