"""The kernels that work in tiles, at sizes that end anywhere within one. Each seed draws one case."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cuda_helpers import assert_close, check, check_packed, normal, run

import mpsgraph as mg
from mpsgraph import _core
from ops.packed_formats import CASES

pytestmark = pytest.mark.gpu
HALVES = torch.float16, torch.bfloat16


@pytest.fixture(params=range(30))
def draw(request, monkeypatch):
    """Steps take our own kernels, and every third case uses the instructions of GPUs before Hopper."""
    monkeypatch.setenv("MPSGRAPH_CUDA_TUNING", "0")
    monkeypatch.setenv("MPSGRAPH_CUDA_PORTABLE", str(int(request.param % 3 == 0)))
    return random.Random(request.param)


def size(draw, most, multiple=1):
    """As likely to be small as large."""
    return int((most / multiple + 1) ** draw.random()) * multiple


def test_linear(draw):
    dtype, across = draw.choice(HALVES), draw.random() < 0.5
    rows, depth = size(draw, 20000), size(draw, 2500, draw.choice([4, 8]))
    columns = size(draw, 400, draw.choice([1, 2, 8]))
    weight = normal(columns, depth, dtype=dtype) / depth**0.5
    check(
        lambda nn, x, w, bias: nn.silu(x @ w + bias if across else nn.linear(x, w, bias)),
        normal(rows, depth, dtype=dtype),
        weight.T.contiguous() if across else weight,
        normal(columns, dtype=dtype),
    )


@pytest.mark.parametrize("kind", ["dense", "narrow groups", "depthwise", "transposed"])
def test_convolution(draw, kind):
    dtype, most_axes = draw.choice(HALVES), 2 if kind == "transposed" else 3
    axes = 2 if kind == "narrow groups" else draw.randint(1, most_axes)
    groups, inputs, outputs = draw.choice([1, 1, 3]), size(draw, 100, draw.choice([1, 4])), size(draw, 150)
    window = [draw.randint(1, 7 - 2 * (axes - 1)) for _ in range(axes)]
    strides, dilations = ([draw.choice([1, 1, 2, 3]) for _ in window] for _ in range(2))
    if kind == "narrow groups":
        inputs = outputs = draw.choice([4, 8, 16])
        groups, dilations = draw.randint(1, 3) * 64 // inputs, [1, 1]
        window, strides = [draw.randint(1, 3) for _ in window], [draw.randint(1, 2) for _ in window]
    elif kind == "depthwise":
        groups, inputs, outputs = size(draw, 100, draw.choice([1, 8])) + 1, 1, draw.choice([1, 1, 2, 3])
    elif kind == "transposed":
        groups, dilations, window = 1, [1] * axes, [stride * draw.randint(1, 2) for stride in strides]
    reach = [(taps - 1) * dilation for taps, dilation in zip(window, dilations, strict=True)]
    image = [each + size(draw, 2000 ** (1 / axes)) for each in reach]
    options = {"stride": strides, "dilation": dilations, "groups": groups}
    options["padding"] = [draw.randint(0, each) for each in reach]
    shape = (inputs, outputs) if kind == "transposed" else (groups * outputs, inputs)
    function = f"conv{'_transpose' * (kind == 'transposed')}{axes}d"
    check(
        lambda nn, x, w, bias: nn.silu(getattr(nn, function)(x, w, bias, **options)),
        normal(draw.randint(1, 3), groups * inputs, *image, dtype=dtype),
        normal(*shape, *window, dtype=dtype) / (inputs * np.prod(window)) ** 0.5,
        normal(groups * outputs, dtype=dtype),
    )


def test_packed_product(draw):
    format = draw.choice(list(CASES))
    depth = size(draw, 3000, max(_core.block_formats()[format][0], draw.choice([8, 32, 32])))
    check_packed(
        format, size(draw, 100), depth, size(draw, 300_000 // depth), draw.choice([*HALVES, torch.float32])
    )


def test_packed_product_of_few_rows(draw):
    format, block = draw.choice(["u2", "u4", "i4", "u8", "i8"]), size(draw, 300, 16)
    depth = size(draw, 12_000, math.lcm(block, 32))
    columns, rng = size(draw, 10_000_000 // depth), np.random.default_rng(depth)
    parts = (
        rng.random((columns, depth // block)).astype(draw.choice(["float16", "float32"])) for _ in range(3)
    )
    check_packed(format, draw.randint(1, 4), depth, columns, draw.choice([*HALVES, torch.float32]), (*parts,))


def test_attention_over_ranges(draw):
    dtype, features, key_heads = draw.choice(HALVES), size(draw, 256, 8), draw.randint(1, 3)
    queries, keys, heads = size(draw, 300), size(draw, 1500, 2), key_heads * draw.choice([1, 3, 4])
    q, k = normal(2, heads, queries, features, dtype=dtype), normal(2, key_heads, keys, features, dtype=dtype)
    starts = torch.tensor([[draw.randrange(keys) for _ in range(queries)] for _ in range(2)])
    ends, mask = (starts + size(draw, keys)).clamp(max=keys), normal(2, 1, queries, keys, dtype=dtype)

    def attend(q, k, v, starts, ends, mask):
        return mg.nn.cached_attention(q, k, v, starts=starts, ends=ends, mask=mask)

    places = torch.arange(keys)
    hidden = ((places < starts[..., None]) | (places >= ends[..., None]))[:, None]
    exact = q.double(), k.double(), k.flip(2).double(), mask.double().masked_fill(hidden, -torch.inf)
    expected = F.scaled_dot_product_attention(*exact, enable_gqa=True)
    assert_close(run(attend, q, k, k.flip(2), starts, ends, mask), expected)
