"""Layers that keep their activations in bfloat16 or in bytes, against PyTorch in float64."""

import ml_dtypes
import numpy as np
import pytest
import torch
from cpu_helpers import assert_same, compile_for, random, run, steps, whole_numbers
from torch.nn import functional

import mpsgraph as mg

BF16 = ml_dtypes.bfloat16


@pytest.fixture(params=["0", "1"], ids=["widened", "as halves"])
def either_method(request, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CPU_HALVES", request.param)


def wide(array):
    return torch.from_numpy(np.asarray(array).astype(np.float64))


def kernels(function, *arrays):
    return [step for step in steps(function, *arrays) if step != "copy"]


def assert_rounded_once(actual, expected):
    np.testing.assert_allclose(actual.astype(float), expected, rtol=2**-8, atol=1e-5)


LAYERS = {
    "linear": ("linear", (2, 19, 70), (45, 70), {}),
    "one row": ("linear", (1, 64), (130, 64), {}),
    "stem": ("conv2d", (2, 3, 21, 23), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    "strided pointwise": ("conv2d", (1, 32, 9, 9), (40, 32, 1, 1), {"stride": 2}),
    "dilated": ("conv1d", (2, 18, 700), (17, 18, 3), {"dilation": 5, "padding": 5}),
    "small groups": ("conv2d", (1, 32, 7, 8), (32, 2, 3, 3), {"groups": 16, "padding": 1}),
    "large groups": ("conv2d", (1, 40, 5, 6), (42, 20, 2, 3), {"groups": 2}),
    "depthwise": ("conv2d", (2, 37, 9, 12), (37, 1, 5, 5), {"groups": 37, "padding": 2, "stride": (1, 2)}),
    "multiplier": ("conv1d", (2, 6, 40), (12, 1, 3), {"groups": 6}),
    "volume": ("conv3d", (1, 5, 4, 5, 6), (7, 5, 2, 3, 3), {"padding": 1}),
    "upsample": ("conv_transpose2d", (2, 6, 5, 7), (6, 9, 4, 3), {"stride": 2, "padding": 1}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_bfloat16_layer_is_one_step_that_rounds_once(name, monkeypatch):
    layer, x_shape, weight_shape, options = LAYERS[name]
    x, weight = random(x_shape, BF16), random(weight_shape, BF16, seed=1)
    x.flat[x.size // 2] = np.nan
    bias = random(weight_shape["transpose" in layer], BF16, seed=2)
    sums = getattr(functional, layer)(wide(x), wide(weight), wide(bias), **options)
    other = random(tuple(sums.shape), BF16, seed=3)

    def function(x, other):
        return mg.nn.relu(getattr(mg.nn, layer)(x, weight, bias, **options) + other)

    for setting in "01":
        monkeypatch.setenv("MPSGRAPH_CPU_HALVES", setting)
        assert_rounded_once(run(function, x, other), (sums + wide(other)).relu())
    assert [step.partition("+")[2] for step in kernels(function, x, other)] == ["add+relu"]


@pytest.mark.usefixtures("either_method")
def test_sums_that_are_cast_to_float32_are_not_rounded():
    x, weight = whole_numbers((5, 4000), BF16) + BF16(1), whole_numbers((4000, 33), BF16, seed=1) + BF16(1)
    assert_same(run(lambda x: mg.astype(x @ weight, mg.float32), x), x.astype("f") @ weight.astype("f"))


@pytest.mark.usefixtures("either_method")
def test_precision_keeps_biases_and_a_residual_stream_in_float32():
    """The operands are exact in bfloat16, so only a rounding elsewhere could show."""
    x, weight, bias = whole_numbers((9, 40)), whole_numbers((40, 40), seed=1), random(40)
    stream = random((9, 40), seed=2)

    def function(x, stream):
        total = mg.nn.linear(x, weight, bias) + mg.tanh(stream)
        return [total, total @ weight]

    total, _ = run(function, x, stream, precision="bfloat16")
    assert_same(total, x @ weight.T + bias + np.tanh(stream), atol=1e-5)


@pytest.mark.usefixtures("either_method")
def test_precision_rounds_a_leaky_relu_once():
    x, weight, bias = whole_numbers((9, 40)), whole_numbers((40, 40), seed=1), random(40)
    identity = np.eye(40, dtype=np.float32)

    def function(x):
        return mg.nn.leaky_relu(mg.nn.linear(x, weight, bias), 0.1) @ identity

    expected = functional.leaky_relu(torch.from_numpy(x @ weight.T + bias), 0.1).bfloat16().float()
    assert_same(run(function, x, precision="bfloat16"), expected.numpy())
    plan = compile_for(function, x, precision="bfloat16").profile({"x0": x})
    assert "linear+bias+leaky_relu" in [entry.step for entry in plan]


@pytest.mark.usefixtures("either_method")
def test_a_product_of_two_bfloat16_inputs():
    a, b = random((150, 37), BF16), random((37, 50), BF16, seed=1)
    assert_rounded_once(run(lambda a, b: a @ b, a, b), wide(a) @ wide(b))


@pytest.mark.parametrize("masking", ["none", "causal", "padding"])
@pytest.mark.parametrize("features", [64, 20, 7])
@pytest.mark.usefixtures("either_method")
def test_bfloat16_attention(masking, features):
    q, k, v = (random((2, 70, heads, features), BF16, seed) for seed, heads in enumerate((4, 2, 2)))
    mask = np.arange(70) < np.array([70, 9]).reshape(2, 1, 1, 1) if masking == "padding" else None
    options = {"is_causal": masking == "causal", "enable_gqa": True}
    heads = [wide(array).transpose(1, 2) for array in (q, k, v)]
    expected = functional.scaled_dot_product_attention(
        *heads, None if mask is None else torch.from_numpy(mask), **options
    )
    if masking == "padding":
        k[1, 20], v[1, 30] = np.nan, np.inf

    def function(*tensors):
        heads = [mg.permute_dims(tensor, (0, 2, 1, 3)) for tensor in tensors]
        return mg.nn.scaled_dot_product_attention(*heads, mask, **options)

    # The weights of the values are rounded too.
    np.testing.assert_allclose(run(function, q, k, v).astype(float), expected, rtol=2**-8, atol=2**-7)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_precision_keeps_one_half_copy_of_a_weight(precision, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CPU_HALVES", "1")
    x, matrix, filters = random((1, 500, 9)), random((600, 600)) / 25, random((600, 500, 1)) / 25
    graph = mg.Graph()
    hidden = mg.nn.conv1d(graph.placeholder((1, 500, "length"), mg.float32), filters)
    y = mg.matrix_transpose(hidden) @ matrix
    before = mg.stats()["bytes_allocated"]
    exe = graph.compile(y, device="cpu", precision=precision)
    for length in (9, 4):
        expected = functional.conv1d(wide(x[..., :length]), wide(filters)).mT @ wide(matrix)
        np.testing.assert_allclose(exe(x[..., :length]), expected, atol=0.03)
    # Where float16 has no instructions, filters are packed as float32.
    packed = matrix.nbytes / 2 + filters.nbytes / (2 if precision == "bfloat16" else 1)
    assert mg.stats()["bytes_allocated"] - before < 1.2 * packed


class Quantized:
    """The ops of a quantised model, on our tensors or on PyTorch's. Scales are powers of two, so that every
    rounding has one right answer."""

    def __init__(self, dtype, graph=None):
        self.dtype, self.graph = dtype, graph
        self.nn = mg.nn if graph else functional
        self.lowest = np.iinfo(dtype).min

    def codes(self, x, scale, zero):
        xp = mg if self.graph else torch
        codes = xp.clip(xp.round(x / scale) + (zero + self.lowest), self.lowest, self.lowest + 255)
        return mg.astype(codes, self.dtype) if self.graph else codes

    def reals(self, codes, scale, zero):
        return ((mg.astype(codes, mg.float32) if self.graph else codes) - (zero + self.lowest)) * scale

    def rounded(self, x, scale, zero):
        return self.reals(self.codes(x, scale, zero), scale, zero)

    def conv(self, x, shape, zero=0, **options):
        codes, bias = random(shape, np.int8, seed=sum(shape)), whole_numbers(shape[0]) / 8
        scales = np.float32(2.0 ** -(8 + np.arange(shape[0]) % 3)).reshape(-1, 1, 1, 1)
        if self.graph:
            weight = (mg.astype(self.graph.constant(codes), mg.float32) - zero) * scales
            return mg.nn.conv2d(x, weight, bias, **options)
        return functional.conv2d(x, (wide(codes) - zero) * wide(scales), wide(bias), **options)

    def network(self, image):
        x = self.rounded(self.nn.relu(self.conv(self.reals(image, 2**-6, 120), (24, 3, 3, 3))), 2**-5, 0)
        skipped = self.rounded(self.nn.max_pool2d(x, 3, 2, 1), 2**-5, 0)
        x = self.rounded(self.conv(skipped, (48, 24, 1, 1), zero=3), 2**-4, 131)
        x = self.rounded(self.conv(x, (48, 1, 3, 3), zero=-7, groups=48, padding=1), 2**-4, 77)
        x = self.rounded(self.conv(x, (24, 4, 3, 3), groups=12, padding=1), 2**-3, 101)
        x = self.rounded(self.nn.relu(x + skipped), 2**-4, 5)
        return self.codes(self.conv(x, (10, 12, 2, 2), zero=9, groups=2), 2**-2, 127)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_quantised_network_stays_in_bytes(dtype):
    image = random((2, 3, 19, 22), dtype)

    def function(image):
        return Quantized(dtype, image.graph).network(image)

    assert_same(run(function, image), Quantized(dtype).network(wide(image)).numpy().astype(dtype))
    assert kernels(function, image) == [
        "integer conv+relu+quantize",
        "max_pool",
        "integer conv+quantize",
        "integer conv+quantize",
        "integer conv+round+add+relu+quantize",
        "integer conv+quantize",
    ]


@pytest.mark.parametrize(("scale", "zero", "is_alike"), [(0.25, 9, True), (0.5, 9, False), (0.25, 8, False)])
@pytest.mark.parametrize("move", ["none", "transpose", "join", "pool"])
def test_codes_that_are_only_moved(scale, zero, is_alike, move):
    codes = random((1, 4, 6, 6), np.uint8)

    def function(codes):
        ops = Quantized(np.uint8, getattr(codes, "graph", None))
        x, xp = ops.reals(codes, 0.25, 9), mg if ops.graph else torch
        if move == "pool":
            x = ops.nn.max_pool2d(x, 2)
        return ops.codes({"transpose": x.mT, "join": xp.concat([x, x], axis=1)}.get(move, x), scale, zero)

    assert_same(run(function, codes), function(wide(codes)).numpy().astype(np.uint8))
    plan = compile_for(function, codes).profile({"x0": codes})
    assert any("quantize" in entry.step for entry in plan) != is_alike
