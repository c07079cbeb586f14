"""Fused ops are recognised in primitives, near misses are left alone, and both give NumPy's values."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import _ops

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


class NumPy:
    """The few functions that the formulas below need, so that one formula serves both sides."""

    mean, sqrt, tanh, where, isnan = np.mean, np.sqrt, np.tanh, np.where, np.isnan
    permute_dims, reshape, broadcast_to = np.transpose, np.reshape, np.broadcast_to
    erf = np.vectorize(math.erf, otypes=[np.float32])

    @staticmethod
    def softmax(x, axis=-1):
        with np.errstate(invalid="ignore"):
            e = np.exp(x - x.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True)


class Ours:
    mean, sqrt, tanh, where, isnan = mg.mean, mg.sqrt, mg.tanh, mg.where, mg.isnan
    permute_dims, reshape, broadcast_to, softmax = mg.permute_dims, mg.reshape, mg.broadcast_to, mg.nn.softmax

    @staticmethod
    def erf(x):
        return _ops.primitive("erf", [x])


def ops_after_passes(formula, device, *arrays, symbolic=False):
    """Checks the formula's value, and returns the ops that a CPU receives, or the symbolic graph's."""
    g = mg.Graph()
    shapes = [("batch", *a.shape[1:]) if symbolic else a.shape for a in arrays]
    result = formula(Ours, *(g.placeholder(s, a.dtype) for s, a in zip(shapes, arrays, strict=True)))
    got = g.compile(result, device=device)(*arrays).numpy()
    np.testing.assert_allclose(got, formula(NumPy, *arrays), rtol=1e-4, atol=1e-5)
    exe = g.compile(result, device="cpu")
    text = exe.dump(None if symbolic else dict(zip(exe.inputs, arrays, strict=True)))
    return [op for op in re.findall(r'"mps\.(\w+)"', text) if op not in ("placeholder", "constant")]


SCALE, BIAS, WEIGHT = normal(8), normal(8), normal(8, 8)


def layer_norm(xp, x, axis=-1):
    centred = x - xp.mean(x, axis=axis, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred**2, axis=axis, keepdims=True) + 1e-5)


def tanh_gate(xp, x):
    return 1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


RECOGNISED = {
    "linear": (lambda xp, x: x @ WEIGHT + BIAS, "linear"),
    "linear, bias first": (lambda xp, x: BIAS.reshape(1, 1, 8).astype(np.float32) + x @ WEIGHT, "linear"),
    "layer norm": (lambda xp, x: layer_norm(xp, x) * SCALE + BIAS, "layer_norm"),
    "layer norm, bare": (layer_norm, "layer_norm"),
    "rms norm": (
        lambda xp, x: SCALE * (x * (1 / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6))),
        "rms_norm",
    ),
    "gelu, half last": (lambda xp, x: x * (xp.erf(x / math.sqrt(2)) + 1) * 0.5, "gelu"),
    "gelu, half first": (lambda xp, x: 0.5 * x * (1 + xp.erf(x * math.sqrt(0.5))), "gelu"),
    "gelu, half on the gate": (lambda xp, x: x * (0.5 * (1 + xp.erf(x / math.sqrt(2)))), "gelu"),
    "gelu, tanh": (lambda xp, x: 0.5 * x * tanh_gate(xp, x), "gelu"),
}


@pytest.mark.parametrize("name", RECOGNISED)
def test_recognised_without_knowing_the_batch(name, device):
    formula, op = RECOGNISED[name]
    assert ops_after_passes(formula, device, normal(2, 3, 8), symbolic=True) == [op]


@pytest.mark.parametrize("name", RECOGNISED)
@pytest.mark.parametrize("batch", [0, 1, 3])
def test_recognised_ops_keep_special_values_and_small_batches(name, batch, device):
    x = normal(batch, 6, 8)
    x[:, 0, 1], x[:, 1, 2], x[:, 2, 3], x[:, 3], x[:, 4] = np.nan, np.inf, -np.inf, 0, 1e15 * x[:, 4]
    with np.errstate(all="ignore"):
        ops_after_passes(RECOGNISED[name][0], device, x, symbolic=True)


def test_a_norm_without_a_bias_keeps_negative_zero(device):
    g = mg.Graph()
    exe = g.compile(
        layer_norm(Ours, g.placeholder((1, 3), mg.float32)) * np.float32([1, -1, 1]), device=device
    )
    assert np.signbit(exe(np.float32([[-1, 0, 1]])).numpy()).tolist() == [[True, True, False]]


LEFT_ALONE = {
    "norm of another axis": (lambda xp, x: layer_norm(xp, x, axis=1), "layer_norm"),
    "gelu with another width": (lambda xp, x: x * (xp.erf(x / 1.5) + 1) * 0.5, "gelu"),
    "gelu with another factor": (lambda xp, x: x * (xp.erf(x / math.sqrt(2)) + 1) * 0.6, "gelu"),
    "gate of another tensor": (lambda xp, x: 0.5 * x * tanh_gate(xp, x + 1), "gelu"),
}


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_near_misses_are_left_alone(name, device):
    formula, op = LEFT_ALONE[name]
    assert op not in ops_after_passes(formula, device, normal(2, 3, 8))


def test_a_scale_after_the_bias_stays_outside(device):
    ops = ops_after_passes(lambda xp, x: (layer_norm(xp, x) + BIAS) * SCALE, device, normal(2, 8))
    assert ops == ["layer_norm", "multiply"]


def test_a_product_with_two_users_is_computed_once(device):
    def formula(xp, x):
        product = x @ WEIGHT
        return (product + BIAS) * product

    assert ops_after_passes(formula, device, normal(2, 8)).count("linear") == 1


def scores(xp, q, k):
    return q @ xp.permute_dims(k, (*range(q.ndim - 2), q.ndim - 1, q.ndim - 2))


CAUSAL = np.tril(np.ones((5, 5), bool))
ROW_MASKED = np.where(np.arange(5)[:, None] == 2, -np.inf, 0).astype(np.float32)
MASK = normal(2, 1, 1, 5)
LEFT_PADDED = np.arange(5) < 2
LOWEST = float(np.finfo(np.float32).min)


def zeroing_nan(xp, p):
    return xp.where(xp.isnan(p), 0.0, p)


ATTENTION = {
    "scaled": lambda xp, q, k, v: xp.softmax(scores(xp, q, k) / 2) @ v,
    "scaled operands": lambda xp, q, k, v: xp.softmax(scores(xp, q * 0.7, k)) @ v,
    "added mask": lambda xp, q, k, v: xp.softmax(MASK + scores(xp, q, k) * 0.5) @ v,
    "filled mask": lambda xp, q, k, v: xp.softmax(xp.where(CAUSAL, scores(xp, q, k), -3e38) + MASK) @ v,
    "a fill replaces another": lambda xp, q, k, v: (
        xp.softmax(xp.where(LEFT_PADDED, LOWEST, xp.where(CAUSAL, scores(xp, q, k), LOWEST))) @ v
    ),
    "a fill replaces an added mask": lambda xp, q, k, v: (
        xp.softmax(xp.where(CAUSAL, scores(xp, q, k) + ROW_MASKED, LOWEST)) @ v
    ),
    "masked row gives NaN": lambda xp, q, k, v: xp.softmax(scores(xp, q, k) + ROW_MASKED) @ v,
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_is_recognised(name, device):
    assert ops_after_passes(ATTENTION[name], device, *(normal(2, 3, 5, 4) for _ in "qkv")) == ["attention"]


def repeated(xp, x):
    return xp.reshape(xp.broadcast_to(x[:, :, None], (2, 2, 3, *x.shape[2:])), (2, 6, *x.shape[2:]))


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("precision", "features"), [(None, 4), ("float16", 4), ("float16", 16)])
def test_attention_zeroes_what_its_graph_zeroes(device, queries, grouped, precision, features):
    mask = np.zeros((2, 6, queries, 1), np.float32)
    mask[0, 2, -1] = -np.inf

    def formula(xp, q, k, v):
        k, v = (repeated(xp, t) if grouped else t for t in (k, v))
        return zeroing_nan(xp, xp.softmax(scores(xp, q, k) + mask)) @ v

    q, k, v = normal(2, 6, queries, features), *normal(2, 2, 2 if grouped else 6, 5, features)
    q[0, 0, 0, 1], q[1, 5, 0, 2], k[0, 1, 3, 0] = np.nan, np.inf, np.nan
    v[0, 1, 2, 3], v[1, 0, 4, 1] = np.inf, np.nan
    g = mg.Graph()
    result = formula(
        Ours, *(g.placeholder(a.shape, a.dtype, name) for a, name in zip((q, k, v), "qkv", strict=True))
    )
    with np.errstate(invalid="ignore"):
        expected = formula(NumPy, q, k, v)
    actual = g.compile(result, device=device, precision=precision)(q, k, v).numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-2 if precision else 1e-5)
    profile = g.compile(result, device="cpu", precision=precision).profile({"q": q, "k": k, "v": v})
    assert {entry.step for entry in profile} - {"cast", "copy"} == {"attention"}


def merged(xp, x):
    return xp.reshape(x, (6, *x.shape[2:]))


def parted(xp, x):
    return xp.reshape(x, (2, 3, *x.shape[1:]))


POSITIONS = normal(6, 5, 5)
REGROUPED = {
    "parted for the mask": lambda xp, s: xp.softmax(merged(xp, parted(xp, s) + MASK)),
    "parted for the softmax": lambda xp, s: merged(xp, xp.softmax(parted(xp, s) / 2)),
    "a mask on each side": lambda xp, s: merged(
        xp, xp.softmax(xp.where(MASK > -1, parted(xp, s + POSITIONS + POSITIONS[:, :1]), LOWEST))
    ),
    "parted in two ways": lambda xp, s: xp.softmax(
        merged(xp, xp.reshape(parted(xp, s) + MASK, (3, 2, 5, 5)) + POSITIONS[:2])
    ),
}


@pytest.mark.parametrize("name", REGROUPED)
def test_attention_with_batch_and_heads_merged(name, device):
    def formula(xp, q, k, v):
        return REGROUPED[name](xp, scores(xp, q, k)) @ v

    assert "attention" in ops_after_passes(formula, device, *normal(3, 6, 5, 4))


def test_repeated_values_under_a_symbolic_mask(device):
    g = mg.Graph()
    v, mask = g.placeholder((1, 2, 1, 3, 4), mg.float32), g.placeholder(("batch", 1, 3, 1), mg.bool)
    kept = mg.where(mask, mg.broadcast_to(v, (1, 2, 2, 3, 4)).reshape((1, 4, 3, 4)), 0)
    exe = g.compile(mg.max(kept * 0, axis=2, keepdims=True), device=device)
    got = exe(normal(1, 2, 1, 3, 4), np.ones((2, 1, 3, 1), bool)).numpy()
    np.testing.assert_array_equal(got, np.zeros((2, 4, 1, 4), np.float32), strict=True)


def test_tiled_key_heads_are_not_taken_for_repeated_ones(device):
    def formula(xp, q, k, v):
        k, v = (xp.reshape(xp.broadcast_to(t[:, :, None], (3, 2, 1, 5, 4)), (1, 6, 5, 4)) for t in (k, v))
        return xp.softmax(scores(xp, q, k)) @ v

    assert "attention" in ops_after_passes(formula, device, normal(1, 6, 5, 4), *normal(2, 1, 2, 5, 4))


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_scaled_operands_whose_own_product_is_out_of_range(device, size):
    def formula(xp, q, k, v):
        return xp.softmax((q / size) @ (k / size)) @ v

    ops_after_passes(formula, device, *normal(2, 1, 2, 4, 4) * size, normal(1, 2, 4, 4))


def test_half_attention_whose_softmax_is_widened(device):
    arrays = normal(3, 2, 3, 5, 4).astype(np.float16)
    g = mg.Graph()
    q, k, v = (g.placeholder(a.shape, mg.float16) for a in arrays)
    weights = mg.astype(mg.nn.softmax(mg.astype(scores(Ours, q, k) / 2, mg.float32)), mg.float16)
    exe = g.compile(weights @ v, device=device)
    np.testing.assert_allclose(
        exe(*arrays).numpy(), ATTENTION["scaled"](NumPy, *arrays.astype(float)), atol=5e-3
    )
    assert "mps.attention" in exe.dump()


def test_key_heads_repeated_for_a_symbolic_batch_are_not_expanded(device):
    arrays = normal(2, 6, 5, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 4)
    g = mg.Graph()
    q, *keys_and_values = (g.placeholder(("batch", *a.shape[1:]), mg.float32) for a in arrays)
    shape = [_ops.extent(q, 0), 2, 3, 5, 4]
    k, v = (mg.broadcast_to(x[:, :, None], shape).reshape(_ops.extents(q)) for x in keys_and_values)
    result = zeroing_nan(Ours, mg.nn.softmax(scores(Ours, q, k))) @ v
    expected = NumPy.softmax(scores(NumPy, arrays[0], arrays[1].repeat(3, 1))) @ arrays[2].repeat(3, 1)
    np.testing.assert_allclose(
        g.compile(result, device=device)(*arrays).numpy(), expected, rtol=1e-4, atol=1e-5
    )
    exe = g.compile(result, device="cpu")
    text = exe.dump(dict(zip(exe.inputs, arrays, strict=True)))
    assert "mps.attention" in text
    assert "2x2x3x5x4" not in text


def test_attention_without_a_head_axis(device):
    assert "attention" in ops_after_passes(ATTENTION["scaled"], device, *(normal(3, 5, 4) for _ in "qkv"))


def test_repeated_key_heads_are_not_expanded(device):
    def formula(xp, q, k, v):
        return xp.softmax(scores(xp, q, repeated(xp, k))) @ repeated(xp, v)

    assert ops_after_passes(formula, device, normal(2, 6, 5, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 4)) == [
        "attention"
    ]


NOT_ATTENTION = {
    "softmax over queries": lambda xp, q, k, v: xp.softmax(scores(xp, q, k), axis=-2) @ v,
    "mask before the scale": lambda xp, q, k, v: xp.softmax((scores(xp, q, k) + MASK) * 0.5) @ v,
    "a mild fill": lambda xp, q, k, v: xp.softmax(xp.where(CAUSAL, scores(xp, q, k), -2.0)) @ v,
    "broadcast values": lambda xp, q, k, v: xp.softmax(scores(xp, q, k)) @ v[:1],
}


@pytest.mark.parametrize("name", NOT_ATTENTION)
def test_other_products_are_not_attention(name, device):
    assert "attention" not in ops_after_passes(
        NOT_ATTENTION[name], device, *(normal(2, 3, 5, 4) for _ in "qkv")
    )


def test_batch_norm_merges_into_a_convolution(device):
    x, weight = normal(2, 3, 6, 6), normal(4, 3, 3, 3)
    mean, scale, bias = (normal(4, 1, 1) for _ in range(3))
    g = mg.Graph()
    padded = mg.pad(g.placeholder(x.shape, mg.float32), ((0, 0), (0, 0), (1, 0), (0, 2)))
    exe = g.compile((mg.nn.conv2d(padded, weight) - mean) * scale + bias, device=device)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, ((0, 0), (0, 0), (1, 0), (0, 2))), (3, 3), (2, 3)
    )
    expected = (np.einsum("nchwij,ocij->nohw", windows, weight) - mean) * scale + bias
    np.testing.assert_allclose(exe(x).numpy(), expected, rtol=1e-4, atol=1e-4)
    assert set(re.findall(r'"mps\.(\w+)"', exe.dump())) == {"placeholder", "constant", "conv"}


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float16, lambda y: y * np.float16([[1024]])), (np.float32, lambda y: y / np.float32([[0]]))],
)
def test_a_scale_that_would_overflow_the_weights_stays_outside_a_convolution(device, dtype, scale):
    x, weight = np.array([[[2, -3], [-1, 1]]], dtype) / 1024, np.full((1, 2, 1), 128, dtype)
    g = mg.Graph()
    exe = g.compile(scale(mg.nn.conv1d(g.placeholder(x.shape, dtype), weight)), device=device)
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(exe(x).numpy(), scale(128 * x.sum(1, keepdims=True)))


def half_convolution_and_batch_norm(device, dtype, channels, has_bias=False, gain=1.0, mean=0.0, size=1.0):
    """Checks the result against float64, and returns the ops."""

    def rounded(values):
        return np.asarray(values).astype(dtype)

    x, weight = rounded(normal(2, 5, 7) * size), rounded(normal(channels, 5, 1) / 2)
    own_bias, shift = rounded(normal(channels) * has_bias), rounded(normal(channels))
    centre, variance = rounded(normal(channels) + mean), rounded(rng.uniform(0.5, 2, channels))
    scale = rounded(rng.uniform(0.5, 2, channels) * gain)
    g = mg.Graph()
    convolved = mg.nn.conv1d(g.placeholder(x.shape, dtype), weight, own_bias if has_bias else None)
    exe = g.compile(mg.nn.batch_norm(convolved, centre, variance, scale, shift), device=device)

    own_bias, shift, centre, variance, scale = (
        np.float64(vector)[:, None] for vector in (own_bias, shift, centre, variance, scale)
    )
    sums = np.float64(weight)[:, :, 0] @ np.float64(x) + own_bias
    expected = (sums - centre) / np.sqrt(variance + 1e-5) * scale + shift
    tolerance = 2 * float(ml_dtypes.finfo(dtype).eps) * np.abs(expected).max()
    np.testing.assert_allclose(np.float64(exe(x).numpy()), expected, rtol=0, atol=tolerance)
    return set(re.findall(r'"mps\.(\w+)"', exe.dump())) - {"placeholder", "constant"}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("channels", "has_bias"), [(4, False), (4, True), (1500, False), (1500, True)])
def test_a_half_precision_batch_norm_merges_into_a_convolution(device, dtype, channels, has_bias):
    assert half_convolution_and_batch_norm(device, dtype, channels, has_bias) == {"conv"}


@pytest.mark.parametrize(
    "extremes",
    [{"gain": 8000.0, "size": 0.01}, {"gain": 1e-6, "size": 5000.0}, {"mean": 8000.0}],
    ids=["large weights", "subnormal weights", "large bias"],
)
def test_a_batch_norm_that_float16_weights_cannot_hold_stays_outside(device, extremes):
    assert "multiply" in half_convolution_and_batch_norm(device, np.float16, 4, **extremes)


def test_a_long_row_of_pads_merges_without_recursion():
    g = mg.Graph()
    x = g.placeholder((1, 1, 1), mg.float32)
    for _ in range(24_000):
        x = mg.pad(x, ((0, 0), (0, 0), (1, 0)))
    exe = g.compile(mg.nn.conv1d(x, np.float32([[[2]]])), device="cpu")
    assert exe(np.float32([[[3]]])).tolist() == [[[0] * 24_000 + [6]]]


SIMPLIFIED = {
    "transposes cancel": (
        lambda xp, x: -xp.permute_dims(xp.permute_dims(x, (1, 2, 0)), (2, 0, 1)),
        ["negative"],
    ),
    "reshapes merge": (lambda xp, x: xp.reshape(xp.reshape(x, (6, 8)), (4, 12)), ["reshape"]),
    "equal nodes merge": (lambda xp, x: xp.tanh(x) + xp.tanh(x), ["tanh", "add"]),
    "times one": (lambda xp, x: -(x * 1.0), ["negative"]),
    "plus zero changes -0": (lambda xp, x: x + 0.0, ["add"]),
    "a reversal keeps its shape": (lambda xp, x: x[::-1], ["slice"]),
}


@pytest.mark.parametrize("name", SIMPLIFIED)
def test_simplification(name, device):
    formula, ops = SIMPLIFIED[name]
    assert ops_after_passes(formula, device, normal(2, 3, 8)) == ops


def test_folding_never_expands_a_weight():
    weight = rng.integers(-100, 100, (512, 512), np.int8)
    g = mg.Graph()
    result = g.placeholder((1, 512), mg.float32) @ (mg.astype(g.constant(weight), mg.float32) * 0.5)
    before = mg.stats()["bytes_allocated"]
    exe = g.compile(result, device="cpu")
    assert mg.stats()["bytes_allocated"] - before < weight.nbytes
    np.testing.assert_allclose(exe(np.ones((1, 512), np.float32)).numpy()[0], weight.sum(0) * 0.5, atol=1e-3)
