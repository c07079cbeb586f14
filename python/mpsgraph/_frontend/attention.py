"""Attention's heads, and their rotation by position."""

from __future__ import annotations

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import Extent
from mpsgraph.nn._attention import rotate_pairs


def split_heads(x: Tensor, heads: Extent) -> Tensor:
    """From [batch, length, heads * features] to [batch, heads, length, features]."""
    batch, length, width = _ops.extents(x)
    return mg.permute_dims(mg.reshape(x, [batch, length, heads, width // heads]), (0, 2, 1, 3))


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, features = _ops.extents(x)
    return mg.reshape(mg.permute_dims(x, (0, 2, 1, 3)), [batch, length, heads * features])


def rotate(x: Tensor, cosine: Tensor, sine: Tensor, interleaved: int) -> Tensor:
    """Rotates leading features of [batch, heads, length, features] by tables of [batch, length, pairs]."""
    return rotate_pairs(x, cosine[:, None], sine[:, None], bool(interleaved))
