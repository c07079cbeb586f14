"""Attention, and the rotation that gives its queries and keys their positions."""

from __future__ import annotations

import operator

from .._array.layout import concat, stack
from .._core import ShapeError, UnsupportedError
from .._graph import build, graph_for
from .._ops import extent, extents
from .._tensor import Operand, Tensor, is_true, refusal
from ._checks import float_input, integers, like, with_shape
from ._extents import widen

__all__ = ["cached_attention", "rotary_embedding", "scaled_dot_product_attention"]


def rotate_pairs(x: Tensor, cosine: Tensor, sine: Tensor, interleaved: bool) -> Tensor:
    """Rotates the leading features, in as many pairs as the tables have columns. The tables broadcast."""
    pairs = extent(cosine, -1)
    if interleaved:
        first, second = x[..., 0 : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]
    else:
        first, second = x[..., :pairs], x[..., pairs : 2 * pairs]
    parts = [first * cosine - second * sine, second * cosine + first * sine]
    if interleaved:
        parts = [stack(parts, axis=-1).reshape([*extents(x)[:-1], 2 * pairs])]
    whole = isinstance(pairs, int) and x.shape[-1] == 2 * pairs
    return concat(parts if whole else [*parts, x[..., 2 * pairs :]], axis=-1)


def rotary_embedding(
    x: Operand,
    cos: Operand,
    sin: Operand,
    positions: Operand | None = None,
    *,
    interleaved: bool = False,
    rotary_dim: int | None = None,
) -> Tensor:
    """Rotates pairs of features of [..., length, features] by each position's angles (RoPE).

    `cos` and `sin` have a column for each pair, and are [length, pairs] or [batch, length, pairs]. With
    `positions`, which is [length] or [batch, length], they are [rows, pairs] and each position picks a row.
    The batch is the first axis of x, and all heads share it. The first `rotary_dim` features turn, by default
    two for each column, and the others stay. Feature i pairs with i + rotary_dim / 2, or with its neighbour
    when `interleaved`. PyTorch has no such function.
    """
    name = "rotary_embedding"
    graph = graph_for((x, cos, sin, positions))
    given = float_input(name, x, graph)
    wide = widen(given)
    # Tables are widened after the lookup, which leaves few of their rows.
    cosine, sine = (table if isinstance(table, Tensor) else like(name, table, wide) for table in (cos, sin))
    tables = [cosine, with_shape(name, "sin", sine, extents(cosine))]
    if positions is not None:
        rows = integers(name, "positions", positions, graph)
        tables = [build("embedding", rows, table, name=name) for table in tables]
    rank = tables[0].ndim
    if not 2 <= rank <= min(given.ndim, 3):
        raise refusal(ShapeError, f"{name}: angles of the shape {tables[0].shape} do not fit {given!r}")
    if rotary_dim is not None:
        pairs, odd = divmod(operator.index(rotary_dim), 2)
        if pairs < 0 or odd:
            raise refusal(ShapeError, f"{name}: rotary_dim must be even and not negative, not {rotary_dim}")
        tables = [
            with_shape(name, "cos", table[..., :pairs], [*[None] * (rank - 1), pairs]) for table in tables
        ]
    width = 2 * extent(tables[0], -1)
    if isinstance(width, int) and isinstance(given.shape[-1], int) and width > given.shape[-1]:
        raise refusal(ShapeError, f"{name}: {given!r} has fewer than the {width} features that are to turn")
    over_heads = (slice(None), *[None] * (given.ndim - 3)) if rank == 3 else ...
    cosine, sine = (like(name, table, wide)[over_heads] for table in tables)
    y = rotate_pairs(wide, cosine, sine, is_true(interleaved))
    return with_shape(name, "the result, which the angles broadcast,", y, extents(given)).astype(given.dtype)


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + mask) @ value`, on [..., heads, length, features].

    A bool mask says which keys a query may see, and a float mask is added. One that sees none gives zeros.
    """
    name = "scaled_dot_product_attention"
    if is_true(dropout_p):
        raise refusal(UnsupportedError, f"{name}: dropout is for training; dropout_p must be 0")
    return build("attention", query, key, value, attn_mask, scale, is_causal, enable_gqa, True, name=name)


def cached_attention(
    query: Operand,
    keys: Operand,
    values: Operand,
    *,
    ends: Operand,
    starts: Operand = 0,
    pages: Operand | None = None,
    mask: Operand | None = None,
    sinks: Operand | None = None,
    scale: float | None = None,
    softcap: float = 0,
) -> Tensor:
    """Attention over a cache, in which each query sees the keys from its start up to its end.

    `query` is [batch, heads, queries, features]; `keys` and `values` are [pages, key heads, page size,
    features], in any float dtype. `starts` and `ends` broadcast to [batch, queries]. Key `j` of sequence `b`
    lies in page `pages[b, j // page size]`, or in page `b` by default. PyTorch has no such function.
    """
    return build("cached_attention", query, keys, values, ends, starts, pages, mask, sinks, scale, softcap)
