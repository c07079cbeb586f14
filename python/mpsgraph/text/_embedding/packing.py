"""Lays sentences end to end in rows, and the rows in batches of a few fixed shapes."""

from __future__ import annotations

from collections import Counter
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
    """The feeds of one run, and which sentences it holds.

    `ids`, `types`, `starts` and `ends` are [rows, width]: a token's sentence runs from its start up to its
    end, and all four are 0 in unused places. `pool_starts` and `pool_ends` are [rows, slots]. `picks` is
    [rows * slots, 2], and begins with the row and slot of each of the sentences.
    """

    feeds: dict[str, Ints]
    sentences: NDArray[np.intp]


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
    in_order = np.empty((len(order), 3), np.int32)
    in_order[order] = np.array(places, np.int32).reshape(-1, 3)
    return in_order, used


def _runs(firsts: NDArray[np.integer], lengths: Ints) -> NDArray[np.intp]:
    """Each first number and those that follow it, as many as its length says, end to end."""
    offsets: NDArray[np.intp] = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
    return offsets + np.arange(len(offsets))


def _split(rows: int, most: int) -> Iterator[int]:
    """Into powers of two, so that few shapes are compiled and no row is wasted."""
    while rows:
        count = 1 << (min(rows, most).bit_length() - 1)
        yield count
        rows -= count


def _lay_out(sizes: NDArray[np.intp], places: NDArray[np.intp], **values: Ints) -> dict[str, Ints]:
    """For each name, rows of these sizes end to end, with its values at these places and 0 elsewhere."""
    laid = {name: np.zeros(sizes.sum(), np.int32) for name in values}
    for name, flat in laid.items():
        flat[places] = values[name]
    return laid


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
    # All rows are filled at once, in order of width, so that a batch is a slice of them.
    by_width = np.argsort(widths, kind="stable")
    widths = widths[by_width]
    slots = widths // _FEWEST_PLACES if packs else np.ones_like(widths)
    row, start, slot = np.argsort(by_width)[places[:, 0]], places[:, 1], places[:, 2]
    first_token, first_slot = np.cumsum(widths) - widths, np.cumsum(slots) - slots
    by_token = _lay_out(
        widths,
        _runs(first_token[row] + start, lengths),
        ids=sentences.ids,
        types=sentences.types,
        starts=np.repeat(start, lengths),
        ends=np.repeat(start + lengths, lengths),
    )
    skipped = np.minimum(sentences.skipped, np.maximum(lengths - 1, 0))
    by_slot = _lay_out(slots, first_slot[row] + slot, pool_starts=start + skipped, pool_ends=start + lengths)

    first = 0
    for width, alike in sorted(Counter(widths.tolist()).items()):
        for count in _split(alike, max(1, batch_tokens // width)):
            feeds = {
                name: flat[starts[first] :][: count * size].reshape(count, size)
                for laid, starts, size in [
                    (by_token, first_token, width),
                    (by_slot, first_slot, slots[first]),
                ]
                for name, flat in laid.items()
            }
            members = np.flatnonzero((first <= row) & (row < first + count))
            feeds["picks"] = picks = np.zeros((count * slots[first], 2), np.int32)
            picks[: len(members), 0], picks[: len(members), 1] = row[members] - first, slot[members]
            yield Batch(feeds, members)
            first += count
