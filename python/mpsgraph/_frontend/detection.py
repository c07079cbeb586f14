"""Non-maximum suppression."""

from __future__ import annotations

import math

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import Extent, extent_tensor, larger, smaller, widen


def suppress_overlaps(
    boxes: Tensor, scores: Tensor, most: Extent, max_overlap: Tensor | float, min_score: Tensor | None = None
) -> Tensor:
    """Rows of (image, class, box), with up to `most` for each image and class, by falling score.

    The boxes are [images, count, 4], as two opposite corners, and the scores [images, classes, count].
    """
    graph, (_, classes, count) = scores.graph, _ops.extents(scores)
    if 0 in scores.shape:
        return graph.full([0, 3], 0, mg.int64)
    scores = widen(scores)
    # The op takes NaN for no threshold, but no score is above a threshold of NaN.
    least = math.nan if min_score is None else mg.where(mg.isnan(min_score), math.inf, min_score)
    thresholds = [graph.full([], 0, scores.dtype) + value for value in (max_overlap, least)]
    operands = [mg.astype(x, scores.dtype) for x in (boxes, scores, *thresholds)]
    limit = extent_tensor(graph, larger(smaller(most, count), 0))
    offsets = _ops.primitive("non_max_suppression", [*operands, limit[None]])
    found = mg.count_nonzero(offsets >= 0)
    offsets = mg.reshape(offsets[:found], [found])
    lists = _ops.trunc_divide(offsets, count)
    columns = [_ops.trunc_divide(lists, classes), _ops.fmod(lists, classes), _ops.fmod(offsets, count)]
    return mg.stack(columns, axis=1)
