"""Constants, compressed weights, and ops that make tensors from nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.shapes import choice
from mpsgraph._frontend.weights import unpack_bits

from .._program import NARROW_BITS, Array, Literal, numpy_dtype
from .._registry import Context, Extents, Ints, converts
from .._values import Quantized, as_array


@converts()
def const(val: Any) -> Any:
    return val


@converts()
def constexpr_cast(source_val: Tensor, output_dtype: str) -> Tensor:
    return mg.astype(source_val, numpy_dtype(output_dtype))


@converts()
def constexpr_affine_dequantize(
    quantized_data: Array, zero_point: Array, scale: Array, axis: int
) -> Quantized:
    shape = [1] * quantized_data.ndim
    shape[axis] = -1
    return Quantized(quantized_data, 8, *np.broadcast_arrays(scale.reshape(shape), zero_point.reshape(shape)))


@converts()
def constexpr_blockwise_shift_scale(data: Any, scale: Array, offset: Array | None = None) -> Quantized:
    bits = NARROW_BITS.get(data.element, 8) if isinstance(data, Literal) else 8
    return Quantized(
        as_array(data), bits, scale, np.zeros(scale.shape, np.int8) if offset is None else offset
    )


@converts()
def constexpr_lut_to_dense(
    indices: Array, lut: Array, shape: Ints | None = None, vector_axis: int | None = None
) -> Literal:
    if shape is None:
        return Literal(_look_up(indices, lut, vector_axis))
    # Before iOS 18, the indices are packed bytes and there is one table.
    return Literal(lut[unpack_bits(indices, len(lut).bit_length() - 1, math.prod(shape))].reshape(shape))


def _look_up(indices: Array, lut: Array, vector_axis: int | None) -> Array:
    """The tables are [blocks along each axis..., entries, vector size]."""
    blocks = np.ix_(*(np.arange(n) * b // n for n, b in zip(indices.shape, lut.shape[:-2], strict=True)))
    axis = 0 if vector_axis is None else vector_axis % indices.ndim
    vectors = np.moveaxis(lut[(*blocks, indices)], -1, axis + 1)
    return vectors.reshape(*indices.shape[:axis], -1, *indices.shape[axis + 1 :])


def _spread(values: Array, mask: Array) -> Array:
    if values.size != np.count_nonzero(mask):
        raise FormatError(f"the mask has {np.count_nonzero(mask)} places for {values.size} values")
    dense = np.zeros(mask.shape, values.dtype)
    dense[mask != 0] = values
    return dense


@converts()
def constexpr_sparse_to_dense(nonzero_data: Array, mask: Array, shape: Ints | None = None) -> Literal:
    unpacked = mask if shape is None else unpack_bits(mask, 1, math.prod(shape)).reshape(shape)
    return Literal(_spread(nonzero_data, unpacked))


@converts()
def constexpr_lut_to_sparse(
    indices_mask: Array, indices_nonzero_data: Array, lut: Array, vector_axis: int | None = None
) -> list[Literal]:
    dense = _look_up(_spread(indices_nonzero_data, indices_mask), lut, vector_axis)
    mask = np.repeat(indices_mask, lut.shape[-1], axis=vector_axis or 0)
    return [Literal(mask), Literal(dense[mask != 0])]


@converts()
def constexpr_sparse_blockwise_shift_scale(
    data_mask: Array, nonzero_data: Array, scale: Array, offset: Array | None = None
) -> list[Literal]:
    dense = constexpr_blockwise_shift_scale(Literal(_spread(nonzero_data, data_mask)), scale, offset)
    return [Literal(data_mask), Literal(as_array(dense)[data_mask != 0])]


@converts()
def fill(context: Context, shape: Extents, value: Tensor | None = None) -> Tensor:
    return mg.broadcast_to(context.graph.constant(0.0) if value is None else mg.reshape(value, ()), shape)


@converts()
def fill_like(context: Context, ref_tensor: Tensor, value: Tensor | None = None) -> Tensor:
    return fill(context, _ops.extents(ref_tensor), value)


@converts()
def range_1d(context: Context, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    first, stop, stride = [
        bound if (known := _ops.constant_value(bound)) is None else known.item()
        for bound in (start, end, step)
    ]
    return context.graph.arange(first, stop, stride, start.dtype)


def _seed(seed: int) -> int | None:
    return None if seed < 0 else seed


@converts()
def random_uniform(
    context: Context, shape: Extents, low: float = 0.0, high: float = 1.0, seed: int = -1
) -> Tensor:
    return low + (high - low) * _ops.random_uniform(context.graph, shape, mg.float32, _seed(seed))


@converts()
def random_normal(
    context: Context, shape: Extents, mean: float = 0.0, stddev: float = 1.0, seed: int = -1
) -> Tensor:
    return mean + stddev * _ops.random_normal(context.graph, shape, mg.float32, _seed(seed))


@converts()
def random_bernoulli(context: Context, shape: Extents, prob: float = 0.5, seed: int = -1) -> Tensor:
    return random_uniform(context, shape, seed=seed) < prob


@converts()
def random_categorical(
    context: Context, x: Tensor, mode: str = "logits", size: int = 1, seed: int = -1
) -> Tensor:
    weights = mg.astype(x, mg.float32)
    weights = (
        mg.nn.softmax(weights, axis=-1) if choice({"logits": True, "probs": False}, mode, "mode") else weights
    )
    bounds = mg.cumulative_sum(weights, axis=-1)
    *rows, classes = _ops.extents(x)
    draws = random_uniform(context, [*rows, size], seed=seed) * bounds[..., -1:]
    # A binary search, since comparing each draw with each bound takes their product in memory.
    found = context.graph.full([*rows, size], 0, mg.int64)
    for bit in reversed(range(classes.bit_length() if isinstance(classes, int) else 31)):
        trial = mg.minimum(found + (1 << bit), classes - 1)
        below = mg.take_along_axis(bounds, mg.maximum(trial - 1, 0), axis=-1)
        found = mg.where(below <= draws, trial, found)
    return found
