"""Which dequantisations are recognised, as text in and text out, and that the values stay the same."""

import functools
import re

import numpy as np
import pytest
from test_each_pass import formula_of

import mpsgraph as mg
from mpsgraph import _core, _ops

rng = np.random.default_rng(0)
# Too large to be folded as a small constant.
BYTES = rng.integers(0, 256, (40, 64), np.uint8)
SCALES = rng.uniform(0.001, 0.01, (40, 2)).astype(np.float32)
BIAS = rng.normal(size=40).astype(np.float32)
HALVES = rng.normal(size=(40, 64)).astype(np.float16)
FEEDS = {
    "x": rng.normal(size=(3, 64)).astype(np.float32),
    "q": rng.integers(0, 256, (3, 64), np.uint8),
    "i": np.array([39, 0, -2]),
}


def graph_of(build):
    g = mg.Graph()
    (name,) = build.__code__.co_varnames[: build.__code__.co_argcount]
    g.outputs = {"y": build(g.placeholder(FEEDS[name].shape, FEEDS[name].dtype, name))}
    return g, {name: FEEDS[name]}


def real(like, array):
    return mg.astype(like.graph.constant(array), mg.float32)


def nibbles(like, columns=32, **options):
    return mg.nn.dequantize(like.graph.constant(BYTES[:, :columns]), SCALES, 8, format="u4", **options)


def activations(q, zero_point=3):
    return (mg.astype(q, mg.float32) - zero_point) * 0.5


def released(x):
    parts = [BYTES[:, :32].reshape(40, 2, 16), SCALES, np.full((40, 2), 8, np.float32), BIAS]
    return _ops.primitive("quantized_linear", [x, *parts], bits=4, block_size=32)


def split(data):
    return np.stack([data & 15, data >> 4], -1).reshape(len(data), -1).astype(float)


