"""Programs of several steps: segments, kernels that write in place, and copies."""

import numpy as np
import pytest
from metal_helpers import assert_close, assert_same, compiled, copying, noise, on_metal

import mpsgraph as mg
from mpsgraph import _ops

WIDTHS = [bool, np.float16, np.float32, np.int64]
ENCODER = "computeCommandEncoder"
DISPATCH = "dispatchThreadgroups:threadsPerThreadgroup:"


def set_rows(x, rows, updates):
    return _ops.primitive("scatter", [x, rows, updates], mode="set")


def feeds_of(*arrays):
    return {f"x{i}": x for i, x in enumerate(arrays)}


def names(exe, *arrays):
    return [step.name for step in exe.plan(feeds_of(*arrays))]


def with_rows(x, rows, updates):
    result = x.copy()
    result[rows] = updates
    return result


def test_an_update_is_a_segment_a_copy_and_a_kernel():
    arrays = noise((9, 4)), noise((2, 4), seed=1), np.array([3, 0])
    steps = compiled(mg.update_slice, *arrays).plan(feeds_of(*arrays))
    assert [step.kind for step in steps] == ["segment", "copy", "kernel"]
    assert steps[2].name == "write_slice"


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("shape", [(300,), (9, 2, 37)])
@pytest.mark.parametrize("place", [np.copy, on_metal])
def test_rows_are_scattered_in_place(dtype, shape, place):
    cache, rows, updates = noise(shape, dtype), np.array([7, -1, 0]), noise((3, *shape[1:]), dtype, 1)
    exe = compiled(lambda *inputs: {"y": set_rows(*inputs)}, cache, rows, updates, strict=True)
    state = place(cache)
    with copying(0):
        assert_same(exe(state, rows, updates)["y"].numpy(), with_rows(cache, rows, updates))
        assert_same(np.asarray(state), cache)
        exe.run(feeds_of(state, rows, updates), out={"y": state})
    assert_same(np.asarray(state), with_rows(cache, rows, updates))
    assert names(exe, cache, rows, updates)[-1] == "scatter_rows"


def test_the_kernels_follow_strides():
    whole, updates = noise((6, 10)), noise((5, 4), seed=1).T[::2]
    for function, places in [(set_rows, [4, 1]), (lambda x, at, new: mg.update_slice(x, new, at), [3, 0])]:
        state, expected, places = whole.copy(), whole.copy(), np.array(places)
        feeds = feeds_of(state[:, ::2], places, updates)
        exe = compiled(lambda *inputs, f=function: {"y": f(*inputs)}, *feeds.values(), strict=True)
        exe.run(feeds, out={"y": state[:, ::2]})
        expected[places if function is set_rows else np.s_[3:5], ::2] = updates
        assert_same(state, expected)


@pytest.mark.parametrize("count", [40, 1025])
def test_a_wide_row_that_is_set_twice_is_one_of_its_updates(count):
    arrays = noise((3, 2), np.int64), np.arange(count) % 2, noise((count, 2), np.int64, 1)
    exe = compiled(set_rows, *arrays)
    result = exe(*arrays).numpy()
    assert all(result[row].tolist() in arrays[2][row::2].tolist() for row in (0, 1))
    assert_same(result[2], arrays[0][2])
    assert ("scatter_rows" in names(exe, *arrays)) == (count == 40)


def test_a_bad_row_is_an_error_and_stays_inside_the_cache():
    whole, updates = np.zeros((6, 4), np.float32), noise((1, 4))
    exe = compiled(lambda *inputs: {"y": set_rows(*inputs)}, whole[1:5], np.array([0]), updates)
    for row in (4, -5, 2**32):
        with pytest.raises(mg.BoundsError):
            exe.run(feeds_of(whole[1:5], np.array([row]), updates), out={"y": whole[1:5]})
    assert not whole[[0, 5]].any()


def decode(keys, values, slot, x):
    """Writes one row of each paged cache, and reads both."""
    keys, values = (
        mg.reshape(set_rows(mg.reshape(cache, (32, 8)), slot, x * factor), cache.shape)
        for cache, factor in [(keys, 2), (values, 3)]
    )
    return {"keys": keys, "values": values, "y": mg.sum(keys * values, axis=(0, 1))}


