"""`activations="int8"`, against NumPy's product of the rounded input."""

import numpy as np
import pytest

import mpsgraph as mg
from ops.packed_formats import CASES, sample

rng = np.random.default_rng(0)
NOT_ROUNDED = {"f16", "bf16", "bnb:fp4", "bnb:nf4"}


def rounded(x):
    runs = np.pad(x, ((0, 0), (0, -x.shape[1] % 32))).reshape(len(x), -1, 32).astype(np.float64)
    scales = np.maximum(np.abs(runs).max(axis=-1, keepdims=True), 1e-300) / 127
    return (np.rint(runs / scales) * scales).reshape(len(x), -1)[:, : x.shape[1]]


def product(data, *parameters, depth, device="cpu", activations="int8", dtype=mg.float32, **format):
    graph = mg.Graph()
    weight = mg.nn.dequantize(graph.constant(data), *parameters, dtype=dtype, **format)[:, :depth]
    y = mg.nn.linear(graph.placeholder(("rows", depth), dtype, "x"), weight)
    return graph.compile(y, device=device, activations=activations)


def assert_near(actual, expected, share):
    np.testing.assert_allclose(np.asarray(actual, np.float64), expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("format", CASES)
def test_every_format(format):
    data, weight = sample(format, (70, 512))
    exe = product(data, depth=512, format=format)
    for rows in (1, 11):
        x = rounded(rng.standard_normal((rows, 512))).astype(np.float32)
        assert_near(exe(x), x.astype(np.float64) @ weight.T, 2**-10)
    assert ("int8" in exe.plan({"x": x})[0].name) == (format not in NOT_ROUNDED)


@pytest.mark.parametrize(("format", "block"), [("u4", 16), ("u4", 64), ("i4", 32), ("u5", 48), ("u8", 96)])
@pytest.mark.parametrize("magnitude", [2.0**-60, 1, 2.0**60])
def test_the_input_is_rounded_in_runs_of_32(format, block, magnitude):
    data, codes = sample(format, (37, 192))
    scales = rng.standard_normal((37, 192 // block)).astype(np.float16).astype(np.float32) * magnitude
    middle = 2 ** (int(format[1]) - 1) * (format[0] == "u")
    weight = ((codes - middle) * scales.repeat(block, axis=1).astype(np.float64))[:, :181]
    x = rng.standard_normal((6, 181), np.float32)
    x[0, :40], x[1, 32:64] = 0, 1000 * x[1, 32:64]
    y = np.asarray(product(data, scales, middle, depth=181, format=format)(x))
    for row, expected in zip(y, rounded(x) @ weight.T, strict=True):
        assert_near(row, expected, 1e-5)


def test_zero_points_and_biases_in_half_precision():
    data, codes = sample("u4", (40, 256))
    scales, biases = rng.random((2, 40, 4)).astype(np.float16) / 16
    zero_points = rng.integers(0, 16, (40, 4), np.uint8)
    weight = (codes.reshape(40, 4, 64) - zero_points[..., None]) * scales[..., None] + biases[..., None]
    x = rng.standard_normal((5, 256)).astype(np.float16)
    exe = product(data, scales, zero_points, biases, depth=256, format="u4", dtype=mg.float16)
    assert_near(exe(x), x.astype(np.float64) @ weight.reshape(40, 256).T, 1e-2)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_row(bad):
    data, weight = sample("i8", (20, 64))
    x = rounded(rng.standard_normal((5, 64))).astype(np.float32)
    expected = x @ weight.T
    x[2, 40] = bad
    y = np.asarray(product(data, depth=64, format="i8")(x))
    assert np.isnan(y[2]).all()
    assert_near(np.delete(y, 2, 0), np.delete(expected, 2, 0), 1e-5)


def test_nothing_is_rounded_unless_asked():
    data, weight = sample("i4", (20, 64))
    x = rng.standard_normal((3, 64), np.float32)
    # Both forms of the weight are in the process's cache at once.
    asked, plain = (product(data, depth=64, format="i4", activations=choice) for choice in ("int8", None))
    assert_near(asked(x), rounded(x) @ weight.T, 1e-5)
    assert_near(plain(x), x @ weight.T, 1e-5)


def test_every_device_takes_the_option(device):
    data, weight = sample("i4", (20, 64))
    x = rounded(rng.standard_normal((3, 64))).astype(np.float32)
    assert_near(product(data, depth=64, format="i4", device=device)(x).numpy(), x @ weight.T, 1e-5)


@pytest.mark.parametrize("value", ["int4", "auto", True, 8, np.zeros(2)])
def test_other_values_are_refused(value):
    with pytest.raises(mg.Error, match='activations must be "int8" or None'):
        product(sample("i4", (20, 64))[0], depth=64, format="i4", activations=value)
