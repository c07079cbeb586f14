"""`mg.nn.dequantize` in every format, alone and under the products and gathers that read packed bytes."""

import numpy as np
import pytest
from packed_formats import CASES, sample

import mpsgraph as mg
from mpsgraph import _core

each_format = pytest.mark.parametrize("format", CASES)
rng = np.random.default_rng(1)


def parameters(rows, blocks):
    return (
        rng.uniform(-0.1, 0.1, (rows, blocks)).astype(np.float16),
        rng.integers(0, 4, (rows, blocks), np.uint8),
        rng.uniform(-1, 1, (rows, blocks)).astype(np.float32),
    )


def affine(values, *parts):
    scales, zero_points, biases = (
        np.repeat(p, values.shape[1] // p.shape[1], 1).astype(float) for p in parts
    )
    return (values - zero_points) * scales + biases


def assert_product(result, x, weight):
    """Rounding errors grow with the sizes of the terms, whatever their sum."""
    error = np.abs(result.numpy() - x.astype(float) @ weight.T)
    assert np.all(error <= 1e-6 * (np.abs(x) @ np.abs(weight).T))


def test_every_format_has_a_case():
    assert set(_core.block_formats()) == set(CASES)


@each_format
def test_values(format, device):
    data, values = sample(format, (2, 3, 512))
    graph = mg.Graph()
    y = mg.nn.dequantize(graph.placeholder(("n", 3, data.shape[-1]), mg.uint8), format=format)
    assert y.shape == ("n", 3, 512)
    (result,) = graph.compile([y], device=device)(data)
    if format.startswith("gguf") and device != "cpu":
        # A GPU may fuse the scale and the minimum into one rounding.
        np.testing.assert_allclose(result.numpy(), values, rtol=0, atol=4e-6)
    else:
        np.testing.assert_array_equal(result.numpy(), values)


@each_format
def test_products_and_gathers(format, device):
    data, values = sample(format, (37, 512))
    parts = parameters(37, 2)
    graph = mg.Graph()
    x, ids = graph.placeholder(("n", 512), mg.float32), graph.placeholder((2, 2), mg.int64)
    bare = mg.nn.dequantize(graph.constant(data), format=format)
    scaled = mg.nn.dequantize(graph.constant(data), *parts, format=format)
    exe = graph.compile([x @ bare.mT, mg.nn.linear(x, scaled), mg.nn.embedding(ids, scaled)], device=device)
    chosen, weight = np.array([[36, 0], [5, 5]]), affine(values, *parts)
    for rows in (1, 3, 50):
        feed = rng.normal(size=(rows, 512)).astype(np.float32)
        plain, product, gathered = exe(feed, chosen)
        assert_product(plain, feed, values)
        assert_product(product, feed, weight)
        np.testing.assert_allclose(gathered.numpy(), weight[chosen], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16])
@pytest.mark.parametrize(("format", "length", "block"), [("u8", 75, 25), ("i4", 76, 76), ("u3", 96, 24)])
def test_a_product_with_part_of_each_row(format, length, block, dtype, device):
    data, values = sample(format, (9, length))
    parts = parameters(9, length // block)
    graph = mg.Graph()
    weight = mg.nn.dequantize(graph.constant(data), *parts, format=format, dtype=dtype)[:, :61]
    exe = graph.compile([graph.placeholder(("n", 61), dtype) @ weight.mT], device=device)
    for rows in (1, 5, 20):
        x = rng.normal(size=(rows, 61)).astype(dtype.dtype)
        expected = x.astype(float) @ affine(values, *parts)[:, :61].T
        tolerance = (1e-6 if dtype == mg.float32 else 2e-3) * np.abs(expected).max()
        np.testing.assert_allclose(exe(x)[0].numpy(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"format": "q4"}, mg.UnsupportedError, "no packed format 'q4'.*gguf:q4_0"),
        ({"format": "gguf:q8_0"}, mg.ShapeError, "32 elements of gguf:q8_0 take 34 bytes"),
        ({"format": "u4", "block_size": 3}, mg.ShapeError, "multiple of 2 elements"),
        ({"format": "u4", "block_size": 0}, mg.ShapeError, "positive"),
        ({"format": "u4", "block_size": 2**62}, mg.ShapeError, "positive"),
        ({"format": "u4", "scales": np.ones(4, np.float32)}, mg.ShapeError, "one value for each block"),
        ({"format": "u4", "biases": np.ones((4, 2)), "block_size": 8}, mg.ShapeError, "each block"),
        ({"format": "u4", "dtype": mg.int8}, mg.DTypeError, "float dtype"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        mg.nn.dequantize(mg.Graph().placeholder((4, 36), mg.uint8), **arguments)


def test_data_must_be_bytes():
    with pytest.raises(mg.DTypeError, match="must be uint8"):
        mg.nn.dequantize(mg.Graph().placeholder((4, 8), mg.uint32), format="u4")


@each_format
def test_the_cpu_packs_a_weight_once_and_never_expands_it(format):
    data, _ = sample(format, (64, 512))
    graph = mg.Graph()
    x = graph.placeholder(("n", 512), mg.float32, "x")
    graph.outputs = {"y": mg.nn.linear(x, mg.nn.dequantize(graph.constant(data), format=format))}
    first, second = graph.compile(device="cpu"), graph.compile(device="cpu")
    feeds = {"x": np.ones((1, 512), np.float32)}
    assert [step.name for step in first.plan(feeds)] == ["block_linear"]
    first.run(feeds)
    before = mg.stats()["bytes_allocated"]
    second.run(feeds)
    assert mg.stats()["bytes_allocated"] - before < data.nbytes / 2
