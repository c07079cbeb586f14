"""The CUDA device's products and convolutions, on each of their routes and with what follows them."""

import numpy as np
import pytest
import torch
from cuda_helpers import assert_close, check, compiled, normal, run

import mpsgraph as mg

pytestmark = pytest.mark.gpu
HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype"),
    [
        (5, 24, 8, HALF),
        (70, 200, 77, BRAIN),
        (4100, 328, 520, HALF),
        (9000, 64, 200, BRAIN),
        (33, 4104, 96, HALF),
    ],
)
def test_linear_with_an_activation_and_a_residual(rows, depth, columns, dtype, across):
    weight = normal(*(depth, columns)[:: 1 if across else -1], dtype=dtype) / depth**0.5
    check(
        lambda nn, x, w, bias, other: nn.gelu(x @ w + bias if across else nn.linear(x, w, bias)) + other,
        normal(rows, depth, dtype=dtype),
        weight,
        normal(columns, dtype=dtype),
        normal(rows, columns, dtype=dtype),
    )


# The image, the weight and the options.
CONVOLUTIONS = {
    "stem": ((2, 3, 37, 40), (24, 3, 7, 7), {"stride": 2, "padding": 3}),
    "large": ((8, 32, 50, 47), (72, 32, 3, 3), {"padding": 1}),
    "deep": ((1, 256, 7, 7), (64, 256, 3, 3), {"padding": 1}),
    "pixel": ((3, 40, 9, 9), (21, 40, 1, 1), {}),
    "strided pixel": ((3, 16, 9, 9), (32, 16, 1, 1), {"stride": 2}),
    "dilated line": ((2, 16, 300), (16, 16, 11), {"padding": 15, "dilation": 3}),
    "volume": ((2, 8, 5, 9, 10), (16, 8, 3, 2, 3), {"padding": (1, 0, 1), "stride": (1, 2, 1)}),
    "wide groups": ((2, 64, 11, 12), (48, 32, 3, 3), {"padding": 1, "groups": 2}),
    "narrow groups": ((2, 128, 19, 21), (128, 4, 3, 3), {"padding": 1, "groups": 32}),
    "strided groups": ((3, 64, 15, 14), (64, 16, 3, 3), {"padding": 1, "groups": 4, "stride": 2}),
    "many tiles": ((40, 192, 30, 33), (192, 8, 1, 3), {"padding": (0, 1), "groups": 24}),
    "odd groups": ((2, 6, 8, 9), (10, 3, 3, 3), {"groups": 2}),
    "depthwise": ((8, 96, 42, 45), (96, 1, 3, 3), {"padding": 1, "groups": 96}),
    "depthwise 7": ((8, 96, 56, 28), (96, 1, 7, 7), {"padding": 3, "groups": 96}),
    "depthwise strided": ((2, 10, 13, 14), (10, 1, 5, 5), {"padding": 2, "stride": 2, "groups": 10}),
    "depthwise line": ((2, 24, 100), (24, 1, 31), {"padding": 30, "dilation": 2, "groups": 24}),
    "depthwise volume": ((1, 8, 4, 5, 6), (8, 1, 3, 3, 3), {"padding": 1, "groups": 8}),
    "multiplier": ((2, 5, 9, 9), (20, 1, 3, 3), {"padding": 1, "groups": 5}),
    "transposed": ((2, 32, 9, 11), (32, 16, 2, 2), {"stride": 2}),
    "transposed line": ((2, 32, 50), (32, 24, 8), {"stride": 4, "padding": 2}),
    "transposed 4": ((2, 16, 9, 7), (16, 3, 4, 4), {"stride": 2, "padding": 1, "output_padding": (1, 0)}),
    "transposed 3": ((2, 16, 9, 7), (16, 8, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
    "transposed cropped": ((1, 8, 9, 7), (8, 8, 3, 3), {"stride": 2, "padding": 3}),
    "transposed groups": ((2, 16, 4, 5), (16, 4, 2, 2), {"stride": 2, "groups": 2}),
}


def check_convolution(name, dtype, after):
    image, shape, options = CONVOLUTIONS[name]
    is_transposed = name.startswith("transposed")
    function = f"conv{'_transpose' * is_transposed}{len(image) - 2}d"
    channels = shape[1] * options.get("groups", 1) if is_transposed else shape[0]
    # A step before and one after, so that neither side of the convolution is the caller's memory.
    check(
        lambda nn, x, w, bias: -after(nn, getattr(nn, function)(-x, w, bias, **options))[:, 1:],
        normal(*image, dtype=dtype),
        normal(*shape, dtype=dtype) / np.prod(shape[1:]) ** 0.5,
        normal(channels, dtype=dtype),
    )


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_of_halves(name):
    check_convolution(name, BRAIN if len(name) % 3 == 0 else HALF, lambda nn, y: nn.silu(y))


@pytest.mark.parametrize("dtype", [SINGLE, HALF])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_with_a_relu(name, dtype):
    check_convolution(name, dtype, lambda nn, y: nn.relu(y))


@pytest.mark.parametrize("name", ["narrow groups", "strided groups", "depthwise"])
def test_an_infinity_stays_in_its_group(name, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CUDA_TUNING", "0")
    image, shape, options = CONVOLUTIONS[name]
    x = normal(*image, dtype=HALF)
    x[0, 0, 4, 4] = torch.inf
    check(lambda nn, x, w: nn.conv2d(x, w, **options), x, normal(*shape, dtype=HALF))


def permuted(x, *axes):
    return x.permute(axes) if isinstance(x, torch.Tensor) else mg.permute_dims(x, axes)


def convnext_block(nn, x, taps, up, down, gain):
    y = permuted(nn.conv2d(x, taps, padding=3, groups=32), 0, 2, 3, 1)
    y = nn.linear(nn.gelu(nn.linear(nn.layer_norm(y, (32,)), up)), down) * gain
    return x + permuted(y, 0, 3, 1, 2)


def test_a_channels_last_block_is_four_steps(monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CUDA_TUNING", "0")
    shapes = (2, 32, 9, 10), (32, 1, 7, 7), (128, 32), (32, 128), (32,)
    x, *weights = (normal(*shape, dtype=HALF) / 6 for shape in shapes)

    def two(nn, x, *weights):
        return convnext_block(nn, convnext_block(nn, x, *weights), *weights)

    check(two, x, *weights)
    counts = [
        len(exe.plan(dict.fromkeys(exe.inputs, x.cuda())))
        for layers in (convnext_block, two)
        for exe in [compiled(lambda x, f=layers: f(mg.nn, x, *map(x.graph.constant, weights)), x)]
    ]
    assert counts[1] - counts[0] == 4


@pytest.mark.usefixtures("route")
def test_a_result_and_its_activation_are_both_kept():
    def layers(nn, x, w):
        y = nn.conv1d(x, w, padding=1) + x
        return nn.conv1d(nn.leaky_relu(y, 0.1), w, padding=1) + y

    check(layers, normal(2, 16, 90, dtype=HALF), normal(16, 16, 3, dtype=HALF) / 7)


@pytest.mark.parametrize("shape", [(2, 40, 7, 7), (1, 16, 150, 150), (3, 300, 5, 9)])
def test_pooling_a_channels_last_image(shape):
    x = permuted(normal(*shape, dtype=HALF), 0, 2, 3, 1).contiguous()
    assert_close(run(lambda x: mg.mean(x + 1, axis=(1, 2)), x), (x.double() + 1).mean((1, 2)))
    assert torch.equal(run(lambda x: mg.max(x, axis=(1, 2)), x), x.amax((1, 2)))
    assert torch.equal(run(lambda x: permuted(x, 0, 3, 1, 2), x), permuted(x, 0, 3, 1, 2))


def test_choices_are_timed_once_and_kept_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CACHE", str(tmp_path))

    def choices_after(seconds, rows):
        monkeypatch.setenv("MPSGRAPH_CUDA_TUNING", seconds)
        run(mg.matmul, normal(rows, 43), normal(43, 47))
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return {path.stat().st_ino for path in files if path.read_bytes().startswith(b"choice")}

    assert not choices_after("0", 41)
    first = choices_after("5", 41)
    assert len(first) == 1 and choices_after("5", 41) == first
    with pytest.raises(mg.Error, match="MPSGRAPH_CUDA_TUNING"):
        choices_after("soon", 42)


def test_a_profile_times_each_step():
    small, large = normal(8, 8).cuda(), normal(4096, 4096).cuda()
    exe = compiled(lambda a, b: [mg.exp(a), b @ b], small, large)
    feeds = dict(zip(exe.inputs, (small, large), strict=True))
    profile = exe.profile(feeds)
    assert len(profile) == len(exe.plan(feeds)) > 2 and all(entry.seconds > 0 for entry in profile)
    slowest = max(profile, key=lambda entry: entry.seconds)
    assert slowest.step == "matmul (library)" and __file__.rpartition("/")[2] in slowest.source
