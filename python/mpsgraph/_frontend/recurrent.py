"""The loop over time, and the cells that it runs, with the variations that model formats have."""

from __future__ import annotations

import mpsgraph as mg
from mpsgraph import Tensor
from mpsgraph.nn._recurrent import Activation, Cell, State, equal_parts, gru_cell, lstm_cell, over_time

__all__ = ["Activation", "Cell", "State", "equal_parts", "gru_cell", "lstm_cell", "over_time", "rnn_cell"]


def rnn_cell(weight: Tensor, activate: Activation) -> Cell:
    return lambda projected, state: (activate(projected + mg.nn.linear(state[0], weight)),)
