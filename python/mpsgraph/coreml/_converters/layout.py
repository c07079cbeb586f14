"""Ops that change a tensor's shape, or rearrange its elements."""

from __future__ import annotations

import math

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend import sampling
from mpsgraph._frontend.shapes import Extent, axis_of, choice

from .._registry import Context, Extents, Ints, Tensors, Values, converts
from .._values import as_array


def is_known(extent: Extent, value: int) -> bool:
    return isinstance(extent, int) and extent == value


def kept_if_zero(extent: Extent, kept: Extent) -> Extent:
    if isinstance(extent, int):
        return extent or kept
    # One that comes from a shape stays as it is, so that the graph still knows what it equals.
    from_shape = (_ops.known_elements(extent) or [None])[0] is not None
    return extent if from_shape else mg.where(extent == 0, kept, extent)


@converts()
def shape(x: Tensor) -> Tensor:
    return mg.shape(x)


@converts()
def reshape(context: Context, x: Tensor, shape: Extents) -> Tensor:
    # A 0 keeps an extent of x. From iOS 17 they are matched from the last axis, and x gains leading 1s.
    kept = _ops.extents(x)
    if context.opset >= 17:
        kept = [*[1] * len(shape), *kept][len(kept) :]
    extents = [kept_if_zero(extent, kept[i]) if i < len(kept) else extent for i, extent in enumerate(shape)]
    return mg.reshape(x, _unless_empty(x, extents, shape))


def _unless_empty(x: Tensor, extents: Extents, given: Extents) -> Extents:
    """The extents; but where only a given 0 can make the result as empty as x is, that 0 is meant."""
    if all(a is b for a, b in zip(extents, given, strict=True)) or any(is_known(n, -1) for n in given):
        return extents
    is_meant = (math.prod(_ops.extents(x)) == 0) & (math.prod(extents) != 0)
    if isinstance(is_meant, bool):
        return given if is_meant else extents
    return [
        a if a is b or isinstance(b, int) else mg.where(is_meant, b, a)
        for a, b in zip(extents, given, strict=True)
    ]


@converts()
def reshape_like(x: Tensor, ref_tensors: Tensors, begins: Values, ends: Values, end_masks: Values) -> Tensor:
    extents: Extents = []
    for reference, *bounds in zip(ref_tensors, begins, ends, end_masks, strict=True):
        begin, end, to_the_end = (as_array(bound).item() for bound in bounds)
        extents += _ops.extents(reference)[begin : None if to_the_end else end]
    return mg.reshape(x, extents)


@converts()
def flatten2d(x: Tensor, axis: int = 1) -> Tensor:
    extents = _ops.extents(x)
    return mg.reshape(x, [math.prod(extents[:axis]), math.prod(extents[axis:])])


@converts()
def expand_dims(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted(axis_of(axis, x.ndim + len(axes)) for axis in axes):
        x = mg.expand_dims(x, axis=axis)
    return x


@converts()
def squeeze(context: Context, x: Tensor, axes: Ints | None = None) -> Tensor:
    declared, result = context.declared_shape("x"), context.declared_shape()
    extents = [
        stated if isinstance(stated, int) and not isinstance(extent, int) else extent
        for extent, stated in zip(_ops.extents(x), declared or x.shape, strict=True)
    ]
    # As in PyTorch, a listed axis stays when it is longer than 1.
    listed = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in axes]
    # The declared rank tells whether the program expects the unknown extents to be 1.
    rank_with_unknown = x.ndim - sum(is_known(extents[axis], 1) for axis in listed)
    expects_one = axes is not None if result is None else len(result) < rank_with_unknown
    answers = {1: "1", 0: "not 1"} if expects_one else {0: "not 1", 1: "1"}
    ones = [a for a in listed if _ops.assume(extents[a] == 1, f"the extent of axis {a}", answers)]
    if (
        result is not None
        and len(result) != x.ndim - len(ones)
        and not all(isinstance(extents[a], int) for a in listed)
    ):
        context.shapes_are_declared = False
    return mg.squeeze(x, axis=tuple(ones))


