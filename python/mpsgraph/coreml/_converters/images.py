"""Resizing and resampling."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.sampling import Placement, may_grow, normalized, sample
from mpsgraph._frontend.shapes import Extent, choice, is_float, larger

from .._registry import Context, Extents, converts
from .layout import kept_if_zero

# Where output i of m falls among n inputs, by sampling mode. It is a fraction of two integers, so that no
# rounding can move it to another pixel.
_GRIDS: dict[str, Callable[[Tensor, Extent, Extent], tuple[Tensor, Extent]]] = {
    "DEFAULT": lambda i, n, m: (i * n, m),
    "STRICT_ALIGN_CORNERS": lambda i, n, m: (i * (n - 1), larger(m - 1, 1)),
    # A single output is in the middle.
    "ALIGN_CORNERS": lambda i, n, m: ((2 * i + larger(2 - m, 0)) * (n - 1), 2 * larger(m - 1, 1)),
    "OFFSET_CORNERS": lambda i, n, m: ((2 * i + 1) * larger(n - 1, 1), 2 * m),
    "UNALIGN_CORNERS": lambda i, n, m: ((2 * i + 1) * n - m, 2 * m),
}
# The sampler's padding mode, and how far beyond the outermost pixel's centre it reflects.
_PADDINGS = {
    "constant": ("zeros", 0.0),
    "border": ("border", 0.0),
    "reflection": ("reflection", 0.0),
    "symmetric": ("reflection", 0.5),
}


def _resize_linear(x: Tensor, sizes: Extents, sampling_mode: str) -> Tensor:
    grid = choice(_GRIDS, sampling_mode, "sampling mode")
    x = x if is_float(x) else mg.astype(x, mg.float32)
    for axis, size in _shrinking_first(x, sizes):
        count = _ops.extent(x, axis)
        places, unit = grid(x.graph.arange(size), count, size)
        places = mg.clip(places, 0, (count - 1) * unit)
        first, second = (mg.take(x, i // unit, axis=axis) for i in (places, places + (unit - 1)))
        fraction = mg.astype(mg.astype(places % unit, mg.float32) / unit, x.dtype)
        x = first + (second - first) * mg.reshape(fraction, (-1, *[1] * (-axis - 1)))
    return x


def _resize_nearest(x: Tensor, sizes: Extents, *, centred: bool) -> Tensor:
    """Each output takes the input under its centre, or else under its leading edge."""
    for axis, size in _shrinking_first(x, sizes):
        places = (2 * x.graph.arange(size) + int(centred)) * _ops.extent(x, axis)
        x = mg.take(x, places // (2 * size), axis=axis)
    return x


def _shrinking_first(x: Tensor, sizes: Extents) -> list[tuple[int, Extent]]:
    """The last axes with their new sizes, in an order that keeps what lies between them small."""
    return sorted(enumerate(sizes, -len(sizes)), key=lambda step: may_grow(x, *step))


def _scaled(context: Context, x: Tensor, *factors: float) -> Extents:
    """The declared sizes come first, because a product near a whole number may round either way."""
    declared = context.declared_shape() or (None, None)
    sizes: Extents = []
    for size, extent, factor in zip(declared[-2:], _ops.extents(x)[-2:], factors, strict=True):
        if isinstance(extent, int):
            product = math.floor(np.float32(factor) * extent)
            sizes.append(size if isinstance(size, int) and abs(size - product) == 1 else product)
        elif float(factor).is_integer():
            sizes.append(extent * int(factor))
        else:
            sizes.append(mg.astype(mg.astype(extent, mg.float32) * factor, mg.int64))
    return sizes


@converts()
def resize_bilinear(
    x: Tensor, target_size_height: int = 1, target_size_width: int = 1, sampling_mode: str = "DEFAULT"
) -> Tensor:
    return _resize_linear(x, [target_size_height, target_size_width], sampling_mode)


@converts()
def resize_nearest_neighbor(x: Tensor, target_size_height: Extent, target_size_width: Extent) -> Tensor:
    return _resize_nearest(x, [target_size_height, target_size_width], centred=True)


@converts()
def upsample_nearest_neighbor(
    context: Context, x: Tensor, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Tensor:
    return _resize_nearest(x, _scaled(context, x, scale_factor_height, scale_factor_width), centred=False)


@converts()
def upsample_bilinear(
    context: Context,
    x: Tensor,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool = True,
) -> Tensor:
    mode = "STRICT_ALIGN_CORNERS" if align_corners else "UNALIGN_CORNERS" if half_pixel_centers else "DEFAULT"
    return _resize_linear(x, _scaled(context, x, scale_factor_height, scale_factor_width), mode)


@converts()
def resize(
    x: Tensor,
    shape: Extents,
    resized_dims: int,
    interpolation_mode: str = "LINEAR",
    sampling_mode: str = "DEFAULT",
) -> Tensor:
    sizes = [kept_if_zero(shape[axis], _ops.extent(x, axis)) for axis in range(-resized_dims, 0)]
    if choice({"LINEAR": True, "NEAREST_NEIGHBOR": False}, interpolation_mode, "interpolation"):
        return _resize_linear(x, sizes, sampling_mode)
    choice({"DEFAULT": None}, sampling_mode, "nearest-neighbour sampling mode")
    return _resize_nearest(x, sizes, centred=True)


@converts()
def resample(
    x: Tensor,
    coordinates: Tensor,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
    coordinates_format: str = "xy",
    coordinates_type: str = "absolute",
) -> Tensor:
    # Core ML's compiler writes these two out; coremltools has no way to give them other values.
    choice({"xy": None}, coordinates_format, "coordinates format")
    choice({"absolute": None}, coordinates_type, "coordinates type")
    mode = choice({"nearest": "nearest", "bilinear": "linear"}, sampling_mode, "sampling mode")
    padding, margin = choice(_PADDINGS, padding_mode, "padding")
    placements: dict[str, Placement] = {
        "unnormalized": lambda at, size: at,
        "normalized_minus_one_to_one": normalized(align_corners),
        "normalized_zero_to_one": lambda at, size: at * (size - 1) if align_corners else at * size - 0.5,
    }
    placement = choice(placements, coordinates_mode, "coordinates mode")
    return sample(x, coordinates, placement, mode, padding, margin, padding_value)
