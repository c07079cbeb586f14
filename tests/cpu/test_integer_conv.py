"""Convolutions of dequantised bytes, and the conversions around them, against NumPy."""

import numpy as np
import pytest
import torch
from cpu_helpers import assert_same, check, random, run, steps

import mpsgraph as mg

F32 = np.float32


def dequantize(xp, codes, zero_point, scale):
    return (xp.astype(codes, xp.float32) - zero_point) * scale


def convolve(x, weight, stride=1, padding=0, dilation=1):
    """In float64, over any number of axes."""
    axes = tuple(range(2, x.ndim))
    padded = np.pad(x.astype(float), [(0, 0)] * 2 + [(padding, padding)] * len(axes))
    spans = [(size - 1) * dilation + 1 for size in weight.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axes)
    windows = windows[
        (..., *[slice(None, None, stride)] * len(axes), *[slice(None, None, dilation)] * len(axes))
    ]
    summed = [1, *range(x.ndim, windows.ndim)], list(range(1, x.ndim))
    return np.moveaxis(np.tensordot(windows, weight.astype(float), summed), -1, 1)


def along_filters(values, weight):
    return values.astype(F32).reshape(-1, *[1] * (weight.ndim - 1))


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype"), [(np.uint8, np.int8), (np.int8, np.int8), (np.int8, np.uint8)]
)
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 3, 9, 11), (17, 3, 3, 3), {"padding": 1}),
        ((1, 33, 7, 7), (70, 33, 1, 1), {}),
        ((1, 9, 60, 61), (40, 9, 1, 1), {}),
        ((1, 33, 7, 7), (20, 33, 1, 1), {"stride": 2}),
        ((2, 3, 90, 90), (8, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((1, 70, 5, 6), (5, 70, 3, 2), {"dilation": 2, "padding": 4}),
        ((3, 21, 40), (6, 21, 5), {"padding": 2}),
        ((1, 5, 4, 5, 6), (7, 5, 2, 3, 3), {"padding": 1}),
    ],
)
def test_sums_are_exact(x_dtype, w_dtype, image, filters, options):
    x, weight = random(image, x_dtype), random(filters, w_dtype, seed=1)
    zeros = along_filters(random(filters[0], w_dtype, seed=2), weight)
    scales = along_filters(2.0 ** -(np.arange(filters[0]) % 5), weight)
    conv = getattr(mg.nn, f"conv{x.ndim - 2}d")

    def function(codes):
        real = dequantize(mg, codes.graph.constant(weight), zeros, scales)
        return conv(dequantize(mg, codes, 77, 0.25), real, **options)

    expected = convolve(dequantize(np, x, 77, 0.25), dequantize(np, weight, zeros, scales), **options)
    assert_same(run(function, x), expected.astype(F32))
    assert [step for step in steps(function, x) if step != "copy"] == ["integer conv"]


@pytest.mark.parametrize("w_dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("filters", "options"),
    [
        ((12, 9, 2, 2), {"stride": 2}),
        ((12, 20, 4, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        ((12, 5, 3, 3), {"groups": 3, "dilation": 2}),
        ((70, 1, 4, 4), {"groups": 70, "stride": 2, "padding": 1}),
    ],
)
def test_transposed_sums_are_exact(w_dtype, filters, options):
    x, weight = random((2, filters[0], 5, 7), np.uint8), random(filters, w_dtype, seed=1)
    zeros = random((filters[1], 1, 1), w_dtype, seed=2).astype(F32)
    scales = F32(2.0 ** -(np.arange(filters[1]) % 5)).reshape(-1, 1, 1)

    def function(codes):
        real = dequantize(mg, codes.graph.constant(weight), zeros, scales)
        return mg.nn.conv_transpose2d(dequantize(mg, codes, 77, 0.25), real, **options)

    reals = dequantize(np, x, 77, 0.25), dequantize(np, weight, zeros, scales)
    expected = torch.conv_transpose2d(*(torch.from_numpy(real).double() for real in reals), **options)
    assert_same(run(function, x), expected.float().numpy())
    assert [step for step in steps(function, x) if step != "copy"] == ["integer conv_transpose"]


WEIGHT = random((8, 8, 3, 3), np.int8)
IMAGE = random((1, 8, 6, 6), np.uint8)


def test_a_dequantised_input_serves_its_other_users_too():
    bias, zero = random(8), np.array(131, np.uint8)

    def function(codes, zero):
        x = dequantize(mg, codes, mg.astype(zero, mg.float32), 0.5)
        y = mg.nn.conv2d(x, dequantize(mg, codes.graph.constant(WEIGHT), 0, 2**-8), bias, padding=1)
        return [mg.nn.relu(y + x), -x]

    x = dequantize(np, IMAGE, 131, 0.5)
    total, negated = run(function, IMAGE, zero)
    expected = np.maximum(convolve(x, WEIGHT / 256, padding=1) + bias[:, None, None] + x, 0)
    assert_same(total, expected.astype(F32), atol=1e-4)
    assert_same(negated, -x)
    assert "integer conv+add+relu" in steps(function, IMAGE, zero)


@pytest.mark.parametrize(
    ("x_zero", "x_scale", "w_zero", "w_scale"),
    [
        (0.5, 1, 0, 1),
        (-3, 1, 0, 1),
        (0, 1, 200, 1),
        (0, F32(range(8))[:, None, None], 0, 1),
        (0, 1, 0, F32(range(8))[:, None, None]),
        (0, 1, F32([1, 2, 3]), 1),
    ],
)
def test_parameters_that_integer_sums_cannot_follow(x_zero, x_scale, w_zero, w_scale):
    def function(codes):
        weight = dequantize(mg, codes.graph.constant(WEIGHT), w_zero, w_scale)
        return mg.nn.conv2d(dequantize(mg, codes, x_zero, x_scale), weight, padding=1)

    real = dequantize(np, IMAGE, x_zero, x_scale), dequantize(np, WEIGHT, w_zero, w_scale)
    expected = convolve(*real, padding=1)
    assert_same(run(function, IMAGE), expected.astype(F32), atol=1e-5 * np.abs(expected).max())


def test_sums_too_long_for_int32():
    x, weight = np.full((1, 40_000, 1), 255, np.uint8), np.full((1, 40_000, 1), 255, np.uint8)

    def function(codes):
        return mg.nn.conv1d(mg.astype(codes, mg.float32), mg.astype(codes.graph.constant(weight), mg.float32))

    assert_same(run(function, x), F32([[[40_000 * 255**2]]]), rtol=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("scale", [1, 0.5, 0.0123, F32(range(1, 8))[:, None]])
@pytest.mark.parametrize("zero_point", [0, 9])
def test_quantising_and_back_round_as_their_ops_do(dtype, scale, zero_point):
    x = np.arange(-700, 707, dtype=F32).reshape(7, 201) / 4
    x[0, :2] = np.inf, -np.inf
    limits = np.iinfo(dtype)

    def function(xp, x):
        steps = xp.round(x / scale) + zero_point
        codes = xp.astype(xp.minimum(xp.maximum(steps, limits.min), limits.max), getattr(xp, dtype))
        return [codes, dequantize(xp, codes, zero_point, scale)]

    check(function, x)
    assert any("quantize" in step.split("+") for step in steps(lambda x: function(mg, x), x))
