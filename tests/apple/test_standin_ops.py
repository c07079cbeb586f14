"""The stand-in's ops against PyTorch and Apple's headers, and each abort and wrong answer that it plays."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from .standin.python.apple_standin.dtypes import CODES, dtype_of
from .standin.python.apple_standin.registry import OPS, Abort, Run, blank
from .standin.python.apple_standin.server import apply

F32, NAN, INF = CODES["float32"], np.nan, np.inf


def call(prefix, *arguments, run=None):
    """Call the op with the shortest selector that starts with `prefix`."""
    return apply(run or Run(), min((s for s in OPS if s.startswith(prefix)), key=len), *arguments)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def noise(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def window(**fields):
    axes = {f"{name}{axis}": 1 for name in ("strideIn", "dilationRateIn") for axis in "XYZ"}
    pads = {f"padding{side}": 0 for side in ("Left", "Right", "Top", "Bottom", "Front", "Back", "Style")}
    return {**axes, **pads, "groups": 1, "dataLayout": 0, "weightsLayout": 2, **fields}


SQUARE = np.arange(9, dtype=np.float32).reshape(3, 3)
VALUES = [
    ("division", (ints(7, -7, 7), ints(2, 2, -2)), [3, -3, -3]),
    ("modulo", (ints(7, -7), ints(-2, 2)), [1, -1]),
    ("rint", (floats(0.5, 1.5, -2.5),), [0, 2, -2]),
    ("maximumWithPrimary", (floats(NAN), floats(1)), [1]),
    ("maximumWithNaN", (floats(NAN), floats(1)), [NAN]),
    ("reductionMaximumWith", (floats(1, NAN), [0]), [1]),
    ("reductionSum", (SQUARE, [1]), [[3], [12], [21]]),
    ("cumulativeSum", (ints(1, 2, 3), 0, True, True), [5, 3, 0]),
    ("argSort", (floats(1, 3, 1, 2), 0, True), [1, 3, 0, 2]),
    ("softMax", (floats(-INF, -INF), 0), [NAN, NAN]),
    ("constantWithScalar", (float(2**53 + 1), CODES["int64"]), 2**53),
    ("coordinate", (0, [3, 2]), [[0, 0], [1, 1], [2, 2]]),
    ("concat", ([ones(1, 1), SQUARE[:1]], 0), [[1, 1, 1], [0, 1, 2]]),
    ("reinterpret", (np.array([2**32 + 5]), CODES["int32"]), [5, 1]),
    ("sliceTensor", (SQUARE, [-1, 2], [9, 0], [1, -1]), [[8, 7]]),
    ("pad", (floats(1, 2, 3), 1, [2], [1], 0.0), [3, 2, 1, 2, 3, 2]),
    ("gatherWith", (SQUARE, ints([2, -1], [3, 1]), 1, 0), [[[r + 2, 0], [0, r + 1]] for r in (0, 3, 6)]),
    ("gatherWith", (SQUARE, ints([2], [0], [1]), 1, 1), [[2], [3], [7]]),
    ("gatherWith", (ints(2**24 + 1), ints(0), 0, 0), [2**24]),
    ("scatterWith", (ints(0, 0), ints(2**24 + 1, 5), ints(0, -1), 0, 6), [2**24, 0]),
    ("scatterWith", (SQUARE[:1], floats([5, 7]), ints(2, 2), 1, 2), [[0, 1, 70]]),
    (
        "dequantize",
        (np.array([[1, 2, 3, 4]], np.int8), floats([1, 10]), np.array([[0, 1]], np.int8), F32),
        [[1, 2, 20, 30]],
    ),
]


@pytest.mark.parametrize(("prefix", "arguments", "expected"), VALUES, ids=[case[0] for case in VALUES])
def test_documented_values(prefix, arguments, expected):
    result = call(prefix, *arguments)
    assert_array_equal(result, np.array(expected, result.dtype), strict=True)
    probed = call(prefix, *arguments, run=Run(probe=True))
    assert (probed.shape, probed.dtype) == (result.shape, result.dtype)


def test_erf():
    x = np.concatenate([np.linspace(-7, 7, 4001), np.logspace(-30, 0, 100), [INF, NAN]]).astype(np.float32)
    assert_allclose(call("erf", x), [math.erf(value) for value in x], rtol=1e-7)


ABORTS = [
    ("addition", (ones(1), ones(1, dtype=np.float16)), "one element type"),
    ("select", (ones(1, dtype=bool), ones(1), ints(1)), "one element type"),
    ("addition", (ones(2), ones(3)), "broadcast"),
    ("floorWith", (np.array([1]),), "no kernel for int64"),
    ("maximumWithNaN", (ints(1), ints(1)), "no kernel"),
    ("reductionMaximumWith", (ones(2, dtype=np.uint8), [0]), "no kernel"),
    ("matrixMul", (ints([1]), ints([1])), "no kernel"),
    ("matrixMul", (ones(1, 1, 1, 1, 1), ones(1, 1)), "ranks 5 and 2"),
    ("reductionSum", (ones(1, 1, 1, 1, 2), [0]), "rank 5"),
    ("cumulativeSum", (ones(2, 1, 1, 1, 1), 0, False, False), "last four"),
    ("argSort", (ones(2, 1, 1, 1, 1), 0, False), "last four"),
    ("broadcast", (ones(1), [65536, 32768]), "too big"),
    ("broadcast", (ones(1), [32768, 32768]), "too big"),
    ("sliceTensor:starts", (ones(2), [1], [1], [1]), "empty"),
    ("constantWithData", (bytes(4), [], F32), "rank 0"),
    ("constantWithData", (bytes(4), [2], F32), "4 bytes"),
    ("reinterpret", (np.float32(1), CODES["int32"]), "rank 0"),
    ("scatterWith", (ones(2), np.float32(1), ints(0), 0, 6), "rank 0"),
    ("cast", (ones(1), 0x10000040), "not a data type"),
    (
        "scaledDotProductAttention",
        (ones(1, 2, 1, 1), ones(1, 1, 1, 1), ones(1, 1, 1, 1), None, 1.0),
        "heads differ",
    ),
]


@pytest.mark.parametrize("probe", [False, True])
@pytest.mark.parametrize(("prefix", "arguments", "message"), ABORTS, ids=[case[0] for case in ABORTS])
def test_aborts(prefix, arguments, message, probe):
    with pytest.raises(Abort, match=message):
        call(prefix, *arguments, run=Run(probe=probe))


def test_a_transposed_bfloat16_weight_aborts_on_macos_27():
    x, weight = (ones(2, 2, dtype=dtype_of(CODES["bfloat16"])) for _ in range(2))
    assert (call("matrixMul", x, weight, run=Run(260000, view_strides={id(weight): [2, 4]})) == 2).all()
    with pytest.raises(Abort, match="transposed view"):
        call("matrixMul", x, weight, run=Run(270000, view_strides={id(weight): [2, 4]}))


@pytest.mark.parametrize(
    ("prefix", "make", "wrong", "right"),
    [
        ("matrixMul", lambda k: (ones(16, k), ones(k, 16)), 32767, 32766),
        ("matrixMul", lambda rank: (ones(*[2] * rank, dtype=np.float16), ones(2, 2, dtype=np.float16)), 3, 2),
        ("pad", lambda rank: (ones(*[1] * (rank - 1), 65536), 0, [0] * rank, [0] * rank, 0.0), 5, 4),
        ("convolution2DWith", lambda n: (ones(1, 1, 1, 1), ones(n, 1, 1, 1), window()), 65537, 65536),
        ("convolution2DWith", lambda n: (ones(1, 1, 1, n), ones(1, 1, 1, 1), window()), 65537, 65536),
        ("convolution2DWith", lambda n: (ones(n, 1, 1, 1), ones(1, 1, 1, 1), window()), 65536, 65535),
        ("convolution2DWith", lambda n: (ones(1, 1, n, 1), ones(1, 1, n, 1), window()), 256, 255),
    ],
)
def test_silently_wrong_cases_are_poisoned(prefix, make, wrong, right):
    assert np.isnan(call(prefix, *make(wrong), run=Run(150000))).all()
    assert np.isfinite(call(prefix, *make(right), run=Run(150000))).all()


def test_strided_convolution_weights_are_poisoned():
    weights = ones(1, 1, 2, 2)
    run = Run(view_strides={id(weights): [4, 8]})
    assert np.isnan(call("convolution2DWith", ones(1, 1, 2, 2), weights, window(), run=run)).all()


READINGS = [
    ("integer_division_floors", "division", (np.int32([-7]), np.int32([2])), [-3], [-4]),
    ("modulo_takes_divisors_sign", "modulo", (floats(-7), floats(2)), [-1], [1]),
    ("sign_drops_nan", "signWith", (floats(NAN),), [NAN], [0]),
    ("sort_reverses_ties", "argSort", (floats(2, 1, 1), 0, False), [1, 2, 0], [2, 1, 0]),
    ("right_shift_drops_sign", "bitwiseRight", (np.int8([-2]), np.int8([1])), [-1], [127]),
    ("cast_to_bool_truncates", "cast", (floats(0.5), CODES["bool"]), [1], [0]),
    (
        "halves_accumulate_in_half",
        "reductionSum",
        (ones(3000, 2, dtype=np.float16), [0]),
        [3000] * 2,
        [2048] * 2,
    ),
    ("no_axes_reduces_all", "reductionSum", (floats(1, 2), []), [1, 2], [3]),
]


@pytest.mark.parametrize(
    ("fact", "prefix", "arguments", "likely", "other"), READINGS, ids=[r[0] for r in READINGS]
)
def test_both_readings(fact, prefix, arguments, likely, other):
    assert_array_equal(call(prefix, *arguments).ravel(), floats(*likely))
    assert_array_equal(call(prefix, *arguments, run=Run(readings=fact)).ravel(), floats(*other))


def test_a_fused_bias_can_be_lost():
    for readings, expected in [("", 3), ("matmul_drops_bias", 2)]:
        run = Run(readings=readings)
        product = call("matrixMul", ones(2, 1, 2), ones(2, 2), run=run)
        assert (call("addition", product, ones(2), run=run) == expected).all()


@pytest.mark.slow
@pytest.mark.parametrize("spatial", [2, 3])
def test_convolution_and_its_transpose_match_pytorch(spatial):
    import torch

    x = torch.tensor(noise(2, 4, *(7, 9, 8)[-spatial:]), requires_grad=True)
    weights = noise(6, 2, *(2, 3, 2)[-spatial:])
    sides = {"paddingLeft": 1, "paddingRight": 2, "paddingBottom": 1, "paddingFront": 2}
    layouts = {"dataLayout": 1, "weightsLayout": 2} if spatial == 2 else {"dataLayout": 8, "weightsLayout": 9}
    descriptor = window(strideInX=2, strideInZ=3, dilationRateInY=2, groups=2, **sides, **layouts)
    padded = torch.nn.functional.pad(x, (1, 2, 0, 1, 2, 0)[: 2 * spatial])
    convolve = getattr(torch, f"conv{spatial}d")
    y = convolve(padded, torch.tensor(weights), None, (3, 1, 2)[-spatial:], 0, (1, 2, 1)[-spatial:], 2)
    y.backward(y.detach())
    source, result, gradient = (t.detach().movedim(1, -1).numpy() for t in (x, y, x.grad))
    assert_allclose(call(f"convolution{spatial}DWith", source, weights, descriptor), result, atol=1e-5)
    if spatial == 2:
        transposed = call(f"convolution{spatial}DData", result, weights, list(source.shape), descriptor)
        assert_allclose(transposed, gradient, atol=1e-4)


@pytest.mark.slow
def test_pooling_and_attention_match_pytorch():
    import torch
    from torch.nn import functional

    x = noise(2, 3, 7, 8)
    pool = window(kernelHeight=3, kernelWidth=2, strideInY=2, paddingTop=1, paddingBottom=1)
    expected = functional.max_pool2d(torch.tensor(x), (3, 2), (2, 1), (1, 0))
    assert_array_equal(call("maxPooling2D", x, pool), expected.numpy())
    expected = functional.avg_pool2d(torch.tensor(x), (3, 2), (2, 1), (1, 0), count_include_pad=False)
    assert_allclose(call("avgPooling2D", x, pool), expected.numpy(), atol=1e-6)

    operands = (x, x[:, :, :5] * 2, x[:, :, 2:] + 1, noise(7, 5))
    operands = [each.astype(np.float16) for each in operands]
    expected = functional.scaled_dot_product_attention(
        *(torch.tensor(x).float() for x in operands), scale=0.3
    )
    selector = "scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:mask"
    assert_allclose(call(selector, *operands, 0.3), expected.numpy(), rtol=2**-11, atol=1e-5)


def test_probing_takes_no_memory():
    huge = blank((30000, 30000), np.float32)
    assert call("erf", call("matrixMul", huge, huge, run=Run(probe=True)), run=Run(probe=True)).strides == (
        0,
        0,
    )
