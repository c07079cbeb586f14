"""Faults of some systems and GPUs: each is avoided where it exists, and costs nothing elsewhere."""

import mmap

import numpy as np
import pytest
from metal_helpers import assert_close, assert_same, bfloat16, compiled, copying, noise, on_metal, run

import mpsgraph as mg

PRODUCT = "matrixMultiplicationWithPrimaryTensor:secondaryTensor:name:"
SELECT = "selectWithPredicateTensor:truePredicateTensor:falsePredicateTensor:name:"
WRAP = "newBufferWithBytesNoCopy:length:options:deallocator:"


def wide(x):
    return x.astype(np.float64)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 1, 2, 1, 2), np.float32), ((1, 1, 8), np.float16), ((2, 256, 256), bfloat16)]
)
@pytest.mark.parametrize(
    "before",
    [
        lambda xp, x: x,
        lambda xp, x: x * x[0],
        lambda xp, x: x + 1,
        lambda xp, x: x * x[(0,) * (x.ndim - 1)],
        lambda xp, x: xp.max(x, axis=0),
    ],
    ids=["fed", "broadcast", "scalar", "vector", "reduced"],
)
def test_no_flattened_operand_reaches_a_product(shape, dtype, before):
    x, weight = noise(shape, dtype), noise((5, shape[-1]), dtype, 1)
    result = run(lambda x: mg.nn.linear(before(mg, x), weight), x)
    assert_close(result, before(np, wide(x)) @ wide(weight).T, dtype)


@pytest.mark.parametrize(("macos", "copies"), [(15, 0), (26, 1), (27, 1)])
def test_only_a_flattened_feed_is_copied_and_only_once(standin, macos, copies):
    x, (a, b, c) = noise((2, 3, 4)), noise((3, 4, 4), seed=1)
    with standin.playing(macos=macos), standin.recording() as record:
        first, second = run(lambda x: [mg.tanh(x @ a) @ b, x @ c], x)
    assert_close(first, np.tanh(wide(x) @ a) @ b)
    assert_close(second, wide(x) @ c)
    assert record.selectors[SELECT] == copies


@pytest.mark.parametrize("macos", [15, 26, 27])
@pytest.mark.parametrize("gpu", [0, 7, 8, 9, 10])
def test_each_gpu_gets_its_own_workarounds(standin, macos, gpu):
    long, halves = noise((16, 32767)), noise((2, 3, 3), np.float16)
    other = np.ascontiguousarray(long.T)
    with standin.playing(macos=macos, gpu=gpu):
        with standin.recording() as record:
            assert_close(run(mg.matmul, long, other), wide(long) @ other)
        assert record.selectors[PRODUCT] == (2 if gpu in (0, 7, 8) else 1)
        with standin.recording() as record:
            assert_close(run(mg.matmul, halves, halves), wide(halves) @ halves, np.float16)
        assert bool(record.selectors["castTensor:toType:name:"]) == (gpu in (0, 10))


def test_a_virtual_gpu_is_not_trusted_to_name_its_family(standin):
    x, y = noise((1, 32767)), noise((32767, 1), seed=1)
    with standin.playing(gpu=9), standin.hardware(paravirtual=True), standin.recording() as record:
        run(mg.matmul, x, y)
    assert record.selectors[PRODUCT] == 2


def test_a_large_vocabulary_is_one_product(standin):
    x, weight = noise((1, 2)), noise((70000, 2), seed=1)
    with standin.recording() as record:
        assert_close(run(lambda x: mg.nn.linear(x, weight), x), wide(x) @ weight.T)
    assert record.selectors[PRODUCT] == 1


@pytest.mark.parametrize(("offset", "copies"), [(0, 0), (16, 1)])
def test_a_table_of_weights_is_gathered_from_byte_zero(offset, copies, tmp_path):
    values, ids = noise((128, 64)), np.array([5, 127, 0])
    (tmp_path / "table").write_bytes(bytes(offset) + values.tobytes())
    table = np.memmap(tmp_path / "table", values.dtype, "r", offset, values.shape)
    graph = mg.Graph()
    chosen = graph.placeholder(("n",), mg.int64, name="ids")
    exe = graph.compile(graph.constant(table)[chosen], device="metal")
    with copying(copies * values.nbytes):
        for count in (2, 3):
            assert_same(exe(ids[:count]).numpy(), values[ids[:count]])


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.int64])
def test_a_fed_table_is_gathered_from_byte_zero(dtype):
    values, ids = noise((9, 3), dtype), np.array([5, 7, 0])
    exe = compiled(lambda table, ids: table[ids], values[1:], ids, strict=True)
    assert_same(exe(on_metal(values)[1:], ids).numpy(), values[1:][ids])


@pytest.mark.parametrize(
    ("size", "strict", "is_copied"),
    [(mmap.PAGESIZE - 1, False, True), (mmap.PAGESIZE, False, False), (8, True, False)],
)
def test_a_feed_under_one_page_is_copied_and_counted_apart(standin, size, strict, is_copied):
    x = noise(size, np.uint8)
    exe = compiled(lambda x: x + x, x, strict=strict)
    standin.wait_until_idle()
    before = mg.stats()["small_feed_bytes"]
    with copying(0), standin.recording() as record:
        assert_same(exe(x).numpy(), x + x)
    assert mg.stats()["small_feed_bytes"] - before == size * is_copied
    assert record.selectors[WRAP] == (not is_copied)


def test_a_small_feed_that_earlier_work_writes_is_not_copied_early(standin):
    x, middle = noise(4), np.zeros(4, np.float32)
    exe = compiled(lambda x: {"y": x + x}, x)
    exe.run({"x0": x})
    with standin.paused():
        first = exe.submit({"x0": x}, out={"y": middle})
        second = exe.submit({"x0": middle[:]})
    assert_same(second.result()["y"].numpy(), 4 * x)
    first.result()
