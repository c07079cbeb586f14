"""Recurrent layers: one loop over time, and the cells that it runs.

The input's product with its weight does not depend on the state, so it is made for all steps at once, before
the loop. A cell receives one step of that projected input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .. import _core
from .._array.elementwise import tanh, where
from .._array.layout import moveaxis, stack, take
from .._core import DTypeError, ShapeError
from .._graph import graph_for
from .._ops import extent, extents, linear, primitive
from .._tensor import Operand, Tensor, is_true, refusal
from ._activations import relu, sigmoid
from ._checks import float_input, integers, like, with_shape
from ._extents import repeat, store_row, widen

__all__ = ["gru", "lstm"]

State = tuple[Tensor, ...]
Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class StandardCell:
    """A cell that the op `recurrent` has, which a device may run through all the steps at once."""

    mode: str
    order: str
    weight: Tensor
    bias: Tensor | None = None

    def run(self, projected: Tensor, initial: State, backwards: bool, lengths: Tensor | None) -> State:
        rows, steps = extent(self.weight, 0), extent(projected, 0)
        bias = projected.graph.full([rows], 0, projected.dtype) if self.bias is None else self.bias
        operands = [projected, *(x.astype(projected.dtype) for x in (self.weight, bias, stack(initial)))]
        if lengths is not None:
            operands.append(lengths.astype(_core.int64))
        result = primitive("recurrent", operands, mode=self.mode, order=self.order, reverse=backwards)
        row = extents(result)[1:]
        finals = (result[index:][:1].reshape(row) for index in range(-len(initial), 0))
        return result[:steps].reshape([steps, *row]), *finals


# A function goes from a step's projected input and the state to the next state, whose first tensor is the
# step's output.
Cell = StandardCell | Callable[[Tensor, State], State]


def over_time(
    cell: Cell,
    projected: Tensor,
    initial: State,
    *,
    backwards: bool = False,
    lengths: Tensor | None = None,
    every_step: bool = True,
) -> State:
    """Runs a cell over [steps, batch, features]. It gives the outputs, and then the final state.

    Each output is at its input's step; without `every_step`, only the last one to be made is kept. Past its
    length, a sequence keeps its state and gives zeros.
    """
    if isinstance(cell, StandardCell):
        outputs, *finals = cell.run(projected, initial, backwards, lengths)
        return outputs if every_step else outputs[:1] if backwards else outputs[-1:], *finals
    graph, steps = projected.graph, extent(projected, 0)

    def step(index: Tensor, carried: State) -> State:
        time = steps - 1 - index if backwards else index
        outputs, *state = carried
        following = cell(take(projected, time, axis=0), tuple(state))
        output = following[0]
        if lengths is not None:
            active = (time < lengths)[:, None]
            following = tuple(where(active, new, old) for new, old in zip(following, state, strict=True))
            output = where(active, output, 0)
        return store_row(outputs, output, time if every_step else 0), *following

    start = graph.full([steps if every_step else 1, *extents(initial[0])], 0, projected.dtype), *initial
    return start if projected.shape[0] == 0 else repeat(graph, steps, step, start)


def equal_parts(x: Tensor, count: int) -> list[Tensor]:
    """Cuts the last axis."""
    size = extent(x, -1) // count
    return [x[..., index * size : (index + 1) * size] for index in range(count)]


def rnn_cell(weight: Tensor, activate: Activation) -> Cell:
    if activate in (tanh, relu):
        return StandardCell("tanh" if activate is tanh else "relu", "h", weight)
    return lambda projected, state: (activate(projected + linear(state[0], weight, transposed=True)),)


def gru_cell(
    weight: Tensor,
    bias: Tensor | None,
    activations: Sequence[Activation] = (sigmoid, tanh),
    *,
    update_first: bool = False,
    reset_after: bool = True,
) -> Cell:
    """The rows are those of the reset gate, the update gate and the candidate, unless `update_first`.

    The activations are those of the gates and of the candidate. With `reset_after`, the reset gate scales
    the state's product with the weight, and otherwise the state itself.
    """
    if tuple(activations) == (sigmoid, tanh):
        mode = "gru" if reset_after else "gru_reset_before"
        return StandardCell(mode, "zrn" if update_first else "rzn", weight, bias)
    (gate, activate), split = activations, 2 * extent(weight, -1)
    gate_weight, candidate_weight = weight[:split], weight[split:]
    gate_bias, candidate_bias = (None, None) if bias is None else (bias[:split], bias[split:])

    def cell(projected: Tensor, state: State) -> State:
        (previous,) = state
        sums = projected[:, :split] + linear(previous, gate_weight, gate_bias, transposed=True)
        reset, update = equal_parts(gate(sums), 2)[:: -1 if update_first else 1]
        if reset_after:
            recalled = reset * linear(previous, candidate_weight, candidate_bias, transposed=True)
        else:
            recalled = linear(reset * previous, candidate_weight, candidate_bias, transposed=True)
        candidate = activate(projected[:, split:] + recalled)
        return ((1 - update) * candidate + update * previous,)

    return cell


def lstm_cell(
    weight: Tensor,
    order: str = "ifgo",
    activations: Sequence[Activation] = (sigmoid, tanh, tanh),
    *,
    peepholes: Tensor | None = None,
    coupled: bool = False,
    limit: Activation | None = None,
) -> Cell:
    """`order` is that of the rows: of the input, forget and output gates, and of the candidate `g`.

    The activations are those of the gates, of the candidate and of the memory on its way out. Peepholes let
    the three gates see the memory, and are in the same order. A `coupled` cell forgets as much as it admits.
    """
    if tuple(activations) == (sigmoid, tanh, tanh) and peepholes is None and not coupled and limit is None:
        return StandardCell("lstm", order, weight)
    activate_gate, activate_candidate, activate_memory = activations
    peeks = (
        {} if peepholes is None else dict(zip(order.replace("g", ""), equal_parts(peepholes, 3), strict=True))
    )

    def cell(projected: Tensor, state: State) -> State:
        previous, memory = state
        sums = dict(
            zip(order, equal_parts(projected + linear(previous, weight, transposed=True), 4), strict=True)
        )

        def gate(name: str, seen: Tensor) -> Tensor:
            return activate_gate(sums[name] + peeks[name] * seen if peeks else sums[name])

        admit = gate("i", memory)
        keep = 1 - admit if coupled else gate("f", memory)
        memory = keep * memory + admit * activate_candidate(sums["g"])
        memory = memory if limit is None else limit(memory)
        return gate("o", memory) * activate_memory(memory), memory

    return cell


def _layer(
    name: str,
    input: Operand,
    weights: Sequence[Operand],
    biases: Sequence[Operand | None],
    initial: Sequence[Operand | None],
    reverse: bool,
    lengths: Operand | None,
    batch_first: bool,
) -> State:
    graph = graph_for((input, weights, biases, initial, lengths))
    given = float_input(name, input, graph)
    if given.ndim not in (2, 3):
        raise refusal(ShapeError, f"{name}: expected 2 or 3 axes in {given!r}")
    is_batched, x = given.ndim == 3, widen(given)
    time_axis = int(is_batched and is_true(batch_first))
    x = moveaxis(x, time_axis, 0) if is_batched else x[:, None]
    _, batch, features = extents(x)

    weight_ih, weight_hh = (like(name, weight, x) for weight in weights)
    size = extent(with_shape(name, "weight_hh", weight_hh, [None, None]), 1)
    rows = size * (4 if name == "lstm" else 3)
    weight_hh = with_shape(name, "weight_hh", weight_hh, [rows, None])
    weight_ih = with_shape(name, "weight_ih", weight_ih, [rows, features])
    bias_ih, bias_hh = (
        None if bias is None else with_shape(name, "a bias", like(name, bias, x), [rows]) for bias in biases
    )

    def per_sequence(role: str, value: Tensor, *sizes: int | Tensor) -> Tensor:
        return (
            with_shape(name, role, value, [batch, *sizes])
            if is_batched
            else with_shape(name, role, value, sizes)[None]
        )

    state = tuple(
        graph.full([batch, size], 0, x.dtype)
        if value is None
        else per_sequence("hx", like(name, value, x), size)
        for value in initial
    )
    ends = None if lengths is None else per_sequence("lengths", integers(name, "lengths", lengths, graph))
    if name == "gru":
        cell = gru_cell(weight_hh, bias_hh)
    else:
        cell = lstm_cell(weight_hh)
        if bias_hh is not None:
            bias_ih = bias_hh if bias_ih is None else bias_ih + bias_hh
    projected = linear(x, weight_ih, bias_ih, transposed=True)
    outputs, *finals = over_time(cell, projected, state, backwards=is_true(reverse), lengths=ends)
    results = (
        [moveaxis(outputs, 0, time_axis), *finals] if is_batched else [outputs[:, 0], *(h[0] for h in finals)]
    )
    return tuple(result.astype(given.dtype) for result in results)


def lstm(
    input: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    hx: tuple[Operand, Operand] | None = None,
    *,
    reverse: bool = False,
    lengths: Operand | None = None,
    batch_first: bool = False,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """One layer and direction of `torch.nn.LSTM`, with its weights. It returns `output, (h, c)`.

    The input is [steps, batch, features], or [batch, steps, features] with `batch_first`, or
    [steps, features]. The weights are [4 * hidden, features] and [4 * hidden, hidden], with the rows of the
    input, forget, cell and output gates in turn. `hx` is the initial `(h, c)`, each [batch, hidden], and zero
    by default. `reverse` starts at the last step, and each output stays at its input's step. `lengths` has an
    integer for each sequence: its later steps give zeros and leave the state alone. The results have the
    input's dtype; half precision is computed in float32.
    """
    if hx is not None and not (isinstance(hx, list | tuple) and len(hx) == 2):
        raise refusal(DTypeError, "lstm: hx must be a pair (h, c)")
    parameters = (weight_ih, weight_hh), (bias_ih, bias_hh), hx or (None, None)
    output, hidden, memory = _layer("lstm", input, *parameters, reverse, lengths, batch_first)
    return output, (hidden, memory)


def gru(
    input: Operand,
    weight_ih: Operand,
    weight_hh: Operand,
    bias_ih: Operand | None = None,
    bias_hh: Operand | None = None,
    hx: Operand | None = None,
    *,
    reverse: bool = False,
    lengths: Operand | None = None,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor]:
    """One layer and direction of `torch.nn.GRU`, with its weights. It returns `output, h`.

    The weights are [3 * hidden, features] and [3 * hidden, hidden], with the rows of the reset, update and
    new gates in turn. `hx` is the initial `h`. All else is as in `lstm`.
    """
    parameters = (weight_ih, weight_hh), (bias_ih, bias_hh), (hx,)
    output, hidden = _layer("gru", input, *parameters, reverse, lengths, batch_first)
    return output, hidden