@pytest.mark.parametrize("place", [np.copy, on_metal])
def test_a_decode_step_copies_no_cache_and_takes_one_commit(standin, place):
    keys, values, x = noise((2, 16, 8)), noise((2, 16, 8), seed=1), noise((1, 8), seed=2)
    exe = compiled(decode, keys, values, np.array([0]), x, strict=True)
    state = {"keys": place(keys), "values": place(values)}
    exe.plan(feeds_of(keys, values, np.array([0]), x))
    for slot in (3, 20):
        with standin.recording() as record, copying(0):
            y = exe.run(feeds_of(*state.values(), np.array([slot]), x), out=state)["y"]
        keys.reshape(32, 8)[slot], values.reshape(32, 8)[slot] = 2 * x, 3 * x
        assert_close(y.numpy(), (keys.astype(np.float64) * values).sum((0, 1)))
        assert (record.commits, record.host_waits, record.selectors["blitCommandEncoder"]) == (1, 0, 0)
        assert (record.selectors[ENCODER], record.selectors[DISPATCH]) == (1, 2)
    assert_same(np.asarray(state["keys"]), keys)
    assert_same(np.asarray(state["values"]), values)


def test_a_loop_copies_the_cache_that_it_carries_only_once(standin):
    def fill(cache, x):
        return mg.for_loop(20, lambda i, rows: set_rows(rows, mg.reshape(i, (1,)), x + rows[:1]), cache)

    cache, x = noise((50, 8)), noise((1, 8), seed=1)
    exe = compiled(fill, cache, x)
    with standin.recording() as record, copying(0):
        result = exe(cache, x).numpy()
    assert record.selectors["blitCommandEncoder"] == 1
    for i in range(20):
        cache[i] = x + cache[0]
    assert_same(result, cache)


def test_an_update_reads_the_cache_as_it_was_fed():
    def swap(a, b, at):
        return {"a": mg.update_slice(a, b, [at * 0]), "b": mg.update_slice(b, a[:2], [at]), "sum": a + b}

    a, b = noise(6), noise(6, seed=1)
    state = {"a": a.copy(), "b": b.copy()}
    results = compiled(swap, a, b, np.array(0)).run(feeds_of(*state.values(), np.array(3)), out=state)
    assert_same(state["a"], b)
    assert_same(state["b"], with_rows(b, np.s_[3:5], a[:2]))
    assert_same(results["sum"].numpy(), a + b)


def test_every_state_of_a_chain_may_be_an_output():
    def twice(x, rows, updates):
        first = set_rows(x, rows, updates)
        return {"first": first, "second": mg.update_slice(first, -updates, rows * 0)}

    x, rows, updates = noise((5, 3), np.int8), np.array([1, 4]), noise((2, 3), np.int8, 1)
    first = with_rows(x, rows, updates)
    exe = compiled(twice, x, rows, updates)
    for name in ("first", "second"):
        state = x.copy()
        results = exe.run(feeds_of(state, rows, updates), out={name: state})
        assert_same(np.asarray(results["first"]), first)
        assert_same(np.asarray(results["second"]), with_rows(first, np.s_[:2], -updates))


def test_steps_on_another_librarys_buffer_wait_for_each_other(standin, objects):
    """Its hazard tracking may be off."""
    cache, rows, updates = noise((9, 4)), np.array([2]), noise((1, 4), seed=1)
    exe = compiled(lambda x, *rest: {"y": set_rows(x, *rest), "old": -x}, cache, rows, updates)
    state = mg.metal.adopt(objects.buffer(cache), cache.shape, cache.dtype)
    exe.plan(feeds_of(cache, rows, updates))
    with standin.recording() as record:
        results = exe.run(feeds_of(state, rows, updates), out={"y": state})
    assert record.commits == 2
    assert_same(results["old"].numpy(), -cache)
    assert_same(state.numpy(), with_rows(cache, rows, updates))