@converts()
def transpose(x: Tensor, perm: Ints) -> Tensor:
    return mg.permute_dims(x, tuple(perm))


@converts()
def concat(values: Tensors, axis: int, interleave: bool = False) -> Tensor:
    if values[0].ndim == 0:
        return mg.stack(values)
    if not interleave:
        return mg.concat(values, axis=axis)
    axis = axis_of(axis, values[0].ndim)
    extents = _ops.extents(values[0])
    extents[axis] = extents[axis] * len(values)
    return mg.reshape(mg.stack(values, axis=axis + 1), extents)


@converts()
def stack(values: Tensors, axis: int) -> Tensor:
    return mg.stack(values, axis=axis)


@converts()
def split(
    context: Context, x: Tensor, axis: int, num_splits: int | None = None, split_sizes: Extents | None = None
) -> Tensors:
    count = len(context.operation.results)
    if num_splits not in (None, count):
        raise FormatError(f"the op has {num_splits} results, not {count}")
    start: Extent = 0
    parts = []
    for size in split_sizes or [_ops.extent(x, axis) // count] * count:
        parts.append(_ops.slice_axes(x, [start], [start + size], [axis]))
        start = start + size
    return parts


@converts()
def tile(x: Tensor, reps: Extents) -> Tensor:
    return mg.tile(x, reps)


@converts()
def reverse(x: Tensor, axes: Ints | None = None) -> Tensor:
    return mg.flip(x, axis=None if axes is None else tuple(axes))


@converts()
def pad(x: Tensor, pad: Extents, mode: str = "constant", constant_val: Tensor | None = None) -> Tensor:
    widths = [*[0] * (2 * x.ndim - len(pad)), *pad]
    mode = choice({"constant": "constant", "reflect": "reflect", "replicate": "edge"}, mode, "mode")
    return _ops.pad(
        x, widths[::2], widths[1::2], mode, 0 if constant_val is None else mg.astype(constant_val, x.dtype)
    )


@converts()
def band_part(x: Tensor, lower: int = -1, upper: int = -1) -> Tensor:
    x = x if lower < 0 else mg.triu(x, k=-lower)
    return x if upper < 0 else mg.tril(x, k=upper)


def _rearrange(x: Tensor, split: Extents, order: tuple[int, ...], joined: Extents) -> Tensor:
    return mg.reshape(mg.permute_dims(mg.reshape(x, split), order), joined)


@converts()
def depth_to_space(x: Tensor, block_size: int) -> Tensor:
    return sampling.depth_to_space(x, block_size, channels_first=False)


@converts()
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    return sampling.depth_to_space(x, upscale_factor, channels_first=True)


@converts()
def space_to_depth(x: Tensor, block_size: int) -> Tensor:
    return sampling.space_to_depth(x, block_size, channels_first=False)


@converts()
def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    return sampling.space_to_depth(x, downscale_factor, channels_first=True)


@converts()
def space_to_batch(x: Tensor, block_shape: Ints, paddings: Extents) -> Tensor:
    padded = pad(x, paddings)
    (n, c, h, w), (rows, columns) = _ops.extents(padded), block_shape
    h, w = h // rows, w // columns
    return _rearrange(
        padded, [n, c, h, rows, w, columns], (3, 5, 0, 1, 2, 4), [n * (rows * columns), c, h, w]
    )


@converts()
def batch_to_space(x: Tensor, block_shape: Ints, crops: Extents) -> Tensor:
    (n, c, h, w), (rows, columns) = _ops.extents(x), block_shape
    n = n // (rows * columns)
    whole = _rearrange(x, [rows, columns, n, c, h, w], (2, 3, 4, 0, 5, 1), [n, c, h * rows, w * columns])
    return pad(whole, [-width for width in crops])


@converts()
def crop(x: Tensor, crop_height: Ints, crop_width: Ints) -> Tensor:
    return pad(x, [-width for width in crop_height + crop_width])
