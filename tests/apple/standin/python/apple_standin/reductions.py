"""Reductions, scans and sorting."""

import functools

import numpy as np

from .dtypes import bits_of, is_float
from .registry import OPS, axis_of, op, require, same_float_type, widen


def _axes(run, x, axes):
    require(x.ndim <= 4, f"a reduction of rank {x.ndim}")
    if axes is None or (not axes and run.other_reading("no_axes_reduces_all")):
        return tuple(range(x.ndim))
    return tuple(axis_of(axis, x.ndim) for axis in axes)


def _inner_axis(x, axis):
    axis = axis_of(axis, x.ndim)
    require(axis >= x.ndim - 4, f"axis {axis} of {x.ndim} is outside the last four")
    return axis


def _numbers(x):
    require(x.dtype != np.bool_, "there is no kernel for bool")


def _ordered(x):
    require(x.dtype in (np.int32, np.int64, np.float16, np.float32), f"there is no kernel for {x.dtype.name}")


def _ordered_floats(x):
    same_float_type(x)
    _ordered(x)


def _accumulated(run, x):
    return x if run.other_reading("halves_accumulate_in_half") else widen(x)


def _reduce(ufunc, check, run, x, axes):
    check(x)
    values = _accumulated(run, x)
    return ufunc.reduce(values, _axes(run, x, axes), values.dtype, keepdims=True).astype(x.dtype)


def _scan(ufunc, run, x, axis, exclusive, reverse):
    _numbers(x)
    require(is_float(x.dtype) or bits_of(x.dtype) >= 32, f"a scan of {x.dtype.name} has been wrong")
    axis = _inner_axis(x, axis)
    values = np.moveaxis(_accumulated(run, x), axis, 0)[:: -1 if reverse else 1]
    result = ufunc.accumulate(values, 0, values.dtype)
    if exclusive:
        result = np.roll(result, 1, 0)
        result[0] = ufunc.identity
    return np.moveaxis(result[:: -1 if reverse else 1], 0, axis).astype(x.dtype)


for _name, _ufunc, _check in [
    ("Sum", np.add, _numbers),
    ("Product", np.multiply, _numbers),
    ("Maximum", np.fmax, _ordered),
    ("Minimum", np.fmin, _ordered),
    ("MaximumPropagateNaN", np.maximum, _ordered_floats),
    ("MinimumPropagateNaN", np.minimum, _ordered_floats),
]:
    OPS[f"reduction{_name}WithTensor:axes:"] = functools.partial(_reduce, _ufunc, _check)
for _name, _ufunc in {"Sum": np.add, "Product": np.multiply}.items():
    OPS[f"cumulative{_name}WithTensor:axis:exclusive:reverse:"] = functools.partial(_scan, _ufunc)


@op("meanOfTensor:axes:")
def mean(run, x, axes):
    values = _accumulated(run, x)
    return values.mean(_axes(run, x, axes), values.dtype, keepdims=True).astype(same_float_type(x))


@op("varianceOfTensor:meanTensor:axes:")
def variance_about(run, x, centre, axes):
    return mean(run, np.square(widen(x) - widen(centre)), axes).astype(same_float_type(x, centre))


@op("argSortWithTensor:axis:descending:")
def argsort(run, x, axis, descending):
    """A NaN goes to the end that its sign names. Apple promises neither that nor an order for ties."""
    _numbers(x)
    axis = _inner_axis(x, axis)
    if bits_of(x.dtype) == 64 and x.shape[axis] > 256:
        return np.zeros(x.shape, np.int32)
    if run.other_reading("sort_rounds_keys"):
        x = x.astype(np.float32)
    if is_float(x.dtype):
        x = np.where(np.isnan(widen(x)) & np.signbit(widen(x)), -np.inf, widen(x))
    if descending == run.other_reading("sort_reverses_ties"):
        order = np.argsort(widen(x), axis, kind="stable")
    else:
        order = x.shape[axis] - 1 - np.argsort(np.flip(widen(x), axis), axis, kind="stable")
    return (np.flip(order, axis) if descending else order).astype(np.int32)


@op("topKIndices:k:")
def top_k_indices(run, x, k):
    """Along the last axis. Apple promises nothing for ties, or for NaN, which is passed over here."""
    _ordered_floats(x)
    require(1 <= k <= x.shape[-1], "the last axis has fewer than k elements")
    require(k <= 16, "shipping code asks for at most 16")
    order = argsort(run, np.where(np.isnan(x), -np.inf, x).astype(x.dtype), -1, True)
    return order[..., :k]


@op("topKValues:k:")
def top_k_values(run, x, k):
    return np.take_along_axis(x, top_k_indices(run, x, k), -1)
