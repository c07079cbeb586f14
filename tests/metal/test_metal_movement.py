"""Gather, scatter, slices and padding, for the dtypes and sizes that MPSGraph mishandles."""

import numpy as np
import pytest
from metal_helpers import INTEGERS, assert_close, assert_same, noise, primitive, run

import mpsgraph as mg
from mpsgraph import _ops

pytestmark = pytest.mark.usefixtures("at_its_worst")

MOVABLE = [bool, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64, np.float16, np.float32]
COMBINERS = {"add": np.add, "multiply": np.multiply, "minimum": np.minimum, "maximum": np.maximum}


def scatter_into_constant(x, *fed):
    """MPSGraph does this one, as our kernel only updates a feed."""
    return run(lambda *inputs: _ops.primitive("scatter", [x, *inputs], mode="set"), *fed)


@pytest.mark.parametrize("dtype", MOVABLE)
def test_gather_keeps_every_bit(dtype):
    x, indices = noise((3, 5, 4), dtype), np.array([[2, -1], [0, 2]])
    for axis in range(3):
        assert_same(primitive("gather", x, indices, axis=axis), np.take(x, indices, axis))
    assert_same(primitive("gather", x[0, 0], np.array(1), axis=0), np.asarray(x[0, 0, 1]))


@pytest.mark.parametrize("dtype", MOVABLE)
def test_scatter_keeps_every_bit(dtype):
    x, updates, indices = noise((5, 2, 3), dtype), noise((3, 2, 3), dtype, 1), np.array([4, 0, -3])
    expected = x.copy()
    expected[indices] = updates
    assert_same(primitive("scatter", x, indices, updates, mode="set"), expected)
    assert_same(scatter_into_constant(x, indices, updates), expected)


def test_scatter_sets_one_whole_value_of_several():
    updates = noise(9, np.int64)
    result = scatter_into_constant(np.zeros(2, np.int64), np.ones(9, np.int64), updates)
    assert result[0] == 0
    assert result[1] in updates


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("mode", COMBINERS)
def test_scatter_combines_integers_exactly(dtype, mode):
    x, updates = noise((4, 2), dtype) | 1, noise((11, 2), dtype, 1) | 1
    indices = np.array([3, 0, 3, 3, 1, 0, 3, 3, 3, 0, 3])
    expected = x.copy()
    COMBINERS[mode].at(expected, indices, updates)
    assert_same(primitive("scatter", x, indices, updates, mode=mode), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("mode", COMBINERS)
@np.errstate(invalid="ignore")
def test_scatter_propagates_nan(dtype, mode):
    x, updates = np.array([1, np.nan, 3, 4], dtype), np.array([np.nan, 2, 5, 2, 0.5], dtype)
    indices = np.array([0, 0, 1, 2, 2])
    expected = x.copy()
    COMBINERS[mode].at(expected, indices, updates)
    assert_close(primitive("scatter", x, indices, updates, mode=mode), expected, dtype)


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
@pytest.mark.parametrize(
    ("starts", "sizes"), [((1, 0, 2), (2, 5, 3)), ((0, 4, 0), (4, 1, 6)), ((0, 0, 0), (4, 5, 6))]
)
def test_slices_at_fed_offsets(dtype, starts, sizes):
    x, update = noise((4, 5, 6), dtype), noise(sizes, dtype, 1)
    block = tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
    assert_same(primitive("dynamic_slice", x, np.array(starts), constants=[sizes]), x[block])
    expected = x.copy()
    expected[block] = update
    assert_same(primitive("update_slice", x, update, np.array(starts)), expected)


@pytest.mark.parametrize("index", [np.s_[::-1], np.s_[4:0:-3, 1::2], np.s_[2:1:-1, ::-2], np.s_[1:, :3]])
def test_strided_slices(index):
    x = noise((5, 6), np.int64)
    assert_same(run(lambda x: x[index], x), x[index])


def test_padding_a_large_tensor_of_rank_five():
    x = np.ones((1, 1, 4, 256, 256), np.float32)
    pads = [(0, 0), (0, 0), (2, 0), (0, 0), (0, 1)]
    assert_same(run(lambda x: mg.pad(x, pads), x), np.pad(x, pads))


def test_padding_values_are_exact_and_may_be_fed():
    x, value = noise((2, 3), np.int64), np.array(2**60 + 1)
    expected = np.pad(x, [(1, 0), (2, 1)], constant_values=value)
    assert_same(primitive("pad", x, constants=[value, [1, 2, 0, 1]]), expected)
    assert_same(primitive("pad", x, value, constants=[[1, 2, 0, 1]]), expected)


def test_an_empty_operand_never_reaches_metal():
    x, weight = np.ones((2, 0), np.float32), np.ones((0, 3), np.float32)
    assert_same(run(lambda x, weight: x @ weight + 1, x, weight), np.ones((2, 3), np.float32))


def test_an_empty_slice_never_reaches_metal():
    x = noise((2, 3))
    assert_same(run(lambda x: x[:, :0] @ x[:0] + x, x), x)
