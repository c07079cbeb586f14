"""When dimensions are rounded, what that copies, and what stays as with exact shapes."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mpsgraph as mg

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def centring(device, **options):
    g = mg.Graph()
    x = g.placeholder((2, "length"), mg.float32, "x")
    return g.compile({"y": x - mg.mean(x, axis=1, keepdims=True)}, device=device, **options)


def centre(exe, *lengths, **arguments):
    for length in lengths:
        x = normal(2, length)
        y = np.asarray(exe.run({"x": x}, **arguments)["y"])
        np.testing.assert_allclose(y, x - x.mean(1, keepdims=True), atol=1e-5)
        assert y.flags.c_contiguous
    return exe.cache_info().misses


def copied_by(call):
    before = mg.stats()["bytes_copied"]
    call()
    return mg.stats()["bytes_copied"] - before


def test_rounding_starts_at_the_fourth_value(device):
    exe = centring(device, round_shapes=True)
    assert centre(exe, 2, 3, 2, 4, 3) == 3
    assert centre(exe, *range(5, 17)) == 4
    assert centre(exe, 17, 32) == 5


def test_the_buckets():
    exe = centring("cpu", round_shapes=True)
    counts = [centre(exe, length) for length in range(2, 330)]
    firsts = np.flatnonzero(np.diff(counts)) + 3
    assert list(firsts[3:] - 1) == [16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320]


def test_a_small_batch_has_finer_buckets():
    g = mg.Graph()
    exe = g.compile(g.placeholder((None, 3), mg.float32) * 2, device="cpu", round_shapes=True)
    counts = [(exe(normal(batch, 3)), exe.cache_info().misses)[1] for batch in (1, 2, 12, 3, 4, 5, 8, 9, 16)]
    assert counts == [1, 2, 3, 4, 4, 5, 5, 6, 6]


@pytest.mark.parametrize("options", [{}, {"round_shapes": False}, {"round_shapes": True, "strict": True}])
def test_the_default_is_to_round_on_a_gpu(device, options):
    exe = centring(device, **options)
    for length in range(2, 8):
        exe(mg.TensorData(normal(2, length), device=device, copy=True))
    assert exe.cache_info().misses == (4 if not options and device != "cpu" else 6)


@pytest.mark.parametrize("value", ["yes", 2, np.ones(2)])
def test_the_option_is_checked(value):
    with pytest.raises(mg.DTypeError, match="round_shapes must be True, False or None"):
        centring("cpu", round_shapes=value)


def test_compiled_and_warmed_up_shapes_copy_nothing(device):
    exe = centring(device, round_shapes=True)
    centre(exe, 2, 3, 4, 5)
    exe.warmup({"x": (2, 7)})
    feeds = {n: mg.TensorData(normal(2, n), device=device, copy=True) for n in (3, 7, 9, 16)}
    # A rounded feed goes in, and its result comes out. At a bucket's own size there is no padding.
    copied = {n: copied_by(lambda feed=feed: exe(feed)) for n, feed in feeds.items()}
    assert copied == {3: 0, 7: 0, 9: 2 * 72, 16: 0}
    assert [step.kind for step in exe.plan({"x": feeds[9]}) if step.name == "padding"] == ["copy"] * 2


def test_results_go_to_out_and_may_overwrite_the_feed(device):
    exe = centring(device, round_shapes=True)
    centre(exe, 2, 3, 4)
    for length in (9, 16):
        x = normal(2, length)
        expected = x - x.mean(1, keepdims=True)
        exe.run({"x": x}, out={"y": x})
        np.testing.assert_allclose(x, expected, atol=1e-5)
    with pytest.raises(mg.ShapeError, match=r"must have shape \[2, 9\], not \[2, 16\]"):
        exe.run({"x": normal(2, 9)}, out={"y": normal(2, 16)})


def test_command_buffers_and_threads_round_too(device):
    exe = centring(device, round_shapes=True)
    centre(exe, 2, 3, 4)
    commands, x = exe.device.command_buffer(), normal(2, 11)
    twice = exe.encode(commands, {"x": exe.encode(commands, {"x": x})["y"]})["y"]
    commands.commit()
    commands.wait()
    np.testing.assert_allclose(twice, x - x.mean(1, keepdims=True), atol=1e-5)
    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(lambda length: centre(exe, length), range(5, 17))) == 4


def test_a_cache_that_is_fed_back_is_copied_once(device):
    g = mg.Graph()
    past = g.placeholder((1, 2, "past", 4), mg.float32, "past")
    present = mg.concat([past, g.placeholder((1, 2, 1, 4), mg.float32, "new")], axis=2)
    exe = g.compile([present, mg.sum(present, axis=2)], device=device, round_shapes=True)
    rows = normal(1, 2, 36, 4)
    cache = mg.TensorData(rows[:, :, :2], device=device, copy=True)
    for length in range(2, 36):
        new = mg.TensorData(rows[:, :, length : length + 1], device=device, copy=True)
        before, size = mg.stats()["bytes_copied"], cache.nbytes
        cache, total = exe(cache, new)
        assert mg.stats()["bytes_copied"] - before == (size if length > 4 else 0)
        np.testing.assert_allclose(total, rows[:, :, : length + 1].sum(2), atol=1e-5)
    np.testing.assert_array_equal(cache, rows)
    assert exe.cache_info().misses == 3 + 3


def test_a_fed_size_and_a_size_from_data_are_rounded(device):
    g = mg.Graph()
    x, count = g.placeholder((14,), mg.float32), g.placeholder((), mg.int64)
    exe = g.compile(
        [mg.max(x[:count]), mg.mean(x[x < x[count]]), count * 2], device=device, round_shapes=True
    )
    values = np.arange(14, dtype=np.float32)
    for n in range(2, 14):
        assert [result.tolist() for result in exe(values, n)] == [n - 1, (n - 1) / 2, 2 * n]
    assert exe.cache_info().misses <= 10  # of 24, for two stages


def test_empty_results_and_results_from_shapes(device):
    g = mg.Graph()
    x = g.placeholder((None, 2), mg.float32)
    exe = g.compile([x[:, 2:], mg.shape(x), x, x + 1], device=device, round_shapes=True)
    for length in (17, 18, 19, 20, 21, 0):
        fed = normal(length, 2)
        for result, expected in zip(exe(fed), [fed[:, 2:], [length, 2], fed, fed + 1], strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
    assert exe.cache_info().misses == 5


def errors_of(graph, output, device, warm, bad):
    """What exact shapes raise, and what rounded ones do."""
    for rounds in (False, True):
        exe = graph.compile(output, device=device, round_shapes=rounds)
        for length in (5, 6, 7, 8):
            exe(*warm(length))
        with pytest.raises(mg.Error) as caught:
            exe(*bad)
        exe(*warm(9))
        yield repr(caught.value)


@pytest.mark.parametrize("index", [10, 15, 16, -11, 2**40])
@pytest.mark.parametrize("op", ["take", "scatter", "dynamic_slice"])
def test_an_index_into_the_padding_is_out_of_range(device, op, index):
    g = mg.Graph()
    x, indices = g.placeholder((None,), mg.float32), g.placeholder((None,), mg.int64)
    output = {
        "take": lambda: mg.take(x, indices),
        "scatter": lambda: mg.scatter_nd(x, indices[:, None], 1.0),
        "dynamic_slice": lambda: mg.dynamic_slice(x, [indices[-1]], [2]),
    }[op]()
    bad = (normal(10), [0, 1, index])
    exact, rounded = errors_of(g, output, device, lambda n: (normal(n), np.arange(n - 3)), bad)
    assert rounded == exact and "BoundsError" in exact and f"index {index} " in exact


def test_positions_past_a_table_are_out_of_range_but_padding_is_not(device):
    g = mg.Graph()
    x = g.placeholder((None,), mg.float32)
    output = x + mg.take(g.constant(normal(10)), g.arange(mg.shape(x)[0]))
    exact, rounded = errors_of(g, output, device, lambda n: [normal(n)], [normal(11)])
    assert rounded == exact and "index 10 is out of range for an axis of 10" in exact


def test_shapes_in_one_bucket_must_still_match(device):
    g = mg.Graph()
    output = g.placeholder((None,), mg.float32) + g.placeholder((None,), mg.float32)
    exact, rounded = errors_of(g, output, device, lambda n: (normal(n), normal(n)), (normal(10), normal(11)))
    assert rounded == exact and "float32[10] and float32[11]" in exact


def test_only_the_dimension_with_an_obstacle_stays_exact():
    g = mg.Graph()
    x, kernel = g.placeholder((1, 1, None), mg.float32), g.placeholder((1, 1, None), mg.float32)
    exe = g.compile(mg.nn.conv1d(x, kernel), device="cpu", round_shapes=True, max_specializations=2)

    def correlate(length, taps):
        signal, weights = normal(1, 1, length), normal(1, 1, taps)
        expected = np.correlate(signal[0, 0], weights[0, 0])
        np.testing.assert_allclose(np.asarray(exe(signal, weights))[0, 0], expected, atol=1e-4)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for taps in range(2, 30):
            correlate(100 + taps, taps)
    (warning,) = caught
    assert "could not be rounded because of conv (at " in str(warning.message)
    assert "test_rounding.py" in str(warning.message)
    misses = exe.cache_info().misses
    for length in range(130, 160):
        correlate(length, 29)
    assert exe.cache_info().misses == misses


def test_branches_and_loop_bodies_are_rounded(device):
    g = mg.Graph()
    x = g.placeholder((2, None), mg.float32)
    grown = mg.for_loop(12, lambda _, y: mg.concat([y, mg.max(y, axis=1, keepdims=True) + 1], axis=1), x)
    exe = g.compile(mg.cond(x[0, 0] > 0, lambda: grown, lambda: -grown), device=device, round_shapes=True)
    assert exe(np.float32([[-1, 0], [0, 5]])).tolist() == [[*range(1, -13, -1)], [0, *range(-5, -18, -1)]]
    assert exe.cache_info().misses <= 4 + 2
