"""What a mask hides from attention does not reach the result, whatever it holds."""

import ml_dtypes
import numpy as np
import pytest

import mpsgraph as mg

rng = np.random.default_rng(0)
KEYS = 21
TOLERANCES = {np.float32: 1e-5, np.float16: 1e-2, ml_dtypes.bfloat16: 6e-2}


def operands(queries, dtype, heads=2):
    shapes = (2, heads, queries, 16), (2, 2, KEYS, 16), (2, 2, KEYS, 16)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def over_visible_keys(q, k, v, keep):
    """Each query in turn, on only the keys that it sees."""
    keep = np.broadcast_to(keep, (*q.shape[:3], KEYS))
    result = np.zeros(q.shape)
    for batch, head, row in np.ndindex(q.shape[:3]):
        seen = batch, head * k.shape[1] // q.shape[1], keep[batch, head, row]
        if seen[2].any():
            with np.errstate(invalid="ignore"):
                scores = k[seen].astype(float) @ q[batch, head, row].astype(float) / 4
                weights = np.exp(scores - scores.max())
                result[batch, head, row] = (weights[:, None] * v[seen].astype(float)).sum(0) / weights.sum()
    return result


def run(device, formula, *arrays, **options):
    g = mg.Graph()
    result = formula(*(g.placeholder(a.shape, a.dtype) for a in arrays))
    return g.compile(result, device=device, **options)(*arrays).numpy().astype(float)


def fused(q, k, v, keep):
    return mg.nn.scaled_dot_product_attention(q, k, v, attn_mask=keep, enable_gqa=True)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize("garbage", ["nan", "inf", "largest"])
def test_keys_that_no_query_sees(device, dtype, queries, garbage):
    q, k, v = operands(queries, dtype, heads=4)
    keep = np.ones((2, 1, 1, KEYS), bool)
    keep[0, ..., :2] = keep[0, ..., 9] = keep[1, ..., 5:] = False
    for x in (k, v):
        x[np.broadcast_to(~keep[:, :, 0], x.shape[:3])] = (
            ml_dtypes.finfo(dtype).max if garbage == "largest" else float(garbage)
        )
    expected = over_visible_keys(q, k, v, keep)
    np.testing.assert_allclose(run(device, fused, q, k, v, keep), expected, atol=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mask", ["causal", (1, 1, 9, KEYS), (2, 4, 9, KEYS), (1, 4, 1, KEYS)], ids=str)
def test_keys_that_only_some_queries_see(device, dtype, mask):
    q, k, v = operands(9, dtype, heads=4)
    k[0, 0, 3, 1], v[0, 1, 4, 2], v[1, 0, 6, 5], v[1, 1, 8, 0] = np.nan, np.nan, np.inf, -np.inf
    if mask == "causal":
        keep = np.tri(9, KEYS, dtype=bool)
        actual = run(
            device,
            lambda *x: mg.nn.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True),
            q,
            k,
            v,
        )
    else:
        keep = rng.random(mask) < 0.5
        keep[0, 0, 0] = False
        actual = run(device, fused, q, k, v, keep)
    np.testing.assert_allclose(actual, over_visible_keys(q, k, v, keep), atol=TOLERANCES[dtype])


@pytest.mark.parametrize("precision", [None, "float16"])
@pytest.mark.parametrize("fill", [-np.inf, float(np.finfo(np.float32).min)])
@pytest.mark.parametrize("garbage", [np.nan, np.inf, 1e37])
def test_a_fill_replaces_the_score(device, precision, fill, garbage):
    q, k, v = operands(3, np.float32)
    keep = np.arange(KEYS) % 4 > 0
    k[:, :, ~keep] = garbage

    def formula(q, k, v, keep):
        return mg.nn.softmax(mg.where(keep, q @ k.mT / 4, fill), axis=-1) @ v

    actual = run(device, formula, q, k, v, keep, precision=precision)
    np.testing.assert_allclose(actual, over_visible_keys(q, k, v, keep), atol=1e-2 if precision else 1e-5)


def test_a_row_that_a_finite_fill_covers_takes_the_mean(device):
    q, k, v = operands(3, np.float32)
    k[:] = np.nan
    keep = np.zeros((3, KEYS), bool)
    actual = run(
        device,
        lambda q, k, v, keep: mg.nn.softmax(mg.where(keep, q @ k.mT, -3e38), axis=-1) @ v,
        q,
        k,
        v,
        keep,
    )
    np.testing.assert_allclose(actual, np.broadcast_to(v.mean(2, keepdims=True), q.shape), atol=1e-5)


@pytest.mark.parametrize("queries", [3, 40])
def test_the_lowest_float16_swallows_large_scores(device, queries):
    q, k, v = operands(queries, np.float16)
    keep = np.ones((queries, KEYS), bool)
    mask = np.zeros((queries, KEYS), np.float16)
    mask[1] = np.finfo(np.float16).min
    q[:, :, 1] *= 100
    expected = over_visible_keys(q, k, v, keep)
    expected[:, :, 1] = v.astype(float).mean(2)
    np.testing.assert_allclose(run(device, fused, q, k, v, mask), expected, atol=TOLERANCES[np.float16])


def test_a_weight_of_zero_hides_a_huge_value_in_unfused_attention(device):
    scores, values = np.float32([[0, -np.inf]]), np.float32([[2], [1e30]])
    assert run(device, lambda s, v: mg.nn.softmax(s, axis=-1) @ v, scores, values).item() == 2


def test_the_decomposition_hides_them_too():
    q, k, v = operands(5, np.float64)
    k[:, 0, 3], v[:, 1, 2, 7] = np.nan, np.inf
    keep = np.tri(5, KEYS, dtype=bool)
    np.testing.assert_allclose(run("cpu", fused, q, k, v, keep), over_visible_keys(q, k, v, keep), atol=1e-12)
