"""Fast methods and rewrites keep the answer for flat rows, outliers, huge values and signed zeros."""

import ml_dtypes
import numpy as np
import pytest

import mpsgraph as mg

rng = np.random.default_rng(0)


def run(device, formula, *arrays):
    g = mg.Graph()
    result = formula(*(g.placeholder(a.shape, a.dtype) for a in arrays))
    return g.compile(result, device=device)(*arrays).numpy()


def layer_norm(x):
    return mg.nn.layer_norm(x, x.shape[-1:], eps=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("length", [7, 768, 40_001])
def test_a_flat_row_normalises_to_zero(device, dtype, length):
    levels = np.array([0.1, -200.3, 1234.567, 0, ml_dtypes.finfo(dtype).max], dtype)
    result = run(device, layer_norm, np.repeat(levels[:, None], length, 1))
    assert result.dtype == dtype and not result.astype(float).any()


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("length", [100, 40_001])
def test_variances_neither_cancel_nor_overflow(device, centred, length):
    noise = rng.uniform(-1, 1, length)
    x = np.float32([noise + 1e6, noise * 1e20, noise * 3e38, noise * 1e33 + 3e38, noise])
    rows = x - x.mean(1, keepdims=True, dtype=float) if centred else x.astype(float)
    expected = rows / np.sqrt((rows**2).mean(1, keepdims=True) + 1e-12)
    actual = run(device, layer_norm if centred else lambda x: mg.nn.rms_norm(x, (length,), eps=1e-12), x)
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_a_float64_norm_does_not_overflow():
    x = np.array([[1e300, -1e300], [0.1, 0.1]])
    np.testing.assert_allclose(run("cpu", layer_norm, x), [[1, -1], [0, 0]])


def convolved(x, weight):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,ocij->nohw", windows.astype(float), weight.astype(float))


# On the CPU these take Winograd's larger and smaller tiles.
@pytest.mark.parametrize(("channels", "side"), [(32, 30), (64, 6)])
@pytest.mark.parametrize("outlier", [1e5, -1e30, np.inf, np.nan])
def test_an_outlier_stays_in_its_windows(device, channels, side, outlier):
    x = rng.standard_normal((2, channels, side, side), np.float32)
    weight = rng.standard_normal((channels, channels, 3, 3), np.float32) / 20
    residual = rng.standard_normal(x.shape, np.float32)
    x[0, 3, 0, 0] = x[1, 5, 3, 4] = x[1, 0, -1, -1] = outlier
    actual = run(device, lambda x, r: mg.nn.relu(mg.nn.conv2d(x, weight, padding=1) + -r), x, residual)
    expected = np.maximum(convolved(x, weight) - residual, 0)
    holds_it = convolved(~(np.abs(x) < 100), np.ones_like(weight)) > 0
    np.testing.assert_allclose(actual[~holds_it], expected[~holds_it], atol=1e-4)
    rounding = 1e-6 * abs(outlier) if np.isfinite(outlier) else 0
    np.testing.assert_allclose(actual[holds_it], expected[holds_it], atol=rounding)


@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_a_window_of_zeros_gives_zero(device, stored):
    x = np.ones((1, 32, 27, 27), np.float32)
    x[:, :, 5:18, 6:9] = x[:, :, 24:, 20:] = 0
    weight = rng.uniform(1, 2, (32, 32, 3, 3)).astype(stored)
    actual = run(
        device, lambda x: mg.nn.conv2d(x, mg.astype(x.graph.constant(weight), mg.float32), padding=1), x
    )
    np.testing.assert_allclose(actual, convolved(x, weight), rtol=1e-4, atol=0)


def same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected.astype(float))
    np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


