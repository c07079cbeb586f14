"""The steps for narrow convolutions, sampling, spectra, sequences and boxes, and work that is done once."""

import numpy as np
import pytest
import torch
from cpu_helpers import assert_same, compile_for, laid_out, random, run, steps, whole_numbers

import mpsgraph as mg
from mpsgraph import _ops
from mpsgraph._frontend.detection import suppress_overlaps
from mpsgraph._frontend.fourier import frames, transform

F = torch.nn.functional


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"),
    [(1, 1, 1), (1, 3, 3), (3, 1, 1), (43, 1, 1), (20, 1, 2), (9, 2, 2), (11, 4, 4), (3, 8, 8), (2, 24, 24),
     (1, 35, 1), (2, 19, 3), (3, 3, 7), (1, 9, 41)],
)  # fmt: skip
def test_convolutions_with_small_groups_or_few_channels(groups, inputs, outputs, transposed):
    for image, window, stride, dilation in [((2100,), 5, 1, 3), ((37, 53), 3, 2, 1), ((3, 4, 40), 2, 3, 2)]:
        rank = len(image)
        x, bias = random((2, groups * inputs, *image)), random(groups * outputs, seed=1)
        filters = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
        weight = random(filters + (window,) * rank, seed=2)
        name = "conv_transpose" if transposed else "conv"
        options = {"stride": stride, "padding": 1, "dilation": dilation, "groups": groups}
        sums = getattr(F, f"{name}{rank}d")(*map(torch.from_numpy, (x, weight, bias)), **options)
        residual = random(sums.shape, seed=3)

        def layer(x, residual):
            sliding = {"strides": [stride], "dilations": [dilation], "pads": [1]}  # noqa: B023
            y = getattr(_ops, name)(x, weight, bias, groups=groups, **sliding)  # noqa: B023
            return mg.nn.silu(mg.maximum(y + residual * 2, -3))

        expected = F.silu((sums + torch.from_numpy(residual) * 2).clamp(min=-3))
        assert_same(run(layer, x, residual), expected.numpy(), atol=1e-4)


