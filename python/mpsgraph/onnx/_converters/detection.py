"""Region pooling and non-maximum suppression."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.sampling import Pixels, Tap, linear_taps
from mpsgraph._frontend.shapes import (
    Extent,
    along,
    choice,
    clamp,
    extent_tensor,
    item,
    larger,
    positions,
    product,
    repeat,
    scalar,
    smaller,
    store_row,
    widen,
)
from mpsgraph.onnx._converters.control import State
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts

# RoiAlign reads about this many values in one round, which stay in the cache.
_VALUES_PER_ROUND = 1 << 18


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
    combine, reduction, neutral = choice(
        {"avg": (mg.add, "add", 0), "max": (mg.maximum, "max", -math.inf)}, mode, "mode"
    )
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
        reads = pixels.weighted_reads(along(mg.take(images, box, axis=0), 0, 3), taps)
        return mg.scatter_nd(pooled, box[:, None], functools.reduce(combine, reads), reduction=reduction)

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
    graph, count = node.graph, _ops.extent(boxes, 0)
    scaled = widen(boxes)[:, 1:] * spatial_scale
    corners = mg.sign(scaled) * mg.floor(mg.abs(scaled) + 0.5)

    def pool(index: Tensor, result: Tensor) -> Tensor:
        pooled = mg.take(x, mg.astype(mg.take(boxes[:, 0], index, axis=0), mg.int64), axis=0)
        box, filled = mg.take(corners, index, axis=0), []
        for axis, bins in enumerate(pooled_shape):
            width = mg.maximum(box[3 - axis] - box[1 - axis] + 1, 1) / bins
            edge = graph.arange(bins, dtype=box.dtype)[:, None]
            place = mg.astype(graph.arange(_ops.extent(x, 2 + axis)), box.dtype) - box[1 - axis]
            within = (place >= mg.floor(edge * width)) & (place < mg.ceil((edge + 1) * width))
            # Pools axis 1 and puts its bins last, so that two rounds restore the order.
            pooled = mg.max(mg.where(within, mg.moveaxis(pooled, 1, -1)[:, :, None], -math.inf), axis=-1)
            filled.append(mg.any(within, axis=1))
        return store_row(result, mg.where(filled[0][:, None] & filled[1], pooled, 0), index)

    empty = graph.full([count, _ops.extent(x, 1), *pooled_shape], 0, x.dtype)
    return empty if boxes.shape[0] == 0 else repeat(graph, count, pool, empty)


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
    """Each round picks the best remaining box of every image and class at once."""
    graph = node.graph
    if 0 in scores.shape:
        return graph.full([0, 3], 0, mg.int64)
    first, second = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = mg.minimum(first, second), mg.maximum(first, second)
    area = mg.prod(high - low, axis=-1)
    batch, classes, count = _ops.extents(scores)
    most = 0 if max_per_class is None else item(max_per_class)
    limit = smaller(most, count)
    room = larger(limit, 1) if isinstance(most, int) else count
    threshold = 0.0 if max_overlap is None else scalar(max_overlap)

    def pick(state: State) -> State:
        index, alive, picks = state
        peak = mg.max(mg.where(alive, scores, -math.inf), axis=-1, keepdims=True)
        best = mg.argmax(mg.astype(alive & (scores == peak), mg.int32), axis=-1, keepdims=True)
        best_low, best_high = (mg.take_along_axis(side, best[..., None], axis=2) for side in (low, high))
        shared = mg.prod(mg.maximum(mg.minimum(high, best_high) - mg.maximum(low, best_low), 0), axis=-1)
        overlap = shared / (area + mg.take_along_axis(area, best, axis=2) - shared)
        picks = mg.update_slice(
            picks, mg.where(mg.any(alive, axis=-1, keepdims=True), best, -1), [0, 0, index]
        )
        return index + 1, alive & ~(overlap > threshold) & (positions(scores, 2) != best), picks

    eligible = ~mg.isnan(scores) if min_score is None else scores > scalar(min_score)
    start = graph.constant(0, mg.int64), eligible, graph.full([batch, classes, room], -1, mg.int64)
    _, _, picks = mg.while_loop(lambda state: (state[0] < limit) & mg.any(state[1]), pick, start)
    found = mg.stack(mg.nonzero(picks >= 0), axis=1)
    return mg.concat([found[:, :2], mg.gather_nd(picks, found)[:, None]], axis=1)
