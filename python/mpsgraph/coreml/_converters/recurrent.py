"""Recurrent layers over [steps, batch, features]."""

from __future__ import annotations

from collections.abc import Callable

import mpsgraph as mg
from mpsgraph import Tensor, _ops

from .._registry import Tensors, choose, converts
from .elementwise import sigmoid_hard
from .layout import is_known

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": mg.nn.relu,
    "sigmoid": mg.nn.sigmoid,
    "tanh": mg.tanh,
    "scaled_tanh": mg.tanh,
    "hard_sigmoid": sigmoid_hard,
    "sigmoid_hard": sigmoid_hard,
}


def _activations(*names: str) -> list[Callable[[Tensor], Tensor]]:
    return [choose(_ACTIVATIONS, name.lower(), "activation") for name in names]


def _project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _ops.linear(x, weight, bias, transposed=True)


def _gates(x: Tensor, count: int) -> Tensors:
    size = _ops.extent(x, -1) // count
    return [x[..., i * size : (i + 1) * size] for i in range(count)]


def _scan(
    cell: Callable[..., Tensors], inputs: Tensor, state: Tensors, direction: str, every_step: bool
) -> Tensors:
    """The outputs in the order that they are made, then the final state.

    `cell(input, *state)` gives the next state, output first.
    """
    backwards = choose({"forward": False, "reverse": True}, direction, "direction")
    steps = _ops.extent(inputs, 0)

    def body(i: Tensor, values: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        step = steps - 1 - i if backwards else i
        following = cell(mg.take(inputs, step, axis=0), *values[1:])
        return mg.update_slice(values[0], following[0][None], [i if every_step else 0, 0, 0]), *following

    outputs = inputs.graph.full([steps if every_step else 1, *_ops.extents(state[0])], 0, inputs.dtype)
    if is_known(steps, 0):
        return [outputs, *state]
    return list(mg.for_loop(steps, body, (outputs, *state)))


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
    (activate,) = _activations(activation)

    def cell(projected: Tensor, hidden: Tensor) -> Tensors:
        return [activate(projected + _project(hidden, weight_hh))]

    return _scan(cell, _project(x, weight_ih, bias), [initial_h], direction, output_sequence)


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
    gate, activate = _activations(recurrent_activation, activation)
    size = _ops.extent(weight_hh, 1)
    for_reset, for_new, for_update = (weight_hh[i * size : (i + 1) * size] for i in range(3))

    def cell(projected: Tensor, hidden: Tensor) -> Tensors:
        reset, new, update = _gates(projected, 3)
        reset, update = gate(reset + _project(hidden, for_reset)), gate(update + _project(hidden, for_update))
        return [(1 - update) * activate(new + _project(reset * hidden, for_new)) + update * hidden]

    def cell_resetting_after(projected: Tensor, hidden: Tensor) -> Tensors:
        """PyTorch's form, in which `bias` belongs to the recurrent product."""
        inputs, recurrent = _gates(projected, 3), _gates(_project(hidden, weight_hh, bias), 3)
        reset, update = gate(inputs[0] + recurrent[0]), gate(inputs[2] + recurrent[2])
        return [(1 - update) * activate(inputs[1] + reset * recurrent[1]) + update * hidden]

    projected = _project(x, weight_ih, None if reset_after else bias)
    projected = projected if input_bias is None else projected + input_bias
    return _scan(
        cell_resetting_after if reset_after else cell, projected, [initial_h], direction, output_sequence
    )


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
    gate, candidate, activate = _activations(recurrent_activation, cell_activation, activation)

    def run(way: str, state: Tensors, inputs: Tensor, recurrent: Tensor, peepholes: Tensor | None) -> Tensors:
        peeks = [] if peepholes is None else _gates(peepholes, 3)

        def cell(projected: Tensor, hidden: Tensor, memory: Tensor) -> Tensors:
            enter, keep, leave, new = _gates(projected + _project(hidden, recurrent), 4)
            if peeks:
                enter, keep = enter + peeks[0] * memory, keep + peeks[1] * memory
            memory = gate(keep) * memory + gate(enter) * candidate(new)
            memory = memory if clip is None else mg.clip(memory, -clip, clip)
            return [gate(leave + peeks[2] * memory if peeks else leave) * activate(memory), memory]

        return _scan(cell, inputs, state, way, output_sequence)

    if direction != "bidirectional":
        return run(direction, [initial_h, initial_c], _project(x, weight_ih, bias), weight_hh, peephole)
    if weight_ih_back is None or weight_hh_back is None:
        raise mg.FormatError("a bidirectional layer needs its backward weights")
    (h, h_back), (c, c_back) = _gates(initial_h, 2), _gates(initial_c, 2)
    forward = run("forward", [h, c], _project(x, weight_ih, bias), weight_hh, peephole)
    backward = run(
        "reverse", [h_back, c_back], _project(x, weight_ih_back, bias_back), weight_hh_back, peephole_back
    )
    # Unlike a layer that only runs in reverse, this half has each output at its input's step.
    backward[0] = mg.flip(backward[0], axis=0)
    return [mg.concat(pair, axis=-1) for pair in zip(forward, backward, strict=True)]
