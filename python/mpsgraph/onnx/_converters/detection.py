"""Region pooling and non-maximum suppression."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.detection import suppress_overlaps
from mpsgraph._frontend.sampling import Pixels, Tap, linear_taps
from mpsgraph._frontend.shapes import (
    Extent,
    along,
    choice,
    clamp,
    extent_tensor,
    item,
    larger,
    product,
    repeat,
    scalar,
    smaller,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts

# RoiAlign reads about this many values in one round, which stay in the cache.
_VALUES_PER_ROUND = 1 << 18
# MaxRoiPool reads the maxima of windows of this height or width.
_ROI_WINDOW = 3


class _Bins:
    """How each box is cut into bins along one axis, and each bin into samples."""

    def __init__(self, start: Tensor, length: Tensor, bins: int, ratio: int, extent: Extent) -> None:
        self.start, self.width, self.bins, self.ratio = start, length / bins, bins, ratio
        self.size = extent_tensor(start.graph, extent, start.dtype)
        if ratio > 0:
            self.samples = self.visited = mg.full_like(start, ratio)
        else:
            self.samples = mg.where(mg.isfinite(self.width), mg.maximum(mg.ceil(self.width), 0), 0)
            # However large a bin is, this many samples in a row cover its part of the image.
            self.visited = mg.minimum(self.samples, self.size + 8)

    def taps(self, box: Tensor, visit: Tensor) -> list[Tap]:
        """Where one sample of each bin of these boxes reads, as [box, bin]."""
        start, width, samples, visited = (
            mg.take(values, box, axis=0)[:, None]
            for values in (self.start, self.width, self.samples, self.visited)
        )
        bin_start = start + box.graph.arange(self.bins, dtype=start.dtype) * width
        sample = mg.astype(visit, start.dtype)[:, None]
        if self.ratio <= 0:
            sample = sample + clamp(mg.floor((-1 - bin_start) * (samples / width)) - 2, 0, samples - visited)
        place = bin_start + (sample + 0.5) * width / samples
        near = (place >= -1) & (place <= self.size)
        return [(index, mg.where(near, w, 0)) for index, w in linear_taps(clamp(place, 0, self.size - 1))]


@converts("RoiAlign")
def roi_align(
    node: Node,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """A visit reads one sample in every bin of one box, and each round makes a fixed number of visits.

    So memory follows the result, and time the number of samples, however the boxes differ in size.
    """
    transformation = coordinate_transformation_mode or (
        "half_pixel" if node.opset >= 16 else "output_half_pixel"
    )
    shift = choice({"half_pixel": 0.5, "output_half_pixel": 0.0}, transformation, "the transformation")
    reduction, neutral = choice({"avg": ("add", 0), "max": ("max", -math.inf)}, mode, "mode")
    graph, count, pixels = node.graph, _ops.extent(boxes, 0), Pixels(widen(x))
    # A spare box takes the visits that fill up the last round.
    corners = _ops.pad(widen(boxes) * spatial_scale - shift, [0, 0], [1, 0])
    images = _ops.pad(mg.take(graph.arange(_ops.extent(x, 0)), images, axis=0), [0], [1])

    def cut(axis: int, bins: int) -> _Bins:
        start, length = corners[:, 1 - axis], corners[:, 3 - axis] - corners[:, 1 - axis]
        length = length if shift else mg.maximum(length, 1)
        return _Bins(start, length, bins, sampling_ratio, _ops.extent(x, 2 + axis))

    rows, columns = cut(0, output_height), cut(1, output_width)
    across = mg.astype(columns.visited, mg.int64)
    firsts = mg.cumulative_sum((mg.astype(rows.visited, mg.int64) * across)[:-1], include_initial=True)
    visits = count * sampling_ratio**2 if sampling_ratio > 0 else firsts[-1]
    bin_shape = [output_height, output_width, _ops.extent(x, 1)]
    # A GPU may copy the result in every round, so many boxes get larger rounds instead of more.
    per_round = larger(_VALUES_PER_ROUND // larger(product(bin_shape), 1), count // 8 + 1)
    per_round = smaller(per_round, larger(visits, 1) if sampling_ratio > 0 else 4 * count + 64)
    offsets = graph.arange(per_round)

    def pool(index: Tensor, pooled: Tensor) -> Tensor:
        visit = index * per_round + offsets
        if sampling_ratio > 0:
            box = mg.minimum(visit // sampling_ratio**2, count)
        else:
            box = mg.searchsorted(firsts, visit, side="right") - 1
        visit, width = visit - mg.take(firsts, box, axis=0), mg.take(across, box, axis=0)
        taps = [
            [(i[:, :, None], w[:, :, None]) for i, w in rows.taps(box, visit // width)],
            [(i[:, None], w[:, None]) for i, w in columns.taps(box, visit % width)],
        ]
        image = along(mg.take(images, box, axis=0), 0, 3)
        if mode == "avg":
            read = pixels.interpolate(image, taps)
        else:
            read = functools.reduce(mg.maximum, pixels.weighted_reads(image, taps))
        return mg.scatter_nd(pooled, box[:, None], read, reduction=reduction)

    rounds = (visits + per_round - 1) // per_round
    y = graph.full([count + 1, *bin_shape], neutral, pixels.rows.dtype)
    # Without a loop the graph stays one program, which Metal can export.
    is_single = isinstance(rounds, int) and rounds <= 1
    y = pool(graph.constant(0, mg.int64), y) if is_single else repeat(graph, rounds, pool, y)
    samples = along(rows.samples * columns.samples, 0, 4)
    y = y / mg.maximum(samples, 1) if mode == "avg" else mg.where(samples > 0, y, 0)
    return mg.astype(mg.moveaxis(y[:-1], -1, 1), x.dtype)


@converts("MaxRoiPool")
def max_roi_pool(
    node: Node, x: Tensor, boxes: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    """Each round reads one place in every bin: a pixel, or the maximum of a small window where that fits."""
    graph, count, (batch, channels, *spatial) = node.graph, _ops.extent(boxes, 0), _ops.extents(x)
    if boxes.shape[0] == 0:
        return graph.full([0, channels, *pooled_shape], 0, x.dtype)
    scaled = widen(boxes)[:, 1:] * spatial_scale
    corners = mg.sign(scaled) * mg.floor(mg.abs(scaled) + 0.5)

    def cut(axis: int) -> tuple[Tensor, Tensor]:
        """The bins' starts and lengths, as [box, bin]."""
        first, last, bins = corners[:, 1 - axis, None], corners[:, 3 - axis, None], pooled_shape[axis]
        width, edge = mg.maximum(last - first + 1, 1) / bins, graph.arange(bins, dtype=first.dtype)
        size = extent_tensor(graph, spatial[axis], first.dtype)
        start, end = (
            mg.astype(clamp(mg.where(mg.isnan(place), 0, place), 0, size), mg.int64)
            for place in (first + mg.floor(edge * width), first + mg.ceil((edge + 1) * width))
        )
        return start, mg.maximum(end - start, 0)

    (tops, heights), (lefts, widths) = cut(0), cut(1)
    tables = [
        mg.moveaxis(_ops.max_pool(x, [h, w], pads=[0, 0, h - 1, w - 1]), 1, -1)
        for h in (1, _ROI_WINDOW)
        for w in (1, _ROI_WINDOW)
    ]
    rows = mg.reshape(mg.stack(tables), [4 * batch * product(spatial), channels])
    tall, wide = (mg.astype(length >= _ROI_WINDOW, mg.int64) for length in (heights, widths))
    images = mg.take(graph.arange(batch), mg.astype(boxes[:, 0], mg.int64), axis=0)
    planes = (2 * tall[:, :, None] + wide[:, None]) * batch + along(images, 0, 3)
    row_step, column_step = (1 + is_long * (_ROI_WINDOW - 1) for is_long in (tall, wide))
    down, across = (
        mg.max(_ops.pad(mg.reshape((length + step - 1) // step, [-1]), [0], [1]))
        for length, step in ((heights, row_step), (widths, column_step))
    )

    def pool(index: Tensor, pooled: Tensor) -> Tensor:
        row = mg.maximum(tops + mg.minimum(index // across * row_step, heights - row_step), 0)
        column = mg.maximum(lefts + mg.minimum(index % across * column_step, widths - column_step), 0)
        places = (planes * spatial[0] + row[:, :, None]) * spatial[1] + column[:, None]
        return mg.maximum(pooled, mg.take(rows, places, axis=0))

    y = repeat(graph, down * across, pool, graph.full([count, *pooled_shape, channels], -math.inf, x.dtype))
    is_filled = (heights > 0)[:, :, None] & (widths > 0)[:, None]
    return mg.moveaxis(mg.where(is_filled[..., None], y, 0), -1, 1)


@converts("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    max_per_class: Tensor | None = None,
    max_overlap: Tensor | None = None,
    min_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if center_point_box:
        centres, sizes = boxes[..., :2], boxes[..., 2:]
        boxes = mg.concat([centres - sizes / 2, centres + sizes / 2], axis=-1)
    most = 0 if max_per_class is None else item(max_per_class)
    overlap = 0.0 if max_overlap is None else scalar(max_overlap)
    return suppress_overlaps(boxes, scores, most, overlap, None if min_score is None else scalar(min_score))
