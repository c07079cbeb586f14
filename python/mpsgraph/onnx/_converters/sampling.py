"""Operators that read images at computed coordinates."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.sampling import PADDING_MODES, Pixels, linear_taps, normalized, sample
from mpsgraph._frontend.shapes import (
    along,
    choice,
    extent_tensor,
    item,
    positions,
    product,
    short_list,
    static_extent,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import MICROSOFT, converts

# A deformable convolution reads its window in at most this many parts, each of which adds nodes.
_MAX_WINDOW_PARTS = 32


@converts("GridSample")
@converts("GridSample", domain=MICROSOFT)
def grid_sample(
    node: Node,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    mode = mode.removeprefix("bi")
    choice(dict.fromkeys(("nearest", "linear", "cubic")), mode, "mode")
    choice(dict.fromkeys(PADDING_MODES), padding_mode, "padding_mode")
    return sample(x, grid, normalized(bool(align_corners)), mode, padding_mode, 0 if align_corners else 0.5)


@converts("DeformConv")
def deformable_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    rank = x.ndim - 2
    dilations, strides, pads = dilations or [1] * rank, strides or [1] * rank, pads or [0] * rank
    window = [static_extent(weight, axis, "the kernel's shape") for axis in range(2, x.ndim)]
    batch, channels, *spatial = _ops.extents(x)
    places, points, images = _ops.extents(offsets)[2:], math.prod(window), batch * offset_group
    offsets = mg.reshape(widen(offsets), [images, points, rank, *places])
    factors = None if mask is None else mg.reshape(widen(mask), [images, points, *places, 1])
    pixels = Pixels(mg.reshape(widen(x), [images, channels // offset_group, *spatial]))
    image = along(node.graph.arange(images), 0, 2 + rank)
    outputs = _ops.extent(weight, 0)
    kernel = mg.reshape(widen(weight), [group, outputs // group, channels // group, points])
    coordinates = np.indices(window).reshape(rank, points, *[1] * rank)

    def convolve(part: slice) -> Tensor:
        """What some points of the window add to the result."""
        taps = []
        for axis, within in enumerate(coordinates[:, part]):
            shift = offsets[:, part, axis]
            origin = positions(shift, 2 + axis) * strides[axis] - pads[axis] + within * dilations[axis]
            taps.append(linear_taps(mg.astype(origin, shift.dtype) + shift))
        read = pixels.interpolate(image, taps)
        if factors is not None:
            read = read * factors[:, part]
        depth = channels // group * len(range(points)[part])
        columns = mg.reshape(mg.moveaxis(read, -1, 1), [batch, group, depth, product(places)])
        return mg.reshape(kernel[..., part], [group, outputs // group, depth]) @ columns

    step = math.ceil(points / _MAX_WINDOW_PARTS)
    parts = (convolve(slice(start, start + step)) for start in range(0, points, step))
    y = mg.reshape(functools.reduce(mg.add, parts), [batch, outputs, *places])
    return mg.astype(y if bias is None else y + along(bias, 1, y.ndim), x.dtype)


@converts("AffineGrid")
def affine_grid(node: Node, theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    size = short_list(size, theta.shape[1] + 2 if isinstance(theta.shape[1], int) else 4)
    wide, rank = widen(theta), len(size) - 2
    grid = wide[(slice(None), *[None] * rank, slice(None), rank)]
    for axis in range(rank):
        count = extent_tensor(node.graph, item(size[2 + axis]), wide.dtype)
        place = mg.astype(node.graph.arange(item(size[2 + axis])), wide.dtype)
        unit = 2 * place / mg.maximum(count - 1, 1) if align_corners else (2 * place + 1) / count
        # The matrix lists the innermost axis first.
        column = wide[(slice(None), *[None] * rank, slice(None), rank - 1 - axis)]
        grid = grid + along(unit - 1, 1 + axis, rank + 2) * column
    return mg.astype(grid, theta.dtype)
