"""Resizing images, and reading them at computed coordinates."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from .. import _core
from .._array.creation import ones_like
from .._array.elementwise import add, floor, isnan, minimum, round, where
from .._array.layout import broadcast_arrays, moveaxis, stack, take
from .._core import Error, ShapeError
from .._graph import build, graph_for
from .._ops import extent, extents, weighted_gather
from .._tensor import Operand, Shape, Tensor, check_choice, is_true, refusal
from ._checks import as_tensor, float_input, like, with_shape
from ._extents import clamp, extent_tensor, positions, product, wide_float, widen

__all__ = ["grid_sample", "interpolate"]

# Along one axis: the index of an element to read, and its weight.
Tap = tuple[Tensor, Tensor]
# From the grid's coordinates on an axis, and that axis's extent, to places among its pixels.
Placement = Callable[[Tensor, Tensor], Tensor]

PADDING_MODES = ("zeros", "border", "reflection")
# Each mode's kernel, and the number of spatial axes that it is for.
_INTERPOLATIONS = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "area": ("area", None),
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
}


class Pixels:
    """A batch of images with the channels last, so that reading a pixel is reading one row."""

    def __init__(self, x: Tensor) -> None:
        batch, channels, *self.spatial = extents(x)
        self.rows = moveaxis(x, 1, -1).reshape([batch * product(self.spatial), channels])

    def weighted_reads(self, image: Tensor, taps: Sequence[Sequence[Tap]]) -> Iterator[Tensor]:
        """For each combination of one tap per spatial axis, [..., channels]. Outside the image it is zero.

        `image` picks from the batch, and broadcasts with the taps. Combine each read before asking for the
        next: nodes run in order, so reads that are made together are held together.
        """
        for corner in itertools.product(*taps):
            row, weight = image, image.graph.constant(1, self.rows.dtype)
            for (index, factor), size in zip(corner, self.spatial, strict=True):
                row = row * size + clamp(index, 0, size - 1)
                weight = weight * where((index >= 0) & (index < size), factor, 0)
            yield where(weight[..., None] == 0, 0, take(self.rows, row, axis=0) * weight[..., None])

    def interpolate(self, image: Tensor, taps: Sequence[Sequence[Tap]]) -> Tensor:
        """The sum of the weighted reads."""
        rank = max(image.ndim, *(part.ndim for axis_taps in taps for part in axis_taps[0]))

        def listed(*parts: Tensor) -> Tensor:
            return stack([part[(None,) * (rank - part.ndim)] for part in parts])

        def merged(x: Tensor) -> Tensor:
            first, second, *rest = extents(x)
            return x.reshape([first * second, *rest])

        rows, weights = listed(image), listed(image.graph.constant(1, self.rows.dtype))
        for axis_taps, size in zip(taps, self.spatial, strict=True):
            index, factor = (listed(*parts) for parts in zip(*axis_taps, strict=True))
            rows = merged(rows[:, None] * size + clamp(index, 0, size - 1))
            weights = merged(weights[:, None] * where((index >= 0) & (index < size), factor, 0))
        rows, weights = broadcast_arrays(rows, weights)
        return weighted_gather(self.rows, rows, weights, 0, skip_zeros=True)

    def weight_outside(self, taps: Sequence[Sequence[Tap]]) -> Tensor:
        """The total weight of the reads that miss the image. Where none does, it is exactly zero."""
        outside = self.rows.graph.constant(0, self.rows.dtype)
        for axis_taps, size in zip(taps, self.spatial, strict=True):
            shares = (
                factor * where((index >= 0) & (index < size), outside, 1) for index, factor in axis_taps
            )
            outside = functools.reduce(add, shares)
        return outside


def _index(coordinate: Tensor) -> Tensor:
    # Far outside any image, yet safe to convert.
    return clamp(where(isnan(coordinate), -1, coordinate), -(2**30), 2**30).astype(_core.int64)


def linear_taps(coordinate: Tensor) -> list[Tap]:
    below = floor(coordinate)
    return [(_index(below), 1 - (coordinate - below)), (_index(below) + 1, coordinate - below)]


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    d = abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return where(d <= 1, near, where(d < 2, far, 0))


def _reflect(coordinate: Tensor, low: float, high: Tensor) -> Tensor:
    span = high - low
    folded = abs(coordinate - low) % (2 * span)
    return where(span > 0, low + minimum(folded, 2 * span - folded), 0)


def normalized(align_corners: bool) -> Placement:
    """-1 and 1 are the centres of the first and last pixels, or else their outer edges."""
    if align_corners:
        return lambda coordinate, size: (coordinate + 1) / 2 * (size - 1)
    return lambda coordinate, size: ((coordinate + 1) * size - 1) / 2


def sample(
    x: Tensor,
    grid: Tensor,
    placement: Placement,
    mode: str,
    padding_mode: str,
    margin: float,
    fill: float = 0,
) -> Tensor:
    """Reads [batch, channels, spatial...] at a grid of [batch, places..., axes], innermost axis first.

    `mode` is "nearest", "linear" or "cubic". Reflection turns `margin` pixels beyond the outermost centres,
    and the padding mode "zeros" reads `fill` outside the image.
    """
    wide = wide_float(x)

    def axis_taps(axis: int) -> list[Tap]:
        size = extent_tensor(x.graph, extent(x, axis), wide.dtype)

        def inside(coordinate: Tensor) -> Tensor:
            if padding_mode == "reflection":
                coordinate = _reflect(coordinate, -margin, size - 1 + margin)
            return coordinate if padding_mode == "zeros" else clamp(coordinate, 0, size - 1)

        place = placement(grid[..., x.ndim - 1 - axis].astype(wide.dtype), size)
        if mode == "nearest":
            return [(_index(round(inside(place))), ones_like(place))]
        if mode == "linear":
            return linear_taps(inside(place))
        # Far from the image, adding an offset changes nothing, so distances come from the fraction.
        below = floor(place)
        return [(_index(inside(below + i)), cubic_weight(place - below - i, -0.75)) for i in range(-1, 3)]

    taps = [axis_taps(axis) for axis in range(2, x.ndim)]
    pixels = Pixels(wide)
    y = pixels.interpolate(positions(grid, 0)[..., 0], taps)
    if fill != 0 and padding_mode == "zeros":
        outside = pixels.weight_outside(taps)[..., None]
        y = y + where(outside == 0, 0, outside * fill)
    return moveaxis(y, -1, 1).astype(x.dtype)


def grid_sample(
    input: Operand,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Reads [batch, channels, height, width] at a grid of [batch, rows, columns, 2], which holds (x, y).

    A volume has one more axis in both, and the grid holds (x, y, z). Coordinates run from -1 to 1 between the
    image's edges, or with `align_corners` between the centres of its outermost pixels. `mode` is "bilinear",
    "nearest" or "bicubic", and `padding_mode` is "zeros", "border" or "reflection".
    """
    name = "grid_sample"
    check_choice(mode, ("bilinear", "nearest", "bicubic"), f"{name}: mode")
    check_choice(padding_mode, PADDING_MODES, f"{name}: padding_mode")
    x = float_input(name, input, graph_for((input, grid)))
    if x.ndim not in (4, 5):
        raise refusal(ShapeError, f"{name}: expected 4 or 5 axes in {x!r}")
    if 0 in x.shape[2:]:
        raise refusal(ShapeError, f"{name}: {x!r} has no pixels")
    wide, rank, aligned = widen(x), x.ndim - 2, is_true(align_corners)
    places = with_shape(name, "grid", like(name, grid, wide), [extent(x, 0), *[None] * rank, rank])
    if padding_mode != "zeros":
        places = where(isnan(places), -1, places)  # as PyTorch reads it
    y = sample(
        wide, places, normalized(aligned), mode.removeprefix("bi"), padding_mode, 0 if aligned else 0.5
    )
    return y.astype(x.dtype)


def interpolate(
    input: Operand,
    size: Shape | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after [batch, channels] to `size`, which may hold tensors, or by `scale_factor`."""
    x = as_tensor("interpolate", input)
    count = x.ndim - 2
    check_choice(mode, _INTERPOLATIONS, "interpolate: mode")
    kernel, spatial_rank = _INTERPOLATIONS[mode]
    if spatial_rank not in (None, count):
        raise refusal(ShapeError, f"interpolate: {mode!r} needs {spatial_rank} spatial axes in {x!r}")
    if spatial_rank is None and (align_corners is not None or is_true(antialias)):
        raise refusal(Error, f"interpolate: align_corners and antialias do not apply to mode {mode!r}")
    if (size is None) == (scale_factor is None):
        raise refusal(Error, "interpolate: give either size or scale_factor")

    def per_axis(value: object) -> object:
        if value is None:
            return ()
        return value if isinstance(value, Sequence) or getattr(value, "ndim", None) else [value] * count

    options = (kernel, align_corners, recompute_scale_factor, antialias)
    return build("interpolate", x, per_axis(size), per_axis(scale_factor), *options)
