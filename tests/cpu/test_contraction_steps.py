"""Products, attention and convolution as steps of the CPU device: layouts, weights and fused epilogues."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import mpsgraph as mg

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def compile_cpu(build, *arrays):
    graph = mg.Graph()
    inputs = [graph.placeholder(array.shape, array.dtype) for array in arrays]
    return graph.compile(build(*inputs), device="cpu", threads=2)


def run(build, *arrays):
    return np.asarray(compile_cpu(build, *arrays)(*arrays))


def wide(array):
    return torch.from_numpy(array.astype(np.float64))


def assert_close(actual, expected, tolerance=1e-5):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 1, 1), (1, 67, 35), (2, 1, 9), (7, 1100, 1), (253, 33, 81)]
)
@pytest.mark.parametrize("constant", [True, False])
def test_linear_in_both_orientations(rows, depth, columns, constant):
    x, weight, bias = normal(2, rows, depth), normal(columns, depth), normal(columns)
    expected = functional.linear(wide(x), wide(weight), wide(bias))
    for build, w in [(mg.nn.linear, weight), (lambda x, w, b: x @ w + b, weight.T.copy())]:
        actual = run(lambda x, f=build, w=w: f(x, w, bias), x) if constant else run(build, x, w, bias)
        assert_close(actual, expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rows", [1, 19])
def test_half_weights_stay_half(dtype, rows):
    x, weight = normal(rows, 300), normal(520, 300, dtype=dtype)
    graph = mg.Graph()
    y = mg.nn.linear(graph.placeholder(x.shape, mg.float32), mg.astype(graph.constant(weight), mg.float32))
    before = mg.stats()["bytes_allocated"]
    exe = graph.compile(y, device="cpu")
    assert_close(np.asarray(exe(x)), wide(x) @ wide(weight).T)
    assert mg.stats()["bytes_allocated"] - before < 1.5 * weight.nbytes
    half = x.astype(dtype)
    assert_close(run(lambda x: mg.nn.linear(x, weight), half), wide(half) @ wide(weight).T, 4e-3)


def test_specialisations_share_packed_weights():
    graph = mg.Graph()
    weight = normal(700, 700)
    exe = graph.compile(graph.placeholder(("rows", 700), mg.float32) @ weight, device="cpu")
    exe(normal(1, 700))
    before = mg.stats()["bytes_allocated"]
    for rows in range(2, 12):
        exe(normal(rows, 700))
    assert mg.stats()["bytes_allocated"] - before < weight.nbytes


EPILOGUES = {
    "residual": lambda xp, nn, y, other: y + other,
    "two residuals": lambda xp, nn, y, other: other + y + other,
    "residual relu": lambda xp, nn, y, other: nn.relu(other + y),
    "relu residual": lambda xp, nn, y, other: nn.relu(y) + other,
    "clip": lambda xp, nn, y, other: xp.clip(y, -1.0, 2.0),
    "crossed bounds": lambda xp, nn, y, other: xp.clip(xp.clip(y, None, -1.0), 2.0, None),
    "gelu": lambda xp, nn, y, other: nn.gelu(y),
    "tanh gelu": lambda xp, nn, y, other: nn.gelu(y + other, approximate="tanh"),
    "silu": lambda xp, nn, y, other: nn.silu(y),
    "leaky": lambda xp, nn, y, other: nn.leaky_relu(y + other, 0.3),
    "leaky and plain": lambda xp, nn, y, other: nn.leaky_relu(y, -2.0) + y,
    "slopes": lambda xp, nn, y, other: xp.where(y < 0, y * other, y),
    "other bend": lambda xp, nn, y, other: xp.where(y < 1, y * 0.5, y),
    "gate": lambda xp, nn, y, other: nn.sigmoid(y) * other + y,
    "used twice": lambda xp, nn, y, other: nn.relu(y) - y,
    "row": lambda xp, nn, y, other: y + other[0, ..., :1],
    "last axis": lambda xp, nn, y, other: y + other[0, 0],
    "second axis": lambda xp, nn, y, other: y + other[:1, :, :1],
    "reshaped": lambda xp, nn, y, other: nn.relu(xp.reshape(y, (-1, 8)) + xp.reshape(other, (-1, 8))[0]),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues(name):
    x, other = normal(2, 24, 24), normal(2, 24, 24)
    x[1, 2, 3] = np.nan
    for layer, weight in [("linear", normal(24, 24)), ("conv1d", normal(24, 24, 1))]:

        def model(xp, nn, x, other, weight=weight, layer=layer):
            weight = wide(weight) if xp is torch else weight
            return EPILOGUES[name](xp, nn, getattr(nn, layer)(x, weight), other)

        actual = run(lambda x, other: model(mg, mg.nn, x, other), x, other)
        assert_close(actual, model(torch, functional, wide(x), wide(other)))


def test_a_residual_that_is_also_the_input_is_not_overwritten():
    x, first, second = normal(50, 300), normal(300, 300), normal(300, 300)

    def model(x, first, second):
        hidden = x @ first
        return (hidden @ second + hidden) @ first

    assert_close(run(lambda x: model(x, first, second), x), model(wide(x), wide(first), wide(second)))


@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 1, 7, 5), (4, 5, 9)), ((2, 1, 40), (2, 40, 70)), ((5, 33), (3, 33, 1)), ((2, 70, 1), (2, 1, 18))],
)
def test_batched_matmul_on_views(left, right):
    views = [
        (lambda a: a, lambda a: a),
        (lambda a: a.swapaxes(-1, -2).copy(), mg.matrix_transpose),
        (lambda a: a[..., ::-1, :].copy(), lambda t: t[..., ::-1, :]),
        (lambda a: a.repeat(2, axis=-1), lambda t: t[..., ::2]),
    ]
    a, b = normal(*left), normal(*right)
    for (store_a, view_a), (store_b, view_b) in itertools.product(views, views):
        actual = run(lambda a, b, f=view_a, g=view_b: f(a) @ g(b), store_a(a), store_b(b))
        assert_close(actual, wide(a) @ wide(b))


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 45), (30, 30), (61, 130)])
@pytest.mark.parametrize("masking", ["none", "causal", "padding", "full", "rows"])
def test_attention_between_head_transposes(queries, keys, masking):
    q, k, v = normal(2, queries, 6, 20), normal(2, keys, 2, 20), normal(2, keys, 2, 12)
    mask = {
        "padding": np.arange(keys) < np.array([keys, keys // 2]).reshape(2, 1, 1, 1),
        "full": normal(6, queries, keys),
        "rows": normal(queries, 1),
    }.get(masking)
    options = {"is_causal": masking == "causal", "enable_gqa": True}

    def build(*tensors):
        heads = [mg.permute_dims(tensor, (0, 2, 1, 3)) for tensor in tensors]
        return mg.permute_dims(mg.nn.scaled_dot_product_attention(*heads, mask, **options), (0, 2, 1, 3))

    torch_mask = None if mask is None else torch.from_numpy(mask) if mask.dtype == bool else wide(mask)
    heads = [wide(array).transpose(1, 2) for array in (q, k, v)]
    expected = functional.scaled_dot_product_attention(*heads, torch_mask, **options).transpose(1, 2)
    assert_close(run(build, q, k, v), expected)


CONVOLUTIONS = {
    "stem": ("conv2d", (2, 3, 37, 41), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    "pointwise": ("conv2d", (1, 19, 5, 6), (33, 19, 1, 1), {}),
    "strided pointwise": ("conv2d", (2, 16, 9, 9), (8, 16, 1, 1), {"stride": 2}),
    "winograd": ("conv2d", (2, 48, 21, 19), (32, 48, 3, 3), {"padding": 1}),
    "small winograd": ("conv2d", (1, 128, 7, 7), (128, 128, 3, 3), {"padding": 1}),
    "dilated groups": (
        "conv2d",
        (1, 12, 14, 15),
        (9, 4, 3, 2),
        {"groups": 3, "dilation": (2, 3), "padding": 2},
    ),
    "depthwise": ("conv2d", (2, 21, 13, 22), (21, 1, 5, 5), {"groups": 21, "padding": 2, "stride": (1, 2)}),
    "multiplier": ("conv1d", (2, 5, 40), (10, 1, 3), {"groups": 5}),
    "volume": ("conv3d", (1, 4, 6, 7, 8), (5, 4, 3, 2, 3), {"padding": 1, "stride": (2, 1, 1)}),
    "upsample": (
        "conv_transpose2d",
        (2, 6, 5, 7),
        (6, 9, 4, 3),
        {"stride": 2, "padding": 1, "output_padding": 1},
    ),
    "grouped upsample": (
        "conv_transpose1d",
        (1, 6, 11),
        (6, 2, 3),
        {"stride": 4, "groups": 2, "dilation": 2},
    ),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_convolutions(name, dtype, tolerance):
    layer, x_shape, weight_shape, options = CONVOLUTIONS[name]
    x, weight = normal(*x_shape, dtype=dtype), normal(*weight_shape, dtype=dtype)
    channels = weight_shape[1] * options.get("groups", 1) if "transpose" in layer else weight_shape[0]
    bias = normal(channels, dtype=dtype)
    expected = getattr(functional, layer)(wide(x), wide(weight), wide(bias), **options).relu()

    def build(x, weight=weight):
        return mg.nn.relu(getattr(mg.nn, layer)(x, weight, bias, **options))

    assert_close(run(build, x), expected, tolerance)
    assert_close(run(build, x, weight), expected, tolerance)
