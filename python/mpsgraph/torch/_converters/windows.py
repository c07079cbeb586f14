"""Convolution, pooling, resizing and resampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import Extent, along, is_float, product

from .._registry import Node, converts
from .._tensors import shape_of

Ints = Sequence[int]

# Each op's mode, and whether it antialiases.
_RESIZES = {
    **{f"upsample_nearest{n}d": ("nearest", False) for n in (1, 2, 3)},
    **{f"_upsample_nearest_exact{n}d": ("nearest-exact", False) for n in (1, 2, 3)},
    "upsample_linear1d": ("linear", False),
    "upsample_bilinear2d": ("bilinear", False),
    "upsample_trilinear3d": ("trilinear", False),
    "upsample_bicubic2d": ("bicubic", False),
    "_upsample_bilinear2d_aa": ("bilinear", True),
    "_upsample_bicubic2d_aa": ("bicubic", True),
}


@converts("convolution", "_convolution.default")
def convolution(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *library_switches: bool,
) -> Tensor:
    options: dict[str, Any] = {"strides": stride, "dilations": dilation, "pads": padding, "groups": groups}
    if transposed:
        return _ops.conv_transpose(x, weight, bias, output_padding=output_padding, **options)
    return _ops.conv(x, weight, bias, **options)


def _spatial_rank(node: Node) -> int:
    return next(int(letter) for letter in node.name if letter.isdigit())


def _batched(node: Node, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of batched images to an input that may lack the batch axis."""
    return function(x) if x.ndim == _spatial_rank(node) + 2 else function(x[None])[0]


@converts("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(
    node: Node,
    x: Tensor,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> list[Tensor]:
    options: dict[str, Any] = {
        "strides": stride or size,
        "dilations": dilation,
        "pads": padding,
        "ceil_mode": ceil_mode,
    }
    results = [_batched(node, x, lambda image: _ops.max_pool(image, size, **options))]
    if node.wants(1):
        results.append(_batched(node, x, lambda image: _ops.max_pool_indices(image, size, **options)))
    return results


@converts("avg_pool2d", "avg_pool3d")
def avg_pool(
    node: Node,
    x: Tensor,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    options: dict[str, Any] = {"strides": stride or size, "pads": padding, "ceil_mode": ceil_mode}
    options |= {"count_include_pad": count_include_pad, "divisor": divisor}
    return _batched(node, x, lambda image: _ops.avg_pool(image, size, **options))


def _even_windows(x: Tensor, size: Sequence[Extent]) -> list[int] | None:
    """The window of an adaptive pool that is an ordinary one."""
    pairs = list(zip(x.shape[-len(size) :], size, strict=True))
    windows = [
        old // new for old, new in pairs if isinstance(old, int) and isinstance(new, int) and old % new == 0
    ]
    return windows if len(windows) == len(size) else None


@converts(*(f"{prefix}adaptive_avg_pool{n}d" for prefix in ("", "_") for n in (2, 3)))
def adaptive_avg_pool(node: Node, x: Tensor, size: Sequence[Extent]) -> Tensor:
    if all(extent == 1 for extent in node.shape[-len(size) :]):
        return mg.mean(x, axis=range(-len(size), 0), keepdims=True)
    if window := _even_windows(x, size):
        return avg_pool(node, x, window)
    return _batched(node, x, lambda image: mg.nn.interpolate(image, size, mode="area"))


@converts("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(node: Node, x: Tensor, size: Sequence[Extent]) -> list[Tensor]:
    rank = len(size)
    if not node.wants(1) and all(extent == 1 for extent in node.shape[-rank:]):
        return [mg.max(x, axis=range(-rank, 0), keepdims=True)]
    if window := _even_windows(x, size):
        return max_pool(node, x, window)
    # The place of each element of each window, as [windows..., window...]. A short window repeats its last.
    places, spatial = node.cast(0, mg.int64), _ops.extents(x)[-rank:]
    for axis, (old, new) in enumerate(zip(spatial, size, strict=True)):
        cell = along(node.graph.arange(new), axis, 2 * rank)
        within = along(node.graph.arange(old // new + 2), rank + axis, 2 * rank)
        places = places * old + mg.minimum(cell * old // new + within, ((cell + 1) * old - 1) // new)
    places = places.reshape([*size, -1])
    windows = mg.take(x.reshape([*_ops.extents(x)[:-rank], product(spatial)]), places, axis=-1)
    best = mg.argmax(windows, axis=-1, keepdims=True)
    indices = mg.take_along_axis(places[(None,) * (x.ndim - rank)], best)[..., 0]
    return [mg.max(windows, axis=-1), indices]


@converts(*_RESIZES)
def resize(node: Node, x: Tensor, size: Sequence[Extent] | None, *rest: Any) -> Tensor:
    """After the size come `align_corners`, for modes that have it, and the factors, singly or as a list."""
    mode, antialias = _RESIZES[node.name]
    align_corners, *given = (None, *rest) if mode.startswith("nearest") else rest
    if not mode.startswith("nearest") and not is_float(x):
        raise UnsupportedError("integers can be resized only with the nearest modes")
    factors: Sequence[Any] = given[0] if given and isinstance(given[0], Sequence) else given
    if len(factors) == x.ndim - 2 and not any(factor is None for factor in factors):
        return mg.nn.interpolate(x, None, factors, mode, align_corners, antialias=antialias)
    if node.shape[2:] == shape_of(node.argument_example(0))[2:]:
        return x
    return mg.nn.interpolate(x, size, None, mode, align_corners, antialias=antialias)


@converts("grid_sampler_2d", "grid_sampler_3d", "cudnn_grid_sampler")
def grid_sampler(
    node: Node, x: Tensor, grid: Tensor, mode: int = 0, padding: int = 0, align_corners: bool = True
) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return mg.nn.grid_sample(x, grid, modes[mode], paddings[padding], align_corners)
