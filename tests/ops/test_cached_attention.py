"""`cached_attention` at sizes that cross the kernels' tiles, and as a decoder uses it."""

import ml_dtypes
import numpy as np
import pytest
from op_cases.cached_attention import over_ranges

import mpsgraph as mg

rng = np.random.default_rng(0)
BRAIN = ml_dtypes.bfloat16
TOLERANCES = {np.float32: 2e-5, np.float16: 4e-3, BRAIN: 3e-2}


def noise(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def compiled(device, query, keys, values, options=None, **operands):
    g = mg.Graph()
    arrays = {"query": query, "keys": keys, "values": values} | operands
    arguments = {
        name: g.placeholder(a.shape, a.dtype, name) if isinstance(a, np.ndarray) else a
        for name, a in arrays.items()
    }
    exe = g.compile({"y": mg.nn.cached_attention(**arguments)}, device=device, **(options or {}))
    return exe, {name: arrays[name] for name in exe.inputs}


def check(device, query, keys, values, options=None, tolerance=None, **operands):
    exe, feeds = compiled(device, query, keys, values, options, **operands)
    actual = exe.run(feeds)["y"].numpy()
    assert actual.dtype == query.dtype
    with np.errstate(invalid="ignore"):
        expected = over_ranges(query, keys, values, **operands)
    np.testing.assert_allclose(actual.astype(float), expected, 0, tolerance or TOLERANCES[query.dtype.type])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("page_size", [7, 160])
@pytest.mark.parametrize(("queries", "features"), [(1, 64), (2, 256), (5, 128), (70, 48)])
def test_what_lies_outside_the_ranges_is_never_seen(device, dtype, page_size, queries, features):
    count = 480 // page_size
    pages = rng.permutation(2 * count + 1)[1:].reshape(2, count)
    ends = np.array([[471], [130]]) - np.arange(queries)[::-1]
    starts = np.maximum(ends - 333, 9)
    keys, values = (np.full((2 * count + 1, 2, page_size, features), np.nan, dtype) for _ in "kv")
    for b in range(2):
        used = np.arange(starts[b].min(), ends[b].max())
        for cache in (keys, values):
            cache[pages[b, used // page_size], :, used % page_size] = noise(len(used), 2, features)
    query = noise(2, 6, queries, features, dtype=dtype)
    options = {"softcap": 3.0, "sinks": noise(6)} if page_size == 7 else {}
    check(device, query, keys, values, pages=pages, starts=starts, ends=ends, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("queries", [2, 40])
def test_a_nan_reaches_only_the_queries_that_see_it(device, dtype, queries):
    keys, values = noise(1, 2, 300, 16, dtype=dtype), noise(1, 2, 300, 16, dtype=dtype)
    keys[0, 0, 150], values[0, 1, 10] = np.nan, np.nan
    starts = np.linspace(0, 140, queries).astype(int)
    query = noise(1, 4, queries, 16, dtype=dtype)
    check(device, query, keys, values, starts=starts, ends=starts + 140)


@pytest.mark.parametrize("mask_dtype", [np.float32, np.float16])
def test_a_mask_hides_keys_within_the_range(device, mask_dtype):
    keys, values = noise(1, 1, 600, 16), noise(1, 1, 600, 16)
    keep = np.arange(600) % 400 > 200
    keys[:, :, ~keep] = values[:, :, ~keep] = np.nan
    query, mask = noise(1, 2, 1, 16), np.where(keep, 0, np.finfo(mask_dtype).min).astype(mask_dtype)
    exe, feeds = compiled(device, query, keys, values, ends=550, mask=mask)
    expected = over_ranges(query, keys, values, ends=550, mask=keep)
    np.testing.assert_allclose(exe.run(feeds)["y"].numpy(), expected, atol=2e-5)


@pytest.mark.parametrize("queries", [1, 30])
@pytest.mark.parametrize(
    "dtypes",
    [
        (np.float32, np.float16, np.float16),
        (np.float32, BRAIN, np.float32),
        (np.float16, np.float32, np.float32),
        (np.float16, BRAIN, np.float16),
        (BRAIN, BRAIN, np.float32),
    ],
    ids=lambda dtypes: "-".join(np.dtype(dtype).name for dtype in dtypes),
)
def test_each_operand_has_its_own_dtype(device, dtypes, queries):
    query = noise(2, 2, queries, 32, dtype=dtypes[0])
    keys, values = (noise(2, 1, 300, 32, dtype=dtype) for dtype in dtypes[1:])
    check(device, query, keys, values, ends=np.array([[290], [70]]))


def test_limits_are_clamped_and_an_empty_row_gives_zeros(device):
    least, most = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    starts, ends = np.array([[least, 3, 5, most, 0, 9], [most, 3, 2, least, least, 99]])
    operands = noise(1, 2, 6, 16), noise(1, 2, 9, 16), noise(1, 2, 9, 16)
    check(device, *operands, starts=starts, ends=ends, sinks=np.float32([-np.inf, 200]))


@pytest.mark.parametrize("cache_dtype", [np.float64, np.float16])
def test_float64_keeps_its_digits(cache_dtype):
    keys, values = (noise(3, 1, 20, 8, dtype=cache_dtype) for _ in "kv")
    keys[1] = values[1] = keys[2, :, 4] = values[2, :, 4] = np.nan
    options = {"pages": np.array([[2, 0, 1]]), "mask": np.arange(60) != 4, "sinks": noise(2, dtype=float)}
    query = noise(1, 2, 4, 8, dtype=float)
    check("cpu", query, keys, values, tolerance=1e-13, starts=4, ends=np.array([0, 5, 9, 40]), **options)


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_cache_with_its_keys_innermost(queries, dtype):
    keys, values = (noise(4, 2, 24, 50, dtype=dtype).swapaxes(2, 3) for _ in "kv")
    check("cpu", noise(1, 2, queries, 24), keys, values, pages=np.array([[3, 0, 2]]), starts=7, ends=140)


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("queries", [1, 4, 130])
def test_threads_share_out_grouped_heads(threads, queries):
    operands = noise(1, 12, queries, 16), noise(1, 1, 700, 16), noise(1, 1, 700, 16)
    check("cpu", *operands, {"threads": threads}, ends=560 + np.arange(queries))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("group", "features"), [(1, 16), (2, 48), (7, 64)])
def test_decoding_in_parts_depends_on_neither_the_threads_nor_the_batch(dtype, group, features):
    keys = noise(140, 32, 3, features, dtype=dtype).swapaxes(1, 2)
    values = noise(140, 3, 32, 80, dtype=dtype)
    query, pages = noise(4, 3 * group, 1, features), np.stack([rng.permutation(140) for _ in range(4)])
    ends = np.array([[4321], [0], [259], [3]])
    check("cpu", query, keys, values, {"threads": 3}, pages=pages, starts=2, ends=ends)
    together = compiled("cpu", query, keys, values, {"threads": 3}, pages=pages, ends=ends)
    alone = compiled("cpu", query[2:3], keys, values, {"threads": 1}, pages=pages[2:3], ends=ends[2:3])
    np.testing.assert_array_equal(together[0].run(together[1])["y"][2:3], alone[0].run(alone[1])["y"])


def test_decoding_keeps_nan_and_infinite_scores():
    keys, values = noise(1, 4, 600, 16), noise(1, 4, 600, 16)
    keys[0, 0, 300], values[0, 1, 599], keys[0, 2, :256, 0], keys[0, 3, :, 0] = (
        np.nan,
        np.nan,
        -np.inf,
        -np.inf,
    )
    query = abs(noise(1, 4, 1, 16))
    exe, feeds = compiled("cpu", query, keys, values, ends=600)
    y = exe.run(feeds)["y"].numpy()
    assert np.isnan(y[0, :2]).all() and not y[0, 3].any()
    expected = over_ranges(query[:, 2:3], keys[:, 2:3], values[:, 2:3], starts=256, ends=600)
    np.testing.assert_allclose(y[:, 2:3], expected, atol=2e-5)


@pytest.mark.parametrize("page", [3, -4])
def test_a_page_out_of_range_is_a_bounds_error(device, page):
    operands = noise(1, 1, 1, 16), noise(3, 1, 4, 16), noise(3, 1, 4, 16)
    exe, feeds = compiled(device, *operands, ends=8, pages=np.array([[0, page]]))
    with pytest.raises(mg.BoundsError, match=f"index {page} is out of range"):
        exe.run(feeds)["y"].numpy()


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"query": noise(2, 3, 16)}, mg.ShapeError),
        ({"query": noise(2, 3, 3, 16)}, mg.ShapeError),
        ({"query": noise(3, 4, 3, 16)}, mg.ShapeError),
        ({"values": noise(3, 2, 5, 16)}, mg.ShapeError),
        ({"keys": np.ones((2, 2, 5, 16), np.int8)}, mg.DTypeError),
        ({"ends": np.ones(2, int)}, mg.ShapeError),
        ({"ends": np.ones((2, 3, 1), int)}, mg.ShapeError),
        ({"ends": 2.5}, mg.DTypeError),
        ({"pages": np.ones(2, int)}, mg.ShapeError),
        ({"pages": np.ones((3, 1), int)}, mg.ShapeError),
        ({"sinks": noise(2)}, mg.ShapeError),
        ({"mask": noise(4)}, mg.ShapeError),
        ({"softcap": -1.0}, mg.ShapeError),
    ],
)
def test_bad_arguments_are_refused(change, error):
    good = {"query": noise(2, 4, 3, 16), "keys": noise(2, 2, 5, 16), "values": noise(2, 2, 5, 16), "ends": 4}
    with pytest.raises(error, match="cached_attention"):
        compiled("cpu", **good | change)


