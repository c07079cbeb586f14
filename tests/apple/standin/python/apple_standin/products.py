"""Matrix products, attention and normalisation."""

import math

import numpy as np

from .registry import axis_of, blank, op, poison, require, same_float_type, widen


def _is_transposed(strides):
    return strides is not None and len(strides) > 1 and strides[-1] > strides[-2]


def _misreads_gaps(run, x, y):
    """The float16 matrix-vector kernel takes operands that both run along the inner axis."""
    inner_bytes = x.shape[-1] * x.itemsize
    left, right = run.strides(x), run.strides(y)
    if x.dtype != np.float16 or min(x.shape[-2], y.shape[-1]) > 16 or not _is_transposed(right):
        return False
    return max(left, default=0) > inner_bytes or max(right) > inner_bytes


def overruns(run, x, y, inner):
    """M1 and M2 read past the operands of a product whose inner axis is this long."""
    return run.is_gpu(7, 8) and inner >= 32767 and min(x.shape[-2], y.shape[-1]) >= 16


def _product_is_wrong(run, x, y):
    return (
        0 in run.strides(x) + run.strides(y)
        or _misreads_gaps(run, x, y)
        or (run.is_gpu(10) and x.itemsize == 2 and max(x.ndim, y.ndim) > 2)
        or overruns(run, x, y, x.shape[-1])
    )


@op("matrixMultiplicationWithPrimaryTensor:secondaryTensor:")
def matmul(run, x, y):
    dtype = same_float_type(x, y)
    require(2 <= x.ndim <= 4 and 2 <= y.ndim <= 4, f"a matrix product of ranks {x.ndim} and {y.ndim}")
    require(x.shape[-1] == y.shape[-2], f"contracting dimensions differ: {x.shape} and {y.shape}")
    require(
        not (
            run.macos >= 270000 and dtype.name == "bfloat16" and _is_transposed(run.view_strides.get(id(y)))
        ),
        "a bfloat16 product whose weight is a transposed view",
    )
    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    if run.probe:
        return blank(shape, dtype)
    if _product_is_wrong(run, x, y):
        return poison(shape, dtype)
    result = np.matmul(widen(x), widen(y)).astype(dtype, copy=False)
    loses_bias = (x.ndim == 3 and x.shape[1] == 1 and math.prod(y.shape[:-2]) == 1) or math.prod(
        shape[:-2]
    ) > 65536
    if loses_bias and run.other_reading("matmul_drops_bias"):
        run.fused_products[id(result)] = result
    return result


@op("softMaxWithTensor:axis:")
def softmax(run, x, axis):
    """A row that is all -inf gives NaN."""
    dtype = same_float_type(x)
    require(x.ndim <= 4, f"a reduction of rank {x.ndim}")
    axis = axis_of(axis, x.ndim)
    if run.probe:
        return blank(x.shape, dtype)
    powers = np.exp(widen(x) - widen(x).max(axis, keepdims=True))
    return (powers / powers.sum(axis, keepdims=True)).astype(dtype, copy=False)


@op("scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:maskTensor:scale:")
def attention(run, query, key, value, mask, scale):
    """Bool masks and grouped heads are unconfirmed, so both abort."""
    dtype = same_float_type(query, key, value, mask)
    require(query.ndim == key.ndim == value.ndim == 4, "operands must be [batch, heads, sequence, features]")
    require(query.shape[:2] == key.shape[:2] == value.shape[:2], "batches or heads differ")
    require(query.shape[3] == key.shape[3] == value.shape[3], "feature counts differ")
    require(key.shape[2] == value.shape[2], "keys and values differ in length")
    scores_shape = (*query.shape[:3], key.shape[2])
    require(math.prod(scores_shape) < 2**31, "the scores are too big")
    bias = np.broadcast_to(np.float32(0) if mask is None else widen(mask), scores_shape)
    if run.probe:
        return blank(query.shape, dtype)
    broadcast = any(0 in run.strides(x) for x in (query, key, value))
    if dtype == np.float32 or (mask is not None and len(query) >= 10) or broadcast:
        return poison(query.shape, dtype)  # The first stands for a leak.
    if run.other_reading("leading_mask_gives_nan"):
        bias = np.where(np.isneginf(bias[..., :1]), np.float32(np.nan), bias)
    scores = widen(query) @ widen(key).swapaxes(2, 3) * np.float32(scale) + bias
    return (softmax(run, scores, -1) @ widen(value)).astype(dtype, copy=False)


@op("normalizationWithTensor:meanTensor:varianceTensor:gammaTensor:betaTensor:epsilon:")
def normalization(run, x, mean, variance, gamma, beta, epsilon):
    dtype = same_float_type(x, mean, variance, gamma, beta)
    result = (widen(x) - widen(mean)) / np.sqrt(widen(variance) + np.float32(epsilon))
    result = result if gamma is None else result * widen(gamma)
    return (result if beta is None else result + widen(beta)).astype(dtype, copy=False)
