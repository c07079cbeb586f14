"""The experimental operators that ONNX dropped in opset 10, which old files hold and ONNX Runtime still runs.

Those that are activations, such as Affine and ScaledTanh, are with the other activations.
"""

from __future__ import annotations

from collections.abc import Sequence

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.shapes import along, widen
from mpsgraph.onnx._converters.shape import slice_
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts


@converts("Scale", "ImageScaler")
def scale_(node: Node, x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    y = widen(x) * scale
    if bias:
        y = y + along(node.graph.constant(list(bias), y.dtype), 1, x.ndim)
    return mg.astype(y, x.dtype)


@converts("Crop")
def crop(node: Node, x: Tensor, *, border: Sequence[int] = (), scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the result's height and width, and overrides the right and bottom borders."""
    if len(border) != 4 or len(scale) not in (0, 2) or min([*border, *scale]) < 0 or x.ndim != 4:
        raise FormatError("it needs an image of rank 4, 4 borders, and 2 sizes or none; none may be negative")
    left, top, right, bottom = border
    height, width = _ops.extents(x)[2:]
    ends = [top + scale[0], left + scale[1]] if scale else [height - bottom, width - right]
    for start, end, extent in zip((top, left), ends, (height, width), strict=True):
        if isinstance(end, int) and isinstance(extent, int) and not start <= end <= extent:
            raise FormatError(f"the crop from {start} to {end} does not fit in an extent of {extent}")
    return _ops.slice_axes(x, [top, left], ends, [2, 3])


@converts("DynamicSlice")
def dynamic_slice(node: Node, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slice_(node, x, starts, ends, axes)