ZEROS = {
    "negative": lambda xp, x: -x,
    "from zero": lambda xp, x: 0.0 - x,
    "plus zero": lambda xp, x: x + 0.0,
    "times minus one": lambda xp, x: x * -1.0,
    "a cube": lambda xp, x: x**3.0,
    "rounding": lambda xp, x: xp.stack([xp.ceil(x / 4), xp.round(x / 4), xp.trunc(x / 4), xp.floor(x * 0.0)]),
    "odd functions": lambda xp, x: xp.stack(
        [xp.sin(x * 0.0), xp.tanh(x * 0.0), xp.sqrt(x * 0.0), xp.atan(x * 0.0)]
    ),
    "padding": lambda xp, x: xp.pad(x, 1, constant_values=-0.0),
    "a choice of zeros": lambda xp, x: xp.where(x < 0, -0.0, x * 0.0 + 0.0),
    "the negative axis": lambda xp, x: xp.sign(xp.atan2(x * 0.0, x * 0.0 - 1)),
}


@pytest.mark.parametrize("name", ZEROS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_zeros_keep_their_sign(device, name, dtype):
    x = np.array([0.0, -0.0, 1, -1], dtype)
    same_bits(run(device, lambda x: ZEROS[name](mg, x), x), ZEROS[name](np, x))


TENTH = np.float32(0.1)
THROUGH_FLOAT64 = {
    "isinf": lambda xp, d: xp.isinf(d),
    "isfinite of a view": lambda xp, d: xp.isfinite(xp.reshape(d, (2, 5))[::-1]),
    "isnan": lambda xp, d: xp.isnan(-d),
    "comparisons": lambda xp, d: xp.stack(
        [
            test
            for c in (0.1, 0.7, 1e300, -1e300, 1)
            for test in (d < c, d <= c, d > c, d >= c, d == c, d != c)
        ]
    ),
    "nan_to_num": lambda xp, d: xp.astype(xp.where(xp.isnan(d), 0.1, d), xp.float32),
    "clipping": lambda xp, d: xp.astype(xp.maximum(xp.floor(d), -1.0), xp.float32),
    "one quotient": lambda xp, d: xp.astype(d / 4, xp.float32),
}


@pytest.mark.parametrize("name", THROUGH_FLOAT64)
def test_float64_that_changes_nothing_runs_on_every_device(device, name):
    x = np.float32(
        [np.nan, np.inf, -np.inf, 3.4028235e38, -0.0, 1, 0.7, TENTH, *np.nextafter(TENTH, np.float32([0, 1]))]
    )
    actual = run(device, lambda x: THROUGH_FLOAT64[name](mg, mg.astype(x, mg.float64)), x)
    same_bits(actual, THROUGH_FLOAT64[name](np, x.astype(np.float64)))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    "test",
    [lambda xp, x: x == np.inf, lambda xp, x: xp.isnan(x), lambda xp, x: x > 0.5, lambda xp, x: x <= -3],
    ids=["infinite", "nan", "above", "up to"],
)
def test_integers_that_are_tested_in_float64_run_on_every_device(device, test, dtype):
    x = np.array([np.iinfo(dtype).min, -3, -2, 0, 1, 2**24 + 1, np.iinfo(dtype).max], dtype)
    actual = run(device, lambda x: test(mg, mg.astype(x, mg.float64)), x)
    np.testing.assert_array_equal(actual, test(np, x.astype(np.float64)))


def test_a_widened_value_is_broadcast():
    x = np.float32([0.1, 2])
    actual = run("cpu", lambda x: mg.broadcast_to(mg.astype(x, mg.float64), (3, 2)), x)
    same_bits(actual, np.broadcast_to(x.astype(np.float64), (3, 2)).copy())


def test_large_integers_are_still_compared_in_float64():
    x = np.int32([2**24, 2**24 + 1])
    assert run("cpu", lambda x: mg.astype(x, mg.float64) > 2.0**24, x).tolist() == [False, True]


@pytest.mark.parametrize("name", ["softmax", "gelu"])
def test_a_fused_op_in_float64_runs_or_is_refused_when_compiled(device, name):
    g = mg.Graph()
    x = g.placeholder(("n", 2), mg.float64)
    result = mg.nn.softmax(x, axis=-1) if name == "softmax" else mg.nn.gelu(x)
    if "metal" in str(device):
        with pytest.raises(mg.UnsupportedError, match=f"{name}.*no float64"):
            g.compile(result, device=device)
    else:
        expected = 0.5 if name == "softmax" else 0
        assert g.compile(result, device=device)(np.zeros((1, 2))).tolist() == [[expected] * 2]
