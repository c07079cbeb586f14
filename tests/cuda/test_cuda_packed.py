"""Products with packed weights, beside float64 arithmetic on the weights' values."""

import numpy as np
import pytest
import torch
from cuda_helpers import assert_close, check_packed, normal, run

import mpsgraph as mg
from ops.packed_formats import CASES, sample

pytestmark = pytest.mark.gpu
HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32


def weight_of(data, x, format):
    return mg.nn.dequantize(x.graph.constant(data), format=format, dtype=x.dtype)


@pytest.mark.parametrize(("rows", "dtype"), [(1, SINGLE), (3, HALF), (19, HALF), (40, BRAIN)])
@pytest.mark.parametrize("format", CASES)
def test_each_packed_format(format, rows, dtype):
    check_packed(format, rows, 768, 44, dtype)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block", "zeros"),
    [
        (1, 9248, 1027, 32, "uint8"),
        (1, 16416, 700, 32, "uint8"),
        (1, 64, 150001, 32, "uint8"),
        (2, 4320, 2300, 96, "uint8"),
        (3, 96, 9, 16, "float16"),
        (4, 4128, 4300, 4128, "uint8"),
        (8, 2080, 68, 8, "uint8"),
        (30, 160, 4100, 32, "uint8"),
        (100, 1024, 131, 128, "float16"),
        (130, 2400, 263, 160, "uint8"),
        (300, 160, 264, 32, "uint8"),
    ],
)
def test_packed_weights_with_parameters(rows, depth, columns, block, zeros):
    rng, shape = np.random.default_rng(0), (columns, depth // block)
    parts = rng.random(shape).astype("float16"), rng.integers(0, 16, shape).astype(zeros), 0.25 * (rows % 2)
    check_packed("u4", rows, depth, columns, HALF, parts)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_one_row_keeps_the_precision_of_float32(scale):
    data, values = sample("u4", (40, 256))
    x = normal(1, 256) * scale
    x[0, 64:96] = 0

    def layer(x):
        return x @ mg.nn.dequantize(x.graph.constant(data), format="u4").mT

    assert_close(run(layer, x), x.double() @ torch.from_numpy(values).double().T)
    for spoiler in torch.inf, torch.nan:
        x[0, 70] = spoiler
        assert not run(layer, x).isfinite().any()


@pytest.mark.parametrize("largest", [2**-8, 1, 2**16])
def test_few_rows_of_halves_keep_16_bits_of_their_largest(largest):
    """Weight row i picks term i, and the largest term has the mantissa that leaves the least room."""
    x = normal(2, 64).clamp(-1, 1) * largest / 64
    x[:, ::32] = torch.tensor([[1], [-1]]) * largest * (1 - 2**-11)
    x = x.to(HALF)
    got = run(lambda x: x @ weight_of(np.eye(64, dtype=np.uint8), x, "u8").mT, x)
    torch.testing.assert_close(got.double(), x.double(), rtol=0, atol=largest * 2**-15)


def test_an_infinity_stays_in_its_row():
    (data, values), x = sample("gguf:q4_0", (40, 256)), normal(3, 256, dtype=HALF) / 256
    x[1, 70] = torch.inf
    got = run(lambda x: x @ weight_of(data, x, "gguf:q4_0").mT, x)
    assert not got[1].isfinite().any()
    assert_close(got[::2], x[::2].double() @ torch.from_numpy(values).double().T)


@pytest.mark.parametrize("rows", [1, 4, 24])
def test_projections_of_one_input_overlap_safely(rows):
    """The later ones start before the first has ended, and every round writes x to the same memory."""
    sizes = {"gguf:q4_0": 1024, "gguf:q4_k": 2048, "gguf:q8_0": 1024}
    samples = {format: sample(format, (columns, 1024)) for format, columns in sizes.items()}
    gains = {format: float(np.abs(values).mean() * 64) for format, (_, values) in samples.items()}

    def layers(x, xp, weight):
        for _ in range(6):
            first, second, third = (x @ weight(format, x).mT / gains[format] for format in sizes)
            x = xp.tanh(x + first * second[:, 512:1536] + third)
        return x

    x = normal(rows, 1024, dtype=HALF) / 64
    got = run(lambda x: layers(x, mg, lambda format, x: weight_of(samples[format][0], x, format)), x)
    assert_close(
        got, layers(x.double(), torch, lambda format, _: torch.from_numpy(samples[format][1]).double())
    )


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("rows", "dtype"), [(1, HALF), (5, SINGLE), (33, HALF)])
def test_a_fed_weight_that_ends_within_a_vector(rows, dtype):
    (data, values), x = sample("gguf:q5_0", (37, 96)), normal(rows, 96, dtype=dtype) / 96
    got = run(
        lambda x, codes: x @ mg.nn.dequantize(codes, format="gguf:q5_0", dtype=x.dtype).mT,
        x,
        torch.from_numpy(data),
    )
    assert_close(got, x.double() @ torch.from_numpy(values).double().T)