@pytest.mark.parametrize("window", [3, 5, 7])
@pytest.mark.parametrize("dilation", [1, 2])
def test_depthwise_windows_that_slide(window, dilation):
    x, weight = random((2, 43, 19, 41)), random((43, 1, window, window), seed=1)
    options = {"stride": dilation, "padding": 3, "dilation": dilation, "groups": 43}
    expected = F.conv2d(torch.from_numpy(x), torch.from_numpy(weight), **options).numpy()
    assert_same(run(lambda x: mg.nn.conv2d(x, weight, **options), x), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("length", "outputs", "window", "dilation"),
    [(701, 64, 3, 1), (403, 48, 7, 5), (150, 208, 11, 1), (900, 16, 16, 3)],
)
def test_an_outlier_affects_only_the_windows_along_a_line_that_hold_it(length, outputs, window, dilation):
    x, weight, bias = random((1, 64, length)), random((outputs, 64, window), seed=1) / 16, random(outputs)
    x[0, 3, 20], x[0, 9, 90], x[..., 120:140] = 1e20, np.nan, 0
    options = {"padding": dilation * (window // 2), "dilation": dilation}
    sums = F.conv1d(*(torch.from_numpy(a).double() for a in (x, weight, bias)), **options).float()
    residual = random(sums.shape, seed=2)
    actual = run(
        lambda x, other: mg.nn.silu(mg.nn.conv1d(x, weight, bias, **options) + other * 2), x, residual
    )
    expected = F.silu(sums + torch.from_numpy(residual) * 2).numpy()
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(actual), is_finite)
    # An output's error may follow the magnitudes in its own window.
    magnitude = F.conv1d(torch.from_numpy(np.abs(x)).double(), torch.ones(1, 64, window).double(), **options)
    assert (np.abs(actual - expected) <= 1e-6 * (1 + magnitude.numpy() / 8))[is_finite].all()


@pytest.mark.parametrize(("window", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 3, 2), (1, 2, 0)])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_planes_in_bands(name, window, stride, pad):
    x = random((2, 3, 101, 47))
    x[0, 1, 50, 8] = np.nan
    expected = getattr(F, name)(torch.from_numpy(x), window, stride, pad).numpy()
    assert_same(run(lambda x: getattr(mg.nn, name)(x, window, stride, pad), x), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_searching_many_short_rows(name):
    x = np.random.default_rng(0).choice(np.float32([-np.inf, -1, -0.0, 0, 1, np.inf, np.nan]), (301, 3))
    assert_same(run(lambda x: getattr(mg, name)(x, axis=1), x), getattr(np, name)(x, axis=1))


def test_leaky_relu_is_one_operation():
    x = np.concatenate([random(41), np.float32([np.nan, -0.0, -np.inf])])
    assert steps(mg.nn.leaky_relu, x) == ["leaky_relu"]
    assert_same(run(mg.nn.leaky_relu, x), F.leaky_relu(torch.from_numpy(x)).numpy())


def test_scattering_transposed_updates():
    x, updates = whole_numbers((9, 530)), whole_numbers((530, 150), seed=1)
    rows, expected = np.arange(150) % 7, x.copy()
    np.add.at(expected, rows, updates.T)
    actual = run(
        lambda x, rows, new: mg.scatter_nd(x, rows[:, None], new.T, reduction="add"), x, rows, updates
    )
    assert_same(actual, expected)


@pytest.mark.parametrize("channels", [1, 32])
def test_an_image_that_is_one_pixel_wide(channels):
    x, weight = random((2, channels, 300, 1)), random((channels, channels, 7, 1), seed=1) / 8
    expected = F.conv2d(torch.from_numpy(x), torch.from_numpy(weight), padding=(2, 0)).numpy()
    assert_same(run(lambda x: mg.nn.conv2d(x, weight, padding=(2, 0)), x), expected, atol=2e-5)


def test_a_nan_stays_in_its_group():
    x, weight = random((1, 32, 9, 9)), random((32, 4, 3, 3))
    x[0, 5] = np.nan
    is_nan = np.isnan(run(lambda x: mg.nn.conv2d(x, weight, groups=8), x))
    assert is_nan[0, 4:8].all()
    assert is_nan.sum() == is_nan[0, 4:8].size


@pytest.mark.parametrize("length", [1, 2, 3, 8, 30, 49, 400, 2 * 127, 131, 2 * 521, 1024, 3**4 * 7 * 32])
@pytest.mark.parametrize("parts", [1, 2])
def test_fourier_transforms_of_any_length(length, parts):
    for rows, inverse in [(1, True), (19, False)]:
        x = random((rows, length, parts))
        signal = x[..., 0].astype(float) + 1j * x[..., 1:].sum(axis=-1)
        terms = np.fft.ifft(signal) if inverse else np.fft.fft(signal)
        expected = np.stack([terms.real, terms.imag], axis=-1).astype(np.float32)
        actual = run(lambda x: transform(x, length, inverse, False), x)  # noqa: B023
        assert_same(actual, expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize(("size", "step"), [(16, 4), (10, 7), (5, 9), (50, 1000)])
def test_frames(size, step):
    x = random((2, 50, 1))
    expected = np.lib.stride_tricks.sliding_window_view(x[..., 0], size, axis=1)[:, ::step, :, None]
    assert_same(run(lambda x: frames(x, size, step), x), expected)


@pytest.mark.parametrize("name", ["lstm", "gru"])
@pytest.mark.parametrize(("batch", "size"), [(1, 5), (1, 300), (13, 40)])
def test_a_recurrent_layer_is_one_step(name, batch, size):
    layer = getattr(torch.nn, name.upper())(6, size).requires_grad_(False)
    x, weights = random((7, batch, 6)), [weight.numpy() for weight in layer.parameters()]

    def function(x):
        return getattr(mg.nn, name)(x, *weights)[0]

    assert steps(function, x).count("recurrent") == 1
    assert_same(run(function, x), layer(torch.from_numpy(x))[0].numpy(), atol=1e-5)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 1, 0)])
