"""Resize and Upsample, one axis at a time.

Coordinates are float32, as in ONNX Runtime. The nearest element is found in integers wherever the scale is
known as a fraction, because there a rounding error at a tie picks another element.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.sampling import cubic_weight, may_grow
from mpsgraph._frontend.shapes import (
    Extent,
    along,
    axis_of,
    choice,
    clamp,
    extent_tensor,
    is_float,
    is_present,
    item,
    larger,
    product,
    smaller,
    wide_float,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts

# A float32 scale such as 0.6 is inexact. ONNX Runtime takes a coordinate this close to a half as a tie.
_TIE_TOLERANCE = 1e-6
# A scale with a longer binary fraction than this stands for some other number, which has been rounded.
_MAX_EXACT_DENOMINATOR = 1 << 12
_BANDS = 6
_FEWEST_ELEMENTS_IN_BANDS = 1 << 17

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: mg.floor(x) + (x - mg.floor(x) - 0.5 > _TIE_TOLERANCE),
    "round_prefer_ceil": lambda x: mg.floor(x) + (x - mg.floor(x) - 0.5 >= -_TIE_TOLERANCE),
    "floor": mg.floor,
    "ceil": mg.ceil,
}
# The same, of a numerator and a positive denominator.
_EXACT_ROUNDINGS: dict[str, Callable[[Tensor, Extent], Tensor]] = {
    "round_prefer_floor": lambda n, d: (2 * n + d - 1) // (2 * d),
    "round_prefer_ceil": lambda n, d: (2 * n + d) // (2 * d),
    "floor": lambda n, d: n // d,
    "ceil": lambda n, d: (n + d - 1) // d,
}


@dataclass(frozen=True)
class _Axis:
    index: int
    size: Extent
    scale: Tensor
    fraction: tuple[Extent, Extent] | None  # the scale, where it is known exactly
    unchanged: bool


def _real(x: Tensor, extent: Extent) -> Tensor:
    return extent_tensor(x.graph, extent, mg.float32)


def _by_scales(x: Tensor, axes: Sequence[int], scales: Tensor) -> list[_Axis]:
    known, result = _ops.constant_value(scales), []
    if known is not None and not (np.isfinite(known) & (known > 0)).all():
        raise FormatError(f"the scales must be positive and finite, not {known.tolist()}")
    for slot, axis in enumerate(axes):
        size = _ops.extent(x, axis)
        if known is not None and float(known[slot]).is_integer():
            size = size * int(known[slot])
        elif known is not None and isinstance(size, int):
            size = int(np.float32(size) * known[slot])
        else:
            size = mg.astype(_real(x, size) * scales[slot], mg.int64)
        fraction = None if known is None else float(known[slot]).as_integer_ratio()
        if fraction is not None and fraction[1] > _MAX_EXACT_DENOMINATOR:
            fraction = None
        result.append(_Axis(axis, size, scales[slot], fraction, fraction == (1, 1)))
    return result


def _by_sizes(x: Tensor, axes: Sequence[int], sizes: Tensor, policy: str) -> list[_Axis]:
    extreme = choice(
        {"stretch": None, "not_larger": mg.argmin, "not_smaller": mg.argmax}, policy, "the policy"
    )
    old = [_ops.extent(x, axis) for axis in axes]
    new = [item(sizes[slot]) for slot in range(len(axes))]
    scales = [_real(x, size) / _real(x, extent) for size, extent in zip(new, old, strict=True)]
    if extreme is not None:
        slot = extreme(mg.stack(scales))
        scale, fraction = mg.stack(scales)[slot], (sizes[slot], mg.take(mg.shape(x), list(axes))[slot])
        return [
            _Axis(axis, mg.astype(scale * _real(x, extent) + 0.5, mg.int64), scale, fraction, False)
            for axis, extent in zip(axes, old, strict=True)
        ]
    known, dims = _ops.known_elements(sizes) or [None] * len(axes), _ops.dims(x)
    return [
        _Axis(axis, new[i], scales[i], (new[i], old[i]), known[i] == dims[axis])
        for i, axis in enumerate(axes)
    ]


def _source_coordinates(x: Tensor, axis: _Axis, mode: str, crop: tuple[Tensor, Tensor] | None) -> Tensor:
    """Where in the input each output element lies."""
    old, new = _real(x, _ops.extent(x, axis.index)), _real(x, axis.size)
    target = mg.astype(x.graph.arange(axis.size), mg.float32)
    centered = (target + 0.5) / axis.scale - 0.5
    if crop is not None:
        start, end = crop
        return mg.where(
            new > 1,
            start * (old - 1) + target * (end - start) * (old - 1) / (new - 1),
            (start + end) * (old - 1) / 2,
        )
    formulas: dict[str, Callable[[], Tensor]] = {
        "half_pixel": lambda: centered,
        "half_pixel_symmetric": lambda: (target + 0.5 - new / 2) / axis.scale + (old - 1) / 2,
        "pytorch_half_pixel": lambda: mg.where(new > 1, centered, 0),
        "align_corners": lambda: mg.where(new > 1, target * (old - 1) / (new - 1), 0),
        "asymmetric": lambda: target / axis.scale,
        "tf_half_pixel_for_nn": lambda: (target + 0.5) / axis.scale,
    }
    return choice(formulas, mode, "coordinate_transformation_mode")()


def _exact_coordinates(x: Tensor, axis: _Axis, mode: str) -> tuple[Tensor, Extent] | None:
    """`_source_coordinates` as numerators and their denominator, or None if the scale is inexact."""
    old, new, target = _ops.extent(x, axis.index), axis.size, x.graph.arange(axis.size)
    if mode == "align_corners":
        return target * (old - 1), larger(new - 1, 1)
    if axis.fraction is None:
        return None
    up, down = axis.fraction
    center = (2 * target + 1) * down
    numerators: dict[str, Callable[[], Tensor]] = {
        "half_pixel": lambda: center - up,
        "half_pixel_symmetric": lambda: center - new * down + (old - 1) * up,
        "pytorch_half_pixel": lambda: (center - up) * smaller(new - 1, 1),
        "asymmetric": lambda: center - down,
        "tf_half_pixel_for_nn": lambda: center,
    }
    return (numerators[mode](), 2 * up) if mode in numerators else None


def _interpolate(
    x: Tensor, axis: _Axis, source: Tensor, cubic: float | None, antialias: bool, exclude_outside: bool
) -> Tensor:
    last, reach = _ops.extent(x, axis.index) - 1, 1 if cubic is None else 2
    # Antialiasing stretches the filter by the factor by which the axis shrinks.
    squeeze = mg.minimum(axis.scale, 1) if antialias else 1
    radius = mg.astype(mg.ceil(reach / squeeze), mg.int64) if isinstance(squeeze, Tensor) else reach
    taps = mg.astype(mg.floor(source), mg.int64)[:, None] + x.graph.arange(1 - radius, 1 + radius)
    distance = (mg.astype(taps, mg.float32) - source[:, None]) * squeeze
    weights = mg.maximum(1 - mg.abs(distance), 0) if cubic is None else cubic_weight(distance, cubic)
    if exclude_outside:
        weights = mg.where((taps >= 0) & (taps <= last), weights, 0)
    if exclude_outside or antialias:
        weights = weights / mg.sum(weights, axis=1, keepdims=True)
    x = wide_float(x)
    taps, weights = clamp(taps, 0, last), mg.astype(weights, x.dtype)
    return _ops.weighted_gather(x, taps.mT, weights.mT, axis.index, skip_zeros=False)


def _in_bands(x: Tensor, axes: Sequence[_Axis], resampled: Callable[[slice | None], Tensor]) -> Tensor:
    """Resizes bytes a band at a time, since each tap's float32 values are four times the result's size."""
    shape = _ops.extents(x)
    for axis in axes:
        shape[axis.index] = axis.size
    count = product(shape)
    if isinstance(count, int) and count < _FEWEST_ELEMENTS_IN_BANDS:
        return resampled(None)
    edges = [axes[0].size * band // _BANDS for band in range(_BANDS + 1)]
    bands = [resampled(slice(*pair)) for pair in itertools.pairwise(edges)]
    return mg.reshape(mg.concat(bands, axis=axes[0].index), shape)


@converts("Resize")
def resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transformation, legacy = coordinate_transformation_mode, node.opset < 11
    if legacy:
        roi, scales, transformation = None, roi, "asymmetric"
    axes = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    if is_present(sizes):
        targets = _by_sizes(x, axes, mg.reshape(sizes, (len(axes),)), keep_aspect_ratio_policy)
    elif is_present(scales):
        targets = _by_scales(
            x, axes, scales if scales.shape == (len(axes),) else mg.reshape(scales, (len(axes),))
        )
    else:
        raise FormatError("it has neither scales nor sizes")
    cubic = choice({"nearest": None, "linear": None, "bilinear": None, "cubic": cubic_coeff_a}, mode, "mode")
    box = mg.astype(roi, mg.float32) if roi is not None and transformation == "tf_crop_and_resize" else None
    moving = [(slot, axis) for slot, axis in enumerate(targets) if box is not None or not axis.unchanged]
    in_bands = mode != "nearest" and x.dtype in (mg.int8, mg.uint8) and bool(moving)
    if in_bands:
        # The first axis is cut, so it should not be a short one such as the batch.
        moving.sort(key=lambda entry: isinstance(entry[1].size, int) and entry[1].size < _BANDS)
    moving.sort(key=lambda entry: may_grow(x, entry[1].index, entry[1].size))

    def resampled(band: slice | None) -> Tensor:
        """The result, or a band of it across the axis that is resized first."""
        y, outside = x, None
        for slot, axis in moving:
            crop = None if box is None else (box[slot], box[len(axes) + slot])
            source, last = _source_coordinates(x, axis, transformation, crop), _ops.extent(x, axis.index) - 1
            if band is not None and axis is moving[0][1]:
                source = source[band]
            if crop is not None:
                beyond = along((source < 0) | (source > _real(x, last)), axis.index, x.ndim)
                outside = beyond if outside is None else outside | beyond
            if mode != "nearest":
                y = _interpolate(y, axis, source, cubic, bool(antialias), bool(exclude_outside))
                continue
            exact = _exact_coordinates(x, axis, transformation)
            picks = [
                mg.astype(choice(_ROUNDINGS, rounding, "nearest_mode")(source), mg.int64)
                if exact is None
                else choice(_EXACT_ROUNDINGS, rounding, "nearest_mode")(*exact)
                for rounding in (("ceil", "floor") if legacy else (nearest_mode,))
            ]
            nearest = mg.where(axis.scale < 1, *picks) if legacy else picks[0]
            y = mg.take(y, clamp(nearest, 0, last), axis=axis.index)
        if outside is not None:
            y = mg.where(outside, mg.astype(node.graph.constant(extrapolation_value), y.dtype), y)
        if is_float(y) and not is_float(x):
            y = clamp(mg.round(y), mg.iinfo(x.dtype).min, mg.iinfo(x.dtype).max)
        return mg.astype(y, x.dtype)

    return _in_bands(x, [axis for _, axis in moving], resampled) if in_bands else resampled(None)


@converts("Upsample")
def upsample(
    node: Node, x: Tensor, given: Tensor | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()
) -> Tensor:
    factors = node.graph.constant(list(scales), mg.float32) if given is None else given
    if node.opset < 11:
        return resize(node, x, factors, mode=mode)
    return resize(
        node, x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
