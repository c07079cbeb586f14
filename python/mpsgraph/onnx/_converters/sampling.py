"""Operators that read images at computed coordinates."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import (
    along,
    choice,
    clamp,
    extent_tensor,
    is_float,
    item,
    length_of,
    positions,
    product,
    static_extent,
    widen,
)
from mpsgraph.onnx._converters.resize import cubic_weight
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import MICROSOFT, converts

# Along one axis: the index of an element to read, and its weight.
Tap = tuple[Tensor, Tensor]

# A deformable convolution reads its window in at most this many parts, each of which adds nodes.
_MAX_WINDOW_PARTS = 32


class Pixels:
    """A batch of images with the channels last, so that reading a pixel is reading one row."""

    def __init__(self, x: Tensor) -> None:
        batch, channels, *self.spatial = _ops.extents(x)
        self.rows = mg.reshape(mg.moveaxis(x, 1, -1), [batch * product(self.spatial), channels])

    def weighted_reads(self, image: Tensor, taps: Sequence[Sequence[Tap]]) -> Iterator[Tensor]:
        """For each combination of one tap per spatial axis, [..., channels]. Outside the image it is zero.

        `image` picks from the batch, and broadcasts with the taps. Combine each read before asking for the
        next: nodes run in order, so reads that are made together are held together.
        """
        for corner in itertools.product(*taps):
            row, weight = image, image.graph.constant(1, self.rows.dtype)
            for (index, factor), extent in zip(corner, self.spatial, strict=True):
                row = row * extent + clamp(index, 0, extent - 1)
                weight = weight * mg.where((index >= 0) & (index < extent), factor, 0)
            yield mg.where(weight[..., None] == 0, 0, mg.take(self.rows, row, axis=0) * weight[..., None])

    def interpolate(self, image: Tensor, taps: Sequence[Sequence[Tap]]) -> Tensor:
        return functools.reduce(mg.add, self.weighted_reads(image, taps))


def _index(coordinate: Tensor) -> Tensor:
    # Far outside any image, yet safe to convert.
    return mg.astype(clamp(mg.where(mg.isnan(coordinate), -1, coordinate), -(2**30), 2**30), mg.int64)


def linear_taps(coordinate: Tensor) -> list[Tap]:
    below = mg.floor(coordinate)
    return [(_index(below), 1 - (coordinate - below)), (_index(below) + 1, coordinate - below)]


def _reflect(coordinate: Tensor, low: float, high: Tensor) -> Tensor:
    span = high - low
    folded = mg.abs(coordinate - low) % (2 * span)
    return mg.where(span > 0, low + mg.minimum(folded, 2 * span - folded), 0)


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
    choice(dict.fromkeys(("zeros", "border", "reflection")), padding_mode, "padding_mode")
    wide = widen(x) if is_float(x) else mg.astype(x, mg.float32)
    margin = 0.0 if align_corners else 0.5

    def axis_taps(axis: int) -> list[Tap]:
        size = extent_tensor(node.graph, _ops.extent(x, axis), wide.dtype)

        def inside(coordinate: Tensor) -> Tensor:
            if padding_mode == "reflection":
                coordinate = _reflect(coordinate, -margin, size - 1 + margin)
            return coordinate if padding_mode == "zeros" else clamp(coordinate, 0, size - 1)

        # The grid lists the innermost axis first.
        unit = mg.astype(grid[..., x.ndim - 1 - axis], wide.dtype) + 1
        place = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if mode == "nearest":
            return [(_index(mg.round(inside(place))), mg.ones_like(place))]
        if mode == "linear":
            return linear_taps(inside(place))
        neighbours = [mg.floor(place) + offset for offset in range(-1, 3)]
        return [
            (_index(inside(neighbour)), cubic_weight(place - neighbour, -0.75)) for neighbour in neighbours
        ]

    taps = [axis_taps(axis) for axis in range(2, x.ndim)]
    y = Pixels(wide).interpolate(positions(grid, 0)[..., 0], taps)
    return mg.astype(mg.moveaxis(y, -1, 1), x.dtype)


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
    wide, rank = widen(theta), length_of(size) - 2
    grid = wide[(slice(None), *[None] * rank, slice(None), rank)]
    for axis in range(rank):
        count = extent_tensor(node.graph, item(size[2 + axis]), wide.dtype)
        place = mg.astype(node.graph.arange(item(size[2 + axis])), wide.dtype)
        unit = 2 * place / mg.maximum(count - 1, 1) if align_corners else (2 * place + 1) / count
        # The matrix lists the innermost axis first.
        column = wide[(slice(None), *[None] * rank, slice(None), rank - 1 - axis)]
        grid = grid + along(unit - 1, 1 + axis, rank + 2) * column
    return mg.astype(grid, theta.dtype)