@pytest.mark.parametrize("width", [1, 3, 5, 21, 70])
def test_weighted_gathers_in_any_layout(order, width):
    x, weights = laid_out(random((19, 11, width)), order), whole_numbers((3, 13))
    chosen = np.random.default_rng(0).integers(0, 10, weights.shape)
    expected = (x[:, chosen] * weights[..., None]).sum(axis=1)
    x[:, 10], chosen[weights == 0] = np.inf, 10
    actual = run(lambda *inputs: _ops.weighted_gather(*inputs, 1, skip_zeros=True), x, chosen, weights)
    assert_same(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("most", "least"), [(3, None), (40, 0.5), (1000, -1.0)])
def test_suppression_picks_as_a_plain_loop_does(most, least):
    corners = np.round(random((300, 2)) * 4)
    boxes = np.concatenate([corners + 3 + whole_numbers((300, 2)) % 3, corners], axis=1)
    scores = np.round(random((3, 300), seed=1) * 8) / 8
    scores[0, ::7], boxes[11, 2] = np.nan, np.nan
    area, expected = (boxes[:, :2] - boxes[:, 2:]).prod(axis=1), []
    for kind, line in enumerate(scores):
        kept = []
        for box in np.argsort(-line, kind="stable"):
            sides = np.minimum(boxes[kept, :2], boxes[box, :2]) - np.maximum(boxes[kept, 2:], boxes[box, 2:])
            shared = sides.clip(0).prod(axis=1)
            is_free = not (shared / (area[kept] + area[box] - shared) > 0.5).any()
            if is_free and line[box] > (-np.inf if least is None else least):
                kept.append(box)
        expected += [(0, kind, box) for box in kept[:most]]

    def function(boxes, scores):
        threshold = None if least is None else boxes.graph.constant(least)
        return suppress_overlaps(boxes[None], scores[None], most, 0.5, threshold)

    assert_same(run(function, boxes, scores), np.array(expected))


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "atan2"])
def test_inverse_trigonometry_is_good_to_a_few_places(name):
    edges = [0, -0.0, 1, -1, 0.5, -0.5, np.inf, -np.inf, np.nan, 1e-40, 3e38]
    x = np.concatenate([np.linspace(-1.01, 1.01, 301), np.geomspace(1e-9, 1e9, 200), edges]).astype(
        np.float32
    )
    arrays = [x[:, None], x] if name == "atan2" else [x]
    with np.errstate(invalid="ignore"):
        expected = getattr(np, f"arc{name[1:]}")(*(a.astype(float) for a in arrays)).astype(np.float32)
    actual = run(getattr(mg, name), *arrays)
    assert_same(actual, expected, rtol=4e-7, atol=1e-44)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def test_work_on_constants_is_done_once():
    x, table, weight = random((300, 64)), random((300, 1), seed=1), random((128, 64), seed=2)

    def function(x):
        return x + mg.sin(x.graph.constant(table) * np.arange(128, dtype=np.float32)) @ weight

    assert steps(function, x) == ["add"]
    assert_same(run(function, x), x + np.sin(table * np.arange(128, dtype=np.float32)) @ weight, atol=1e-4)


def test_neither_a_wider_weight_nor_a_huge_table_is_kept():
    codes, x = random((400, 400), np.int8), random((400, 400))
    assert "cast" in steps(lambda x: x * x.graph.constant(codes).astype(mg.float32), x)[0]

    def table(x):
        places = x.graph.arange(3000, dtype=mg.float32)
        return mg.max(mg.abs(places[:, None] - places) * x)

    assert "abs" in compile_for(table, np.float32(2)).profile({"x0": np.float32(2)})[-1].step
