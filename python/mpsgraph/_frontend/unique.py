"""Finding the distinct slices of a tensor."""

from __future__ import annotations

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import extent_tensor, product, repeat


def _lexicographic_order(rows: Tensor) -> Tensor:
    """A stable order of a matrix's rows: sorts by each column in turn, from the last."""
    keys = mg.astype(rows, mg.uint8) if rows.dtype == mg.bool else rows
    count, width = _ops.extents(rows)
    if isinstance(width, int) and width == 1:
        return mg.argsort(keys[:, 0], stable=True)

    def sort_by_column(step: Tensor, order: Tensor) -> Tensor:
        column = mg.take(mg.take(keys, width - 1 - step, axis=1), order, axis=0)
        return mg.take(order, mg.argsort(column, stable=True), axis=0)

    return repeat(rows.graph, width, sort_by_column, rows.graph.arange(count))


def unique_slices(
    x: Tensor, axis: int, *, consecutive: bool = False, equal_nan: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """Where each distinct slice first occurs, which of those each slice equals, and how often each occurs.

    They are in sorted order. With `consecutive` nothing is sorted, and only neighbours are compared.
    """
    count, *rest = _ops.extents(moved := mg.moveaxis(x, axis, 0))
    rows = mg.reshape(moved, [count, product(rest)])
    rank = x.graph.arange(count)
    order = rank if consecutive else _lexicographic_order(rows)
    current = mg.take(rows, order, axis=0)
    previous = mg.take(current, mg.maximum(rank - 1, 0), axis=0)
    same = current == previous
    if equal_nan:
        same |= (current != current) & (previous != previous)
    starts_group = ~mg.all(same, axis=1) | (rank == 0)
    starts = mg.nonzero(starts_group)[0]
    first = mg.take(order, starts, axis=0)
    counts = mg.concat([starts, extent_tensor(x.graph, count)[None]])[1:] - starts
    group = mg.cumulative_sum(mg.astype(starts_group, mg.int64)) - 1
    inverse = mg.take(group, mg.argsort(order), axis=0)
    return first, inverse, counts
