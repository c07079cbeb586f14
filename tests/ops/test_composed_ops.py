"""Functions that the builder composes keep their accuracy at extreme values, and their memory small."""

import gc

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import _ops

torch = pytest.importorskip("torch")
F = torch.nn.functional
RNG = np.random.default_rng(0)


def compiled(function, arrays, device, symbolic=False):
    graph = mg.Graph()
    inputs = [graph.placeholder([None] * x.ndim if symbolic else x.shape, x.dtype) for x in arrays]
    return graph.compile(function(*inputs), device=device)


def evaluate(function, *arrays, device="cpu", symbolic=False):
    return np.array(compiled(function, arrays, device, symbolic)(*arrays))


@pytest.mark.parametrize(
    ("dtype", "offset", "spread"),
    [
        ("f4", 1e6, 1),
        ("f4", 0, 1e30),
        ("f4", 1e37, 1e36),
        ("f4", 0, 1e-30),
        ("f2", 3e4, 1e3),
        ("f2", 0, 1e-4),
    ],
)
def test_deviations_and_lengths_far_from_one(device, dtype, offset, spread):
    x = (offset + spread * RNG.standard_normal((2, 300))).astype(dtype)
    exact, tolerance = x.astype(np.float64), 8 * np.finfo(dtype).eps
    deviation = evaluate(lambda x: mg.std(x, axis=1, correction=1), x, device=device)
    assert deviation.dtype == x.dtype
    np.testing.assert_allclose(deviation, exact.std(axis=1, ddof=1), tolerance)
    length = evaluate(lambda x: _ops.vector_norm(x[:, :3], 1, False), x, device=device)
    np.testing.assert_allclose(length, np.linalg.norm(exact[:, :3], axis=1), tolerance)


def test_a_variance_that_fits_though_its_sum_does_not(device):
    x = np.float32([1e19, -1e19] * 100)
    np.testing.assert_allclose(evaluate(mg.var, x, device=device), 1e38, 1e-6)


def test_a_deviation_of_huge_doubles():
    np.testing.assert_allclose(evaluate(mg.std, np.array([1e300, -1e300])), 1e300, 1e-15)


def training_batch_norm(x):
    return mg.nn.batch_norm(x, None, None, training=True, eps=1e-12)


@pytest.mark.parametrize("function", [mg.var, mg.std, training_batch_norm])
def test_flat_values_give_zero(device, function):
    x = np.broadcast_to(np.float32([1234.567, 0.1, 3e30])[:, None], (3, 3, 257)).copy()
    axes = {} if function is training_batch_norm else {"axis": (0, 2)}
    assert not evaluate(lambda x: function(x, **axes), x, device=device).any()


def test_batch_statistics_of_huge_values(device):
    x = RNG.standard_normal((4, 2, 5)).astype(np.float32)
    expected = F.batch_norm(torch.from_numpy(x), None, None, training=True, eps=1e-12)
    np.testing.assert_allclose(evaluate(training_batch_norm, x * 1e30, device=device), expected, atol=1e-5)


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(("dtype", "huge"), [("f4", 1e30), ("f2", 1e4)])
def test_groups_that_are_flat_huge_or_far_from_zero(device, dtype, huge, symbolic):
    noise = RNG.standard_normal((2, 333))
    x = np.concatenate([np.full_like(noise, 1234.567), noise * huge, noise + 1000])[None].astype(dtype)
    result = evaluate(lambda x: mg.nn.group_norm(x, 3, eps=1e-12), x, device=device, symbolic=symbolic)
    expected = F.group_norm(torch.from_numpy(x).double(), 3, eps=1e-12).numpy()
    assert not result[:, :2].any()
    np.testing.assert_allclose(result[:, 2:], expected[:, 2:].astype(dtype), 1e-3, 1e-3, strict=True)


@pytest.mark.parametrize("norm_type", [1, 2, 9])
def test_half_embeddings_are_limited_without_overflow(device, norm_type):
    weight = np.float16([[30000, -40000, 50000], [0.1, 0.2, 0.3], [0, 0, 0]])
    options = {"max_norm": 2.0, "norm_type": norm_type}
    rows = evaluate(lambda w: mg.nn.embedding([0, 1, 2], w, **options), weight, device=device)
    expected = F.embedding(torch.arange(3), torch.tensor(weight).double(), **options)
    np.testing.assert_allclose(rows, expected.numpy().astype(np.float16), 1e-3, strict=True)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nearest_interpolation_settles_ties_as_pytorch_does(mode, dtype):
    sizes = [(14, 222), (26, 46), (2, 49), (6, 47), (14, 19), (20, 6), (26, 64)]
    factors = [(100, 1.3), (16, 1.3), (45, 0.6), (33, 2.2)]
    for name, cases in (("size", sizes), ("scale_factor", factors)):
        for old, value in cases:
            x, options = np.arange(old, dtype=dtype)[None, None], {name: value, "mode": mode}
            result = evaluate(lambda x, options=options: mg.nn.interpolate(x, **options), x)
            np.testing.assert_array_equal(result, F.interpolate(torch.from_numpy(x), **options), str(options))


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(
    "window", [((5, 7), (1, 2), (2, 3), 1), ((1, 6), 3, 0, (1, 2)), (1, 2, 0, 1), (3, 2, 1, 2, True)], ids=str
)
def test_the_first_maximum_of_a_window(device, window, symbolic):
    x = RNG.choice(np.float32([-1, 0, 1, 2, 3]), (2, 2, 12, 15))
    values, indices = F.max_pool2d(torch.from_numpy(x), *window, return_indices=True)
    options = {"device": device, "symbolic": symbolic}
    found = evaluate(lambda x: mg.nn.max_pool2d(x, *window, return_indices=True)[1], x, **options)
    np.testing.assert_array_equal(found, indices)
    peaks = evaluate(lambda x: mg.nn.max_pool2d(x, *window), x.astype(np.int32), **options)
    np.testing.assert_array_equal(peaks, values)


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(
    "equation",
    ["bi,cj,ij->bc", "ai,bj,ck,ijk->abc", "ab,cd,ef,bc,de->af", "ab,cd,ef,gh,bc,de,fg,hi->ai", "ia,ja,j->i"],
)
def test_einsum_makes_no_needless_outer_product(equation, symbolic):
    terms = equation.partition("->")[0].split(",")
    extents = {"i": 400, "j": 400, "a": 8} if equation.startswith("ia") else {}
    arrays = [RNG.standard_normal([extents.get(label, 24) for label in term]) for term in terms]
    gc.collect()
    before = mg.stats()["bytes_allocated"]
    executable = compiled(lambda *inputs: mg.einsum(equation, *inputs), arrays, "cpu", symbolic)
    result = np.array(executable(*arrays))
    assert mg.stats()["bytes_allocated"] - before < 4 * sum(x.nbytes for x in (*arrays, result)) + 2**17
    np.testing.assert_allclose(result, np.einsum(equation, *arrays, optimize=True), 1e-9, 1e-6)