def scaled(codes):
    return (codes - 8.0) * np.repeat(SCALES, codes.shape[1] // 2, axis=1)


X, CENTRED = FEEDS["x"].astype(float), FEEDS["q"] - 3.0
NIBBLES, SIGNED = scaled(split(BYTES[:, :32])), BYTES.view(np.int8) * SCALES[:, :1].astype(float)
VALUES = {
    "a product": X @ NIBBLES.T,
    "a bias": X @ NIBBLES.T + BIAS,
    "padded rows": X @ scaled(split(BYTES[:, :48]))[:, :64].T,
    "a reshape": X @ NIBBLES.T,
    "nibbles by column": X @ ((split(BYTES.T[:, :20])[:, :39] + 8) % 16 - 8) / 4,
    "written out in blocks": X @ scaled(BYTES).T,
    "written out by column": X @ (SIGNED - 8 * SCALES[:, :1]).T,
    "the released op": X @ NIBBLES.T + BIAS,
    "bytes by bytes": CENTRED / 2 @ SIGNED.T,
    "bytes by the op": CENTRED / 2 @ SIGNED.T,
    "a zero point between codes": (CENTRED - 0.5) / 2 @ BYTES.T,
    "a gather": NIBBLES[FEEDS["i"]],
    "a slice of rows": X @ NIBBLES[8:].T,
}
PACKED = "block_linear(x, [ui8], [f32], 8.0, 0.0)"
INTEGERS = "multiply(f32(integer_linear(q, [i8], 3, [i8])), [f32])"
FUSED = {
    "a product": (lambda x: x @ nibbles(x).mT, PACKED),
    "a bias": (lambda x: x @ nibbles(x).mT + BIAS, "block_linear(x, [ui8], [f32], 8.0, 0.0, [f32])"),
    "padded rows": (lambda x: x @ nibbles(x, 48)[:, :64].mT, PACKED),
    "a reshape": (
        lambda x: (
            x
            @ mg.nn.dequantize(x.graph.constant(BYTES[:, :32].ravel()), SCALES.ravel(), 8, format="u4")
            .reshape(40, 64)
            .mT
        ),
        PACKED,
    ),
    "nibbles by column": (
        lambda x: x @ mg.nn.dequantize(x.graph.constant(BYTES.T[:, :20]), 0.25, format="i4")[:, :39],
        "block_linear(x, [ui8], 0.25, 0.0, 0.0)",
    ),
    "written out in blocks": (
        lambda x: x @ ((real(x, BYTES.reshape(40, 2, 32)) - 8) * SCALES[..., None]).reshape(40, 64).mT,
        PACKED,
    ),
    "written out by column": (
        lambda x: x @ (SCALES[:, 0] * (real(x, BYTES.T.view(np.int8)) - 8)),
        PACKED.replace("[ui8]", "transpose([ui8])"),
    ),
    "the released op": (released, "block_linear(x, [ui8], [f32], [f32], 0.0, [f32])"),
    "bytes by bytes": (lambda q: activations(q) @ (real(q, BYTES.T.view(np.int8)) * SCALES[:, 0]), INTEGERS),
    "bytes by the op": (
        lambda q: activations(q) @ mg.nn.dequantize(q.graph.constant(BYTES), SCALES[:, :1], format="i8").mT,
        INTEGERS,
    ),
    "a zero point between codes": (
        lambda q: activations(q, 3.5) @ real(q, BYTES).mT,
        "block_linear(multiply(subtract(f32(q), 3.5), 0.5), [ui8], 1.0, 0.0, 0.0)",
    ),
    "a gather": (
        lambda i: mg.take(nibbles(i), i, axis=0),
        "dequantize(gather([ui8], i), gather([f32], i), 8.0, 0.0)",
    ),
    "a slice of rows": (lambda x: x @ nibbles(x)[8:].mT, PACKED),
}
KEPT = {
    "scales along the depth": lambda x: x @ (real(x, BYTES) * x.graph.constant(FEEDS["x"][0])).mT,
    "blocks across the depth": lambda x: x[:, :40] @ nibbles(x),
    "later columns": lambda x: x @ nibbles(x, 48)[:, 32:].mT,
    "a weight rounded to half": lambda x: x @ nibbles(x, dtype=mg.float16).astype(mg.float32).mT,
    "float64": lambda x: x.astype(mg.float64) @ (x.graph.constant(BYTES).astype(mg.float64) * 0.1).mT,
}


def fused(graph):
    return functools.reduce(_core.run_pass, ["fuse", "fuse_weights", "keep_weights_narrow"], graph.dump())


def assert_values(graph, feeds, device, expected):
    result = graph.compile(device=device).run(feeds)["y"].numpy()
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("name", FUSED)
def test_recognised(name, device):
    build, expected = FUSED[name]
    graph, feeds = graph_of(build)
    assert formula_of(fused(graph)) == expected
    assert_values(graph, feeds, device, VALUES[name])


@pytest.mark.parametrize("name", KEPT)
def test_left_alone_and_not_folded(name):
    text = fused(graph_of(KEPT[name])[0])
    assert "block_linear" not in text and "[ui8]" in formula_of(text)


def test_a_gather_of_columns_stays_behind():
    graph, _ = graph_of(lambda i: mg.take(nibbles(i), i, axis=1))
    assert formula_of(fused(graph)) == "gather(dequantize([ui8], [f32], 8.0, 0.0), i)"


def test_a_cast_to_half_is_the_ops_own_rounding():
    text = fused(graph_of(lambda x: nibbles(x).astype(mg.float16))[0])
    assert formula_of(text) == "dequantize([ui8], [f32], 8.0, 0.0)" and "dtype = f16" in text


def test_a_widened_half_constant_is_read_as_it_is(device):
    graph, feeds = graph_of(lambda x: mg.nn.linear(x, real(x, HALVES)))
    text = fused(graph)
    assert formula_of(text) == "block_linear(x, [ui8], 1.0, 0.0, 0.0)" and 'format = "f16"' in text
    assert_values(graph, feeds, device, X @ HALVES.T)


def test_too_few_features_are_still_an_error():
    g = mg.Graph()
    x = g.placeholder((3, "k"), mg.float32)
    with pytest.raises(mg.ShapeError):
        g.compile([x @ nibbles(x).mT], device="cpu")(np.ones((3, 32), np.float32))


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_lower_precision_keeps_the_weight_packed_and_its_scales_whole(precision, device):
    tiny = SCALES * np.float32(1e-5)
    graph, feeds = graph_of(
        lambda x: x * 1000 @ mg.nn.dequantize(x.graph.constant(BYTES), tiny, format="u8").mT
    )
    text = _core.run_pass(fused(graph), f"lower_to_{precision}")
    assert re.fullmatch(r"f32\(block_linear\(b?f16\(.*\), \[ui8\], \[f32\], 0.0, 0.0\)\)", formula_of(text))
    expected = feeds["x"] * 1000 @ (BYTES * np.repeat(tiny, 32, axis=1)).T
    result = graph.compile(device=device, precision=precision).run(feeds)["y"].numpy()
    np.testing.assert_allclose(result, expected, rtol=0, atol=0.02 * np.abs(expected).max())
