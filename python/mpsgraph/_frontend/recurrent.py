"""The loop over time, and the cells that it runs, with the variations that model formats have."""

from __future__ import annotations

from mpsgraph.nn._recurrent import (
    Activation,
    Cell,
    State,
    equal_parts,
    gru_cell,
    lstm_cell,
    over_time,
    rnn_cell,
)

__all__ = ["Activation", "Cell", "State", "equal_parts", "gru_cell", "lstm_cell", "over_time", "rnn_cell"]
