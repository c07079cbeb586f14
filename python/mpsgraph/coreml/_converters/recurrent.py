"""Recurrent layers over [steps, batch, features]."""

from __future__ import annotations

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
from mpsgraph._frontend.shapes import choice

from .._registry import Tensors, converts
from .elementwise import sigmoid_hard

_ACTIVATIONS: dict[str, Activation] = {
    "linear": lambda x: x,
    "relu": mg.nn.relu,
    "sigmoid": mg.nn.sigmoid,
    "tanh": mg.tanh,
    "scaled_tanh": mg.tanh,
    "hard_sigmoid": sigmoid_hard,
    "sigmoid_hard": sigmoid_hard,
}


def _activations(*names: str) -> list[Activation]:
    return [choice(_ACTIVATIONS, name.lower(), "activation") for name in names]


def _scan(cell: Cell, projected: Tensor, state: State, direction: str, every_step: bool) -> Tensors:
    """The outputs in the order that they are made, then the final state."""
    backwards = choice({"forward": False, "reverse": True}, direction, "direction")
    outputs, *finals = over_time(cell, projected, state, backwards=backwards, every_step=every_step)
    return [mg.flip(outputs, axis=0) if backwards else outputs, *finals]


def _candidate_last(x: Tensor) -> Tensor:
    """A GRU's rows come as reset gate, candidate and update gate."""
    size = _ops.extent(x, 0) // 3
    return mg.concat([x[:size], x[2 * size :], x[size : 2 * size]])


@converts()
def rnn(
    x: Tensor,
    initial_h: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    activation: str = "tanh",
) -> Tensors:
    cell = rnn_cell(weight_hh, *_activations(activation))
    return _scan(cell, mg.nn.linear(x, weight_ih, bias), (initial_h,), direction, output_sequence)


@converts()
def gru(
    x: Tensor,
    initial_h: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    activation: str = "tanh",
    reset_after: bool = False,
    input_bias: Tensor | None = None,
) -> Tensors:
    bias = None if bias is None else _candidate_last(bias)
    # In PyTorch's form, which resets after the recurrent product, `bias` belongs to that product.
    activations = _activations(recurrent_activation, activation)
    cell = gru_cell(
        _candidate_last(weight_hh), bias if reset_after else None, activations, reset_after=reset_after
    )
    projected = mg.nn.linear(x, _candidate_last(weight_ih), None if reset_after else bias)
    projected = projected if input_bias is None else projected + _candidate_last(input_bias)
    return _scan(cell, projected, (initial_h,), direction, output_sequence)


@converts()
def lstm(
    x: Tensor,
    initial_h: Tensor,
    initial_c: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    peephole: Tensor | None = None,
    weight_ih_back: Tensor | None = None,
    weight_hh_back: Tensor | None = None,
    bias_back: Tensor | None = None,
    peephole_back: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float | None = None,
) -> Tensors:
    activations = _activations(recurrent_activation, cell_activation, activation)
    limit = None if clip is None else lambda memory: mg.clip(memory, -clip, clip)
    cell = lstm_cell(weight_hh, "ifog", activations, peepholes=peephole, limit=limit)
    projected = mg.nn.linear(x, weight_ih, bias)
    if direction != "bidirectional":
        return _scan(cell, projected, (initial_h, initial_c), direction, output_sequence)
    if weight_ih_back is None or weight_hh_back is None:
        raise mg.FormatError("a bidirectional layer needs its backward weights")
    (h, h_back), (c, c_back) = equal_parts(initial_h, 2), equal_parts(initial_c, 2)
    forward = over_time(cell, projected, (h, c), every_step=output_sequence)
    # Unlike a layer that only runs in reverse, this half has each output at its input's step.
    cell = lstm_cell(weight_hh_back, "ifog", activations, peepholes=peephole_back, limit=limit)
    projected = mg.nn.linear(x, weight_ih_back, bias_back)
    backward = over_time(cell, projected, (h_back, c_back), backwards=True, every_step=output_sequence)
    return [mg.concat(pair, axis=-1) for pair in zip(forward, backward, strict=True)]
