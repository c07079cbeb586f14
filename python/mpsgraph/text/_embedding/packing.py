"""Lays sentences end to end in rows, and the rows in batches of a few fixed shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache

import numpy as np
from numpy.typing import NDArray

from mpsgraph._core import fit_into_rows

Ints = NDArray[np.int32]

# Rows are short because a device with no kernel for ranges of keys attends over the whole row.
_ROW_TOKENS = 256
# A sentence takes at least this many places, which bounds the results that a row can have.
_FEWEST_PLACES = 4


@dataclass(frozen=True)
class Sentences:
    """The tokens of some sentences, end to end. Pooling leaves out the first `skipped` tokens of each."""

    ids: Ints
    types: Ints
    lengths: Ints
    skipped: Ints

    @staticmethod
    def join(parts: Sequence[Sentences]) -> Sentences:
        return Sentences(
            *(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Sentences))
        )


@dataclass(frozen=True)
class Batch:
    """The feeds of one run, and the row and slot of the result in which each of its sentences ends up.

    `ids`, `types`, `starts` and `ends` are [rows, width]: a token's sentence runs from its start up to its
    end, and all four are 0 in unused places. `pool_starts` and `pool_ends` are [rows, slots].
    """

    feeds: dict[str, Ints]
    sentences: NDArray[np.intp]
    rows: Ints
    slots: Ints


@cache
def _width_for(tokens: int) -> int:
    """16, 32, 48, 64, and then two widths to each doubling."""
    step = max(16, 1 << max((tokens - 1).bit_length() - 2, 0))
    return max(16, -(-tokens // step) * step)


def _fill_rows(lengths: Ints) -> tuple[Ints, list[int]]:
    """Best fit, longest first. Gives each sentence's row, column and slot, and each row's used places."""
    sizes = np.maximum(lengths, _FEWEST_PLACES)
    order = np.argsort(-sizes, kind="stable")
    falling = sizes[order].tolist()
    widths = [_width_for(size) if size > _ROW_TOKENS else _ROW_TOKENS for size in falling]
    places, used = fit_into_rows(falling, widths)
    return np.array(places, np.int32).reshape(-1, 3)[np.argsort(order)], used


def _runs(firsts: NDArray[np.integer], lengths: Ints) -> NDArray[np.intp]:
    """Each first number and those that follow it, as many as its length says, end to end."""
    offsets: NDArray[np.intp] = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
    return offsets + np.arange(len(offsets))


def _split(rows: NDArray[np.intp], most: int) -> Iterator[NDArray[np.intp]]:
    """Into powers of two, so that few shapes are compiled and no row is wasted."""
    while len(rows):
        count = 1 << (min(len(rows), most).bit_length() - 1)
        yield rows[:count]
        rows = rows[count:]


def make_batches(sentences: Sentences, batch_tokens: int, *, packs: bool, widest: int) -> Iterator[Batch]:
    """Without `packs`, each sentence has a row to itself, which is at most `widest` wide."""
    lengths = sentences.lengths
    if packs:
        places, used = _fill_rows(lengths)
        widths = np.array([_width_for(tokens) for tokens in used])
    else:
        places = np.zeros((len(lengths), 3), np.int32)
        places[:, 0] = np.arange(len(lengths))
        widths = np.array([min(_width_for(tokens), widest) for tokens in lengths.tolist()])
    offsets = np.cumsum(lengths) - lengths
    for width in np.unique(widths).tolist():
        for rows in _split(np.flatnonzero(widths == width), max(1, batch_tokens // width)):
            row_in_batch = np.full(len(widths), -1, np.int32)
            row_in_batch[rows] = np.arange(len(rows))
            members = np.flatnonzero(row_in_batch[places[:, 0]] >= 0)
            row, start, slot = row_in_batch[places[members, 0]], places[members, 1], places[members, 2]
            length = lengths[members]

            source, target = _runs(offsets[members], length), _runs(row * width + start, length)
            by_token = {
                "ids": sentences.ids[source],
                "types": sentences.types[source],
                "starts": np.repeat(start, length),
                "ends": np.repeat(start + length, length),
            }
            feeds = {name: np.zeros((len(rows), width), np.int32) for name in by_token}
            for name, values in by_token.items():
                feeds[name].reshape(-1)[target] = values
            skipped = np.minimum(sentences.skipped[members], np.maximum(length - 1, 0))
            for name, values in {"pool_starts": start + skipped, "pool_ends": start + length}.items():
                feeds[name] = np.zeros((len(rows), width // _FEWEST_PLACES if packs else 1), np.int32)
                feeds[name][row, slot] = values
            yield Batch(feeds, members, row, slot)