@pytest.mark.parametrize("cache_dtype", TOLERANCES)
def test_precision_narrows_the_query_and_not_the_cache(device, cache_dtype):
    operands = noise(1, 2, 3, 16), *(noise(1, 2, 77, 16, dtype=cache_dtype) for _ in "kv")
    check(device, *operands, {"precision": "float16"}, 4e-3, ends=50)
    text = compiled(device, *operands, {"precision": "float16"}, ends=50)[0].dump()
    casts = [line for line in text.splitlines() if "mps.cast" in line]
    assert casts and not any("x77x" in line for line in casts)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_decoding_copies_no_cache_and_compiles_once(device, dtype):
    page_count, page_size, steps = 64, 4, 7
    g = mg.Graph()
    query, key, value = (g.placeholder((2, 2, 16), dtype, name) for name in "qkv")
    slots, ends = g.placeholder((2,), mg.int64, "slots"), g.placeholder((2, 1), mg.int64, "ends")
    outputs, views = {}, []
    for name, new in {"keys": key, "values": value}.items():
        cache = g.placeholder((page_count * page_size, 2, 16), dtype, name)
        outputs[name] = mg.scatter_nd(cache, slots[:, None], new)
        views.append(mg.permute_dims(mg.reshape(outputs[name], (-1, page_size, 2, 16)), (0, 2, 1, 3)))
    table = g.placeholder((2, 2), mg.int64, "pages")
    outputs["y"] = mg.nn.cached_attention(query[:, :, None], *views, ends=ends, pages=table)
    exe = g.compile(outputs, device=device)

    garbage = np.full((page_count * page_size, 2, 16), np.nan, dtype)
    caches = {name: mg.TensorData(garbage.copy(), device=device) for name in ("keys", "values")}
    q, k, v = noise(3, 2, 2, steps, 16, dtype=dtype)
    expected = over_ranges(q, k, v, ends=np.arange(steps) + 1)
    for step in range(steps):
        pages = np.array([[9, 40], [63, 2]] if step >= page_size else [[9, -1], [63, -1]])
        feeds = {"q": q[:, :, step].copy(), "k": k[:, :, step].copy(), "v": v[:, :, step].copy()}
        feeds |= {"slots": pages[:, step // page_size] * page_size + step % page_size, "pages": pages}
        before = mg.stats()
        y = exe.run(feeds | caches | {"ends": np.full((2, 1), step + 1)}, out=caches)["y"].numpy()
        np.testing.assert_allclose(y[:, :, 0], expected[:, :, step], atol=TOLERANCES[dtype])
        after = mg.stats()
        assert after["bytes_copied"] - before["bytes_copied"] < garbage.nbytes / 4
        assert step == 0 or after["compilations"] == before["compilations"]


def test_a_half_cache_is_not_widened_whole():
    query, cache = noise(1, 2, 1, 64, dtype=np.float16), np.ones((1, 2, 4096, 64), np.float16)
    g = mg.Graph()
    feeds = query, cache, cache, np.arange(4096) < 100
    y = mg.nn.scaled_dot_product_attention(*(g.placeholder(a.shape, a.dtype) for a in feeds))
    exe = g.compile(y, device="cpu")
    before = mg.stats()["bytes_allocated"]
    np.testing.assert_allclose(exe(*feeds).numpy(), 1, atol=1e-3)
    assert mg.stats()["bytes_allocated"] - before < cache.nbytes / 4
