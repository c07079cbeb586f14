"""Reading and rearranging the pixels of images of [batch, channels, spatial...]."""

from __future__ import annotations

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import Extent
from mpsgraph.nn._sampling import (
    PADDING_MODES,
    Pixels,
    Placement,
    Tap,
    cubic_weight,
    linear_taps,
    normalized,
    sample,
)

__all__ = [
    "PADDING_MODES", "Pixels", "Placement", "Tap", "cubic_weight", "depth_to_space", "linear_taps",
    "may_grow", "normalized", "sample", "space_to_depth",
]  # fmt: skip


def may_grow(x: Tensor, axis: int, size: Extent) -> bool:
    """A resize takes the other axes first, so that no step outgrows both its input and its result."""
    old = x.shape[axis]
    return not (isinstance(old, int) and isinstance(size, int) and size < old)


def depth_to_space(x: Tensor, block: int, channels_first: bool) -> Tensor:
    """Spreads the depth over blocks of pixels. With `channels_first`, each channel's block is adjacent."""
    batch, depth, height, width = _ops.extents(x)
    channels = depth // block**2
    split = [channels, block, block] if channels_first else [block, block, channels]
    order = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    blocks = mg.permute_dims(mg.reshape(x, [batch, *split, height, width]), order)
    return mg.reshape(blocks, [batch, channels, height * block, width * block])


def space_to_depth(x: Tensor, block: int, channels_first: bool) -> Tensor:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = _ops.extents(x)
    rows, columns = height // block, width // block
    order = (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4)
    blocks = mg.permute_dims(mg.reshape(x, [batch, channels, rows, block, columns, block]), order)
    return mg.reshape(blocks, [batch, channels * block**2, rows, columns])
