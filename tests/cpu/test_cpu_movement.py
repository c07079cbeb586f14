"""Copies, indexing and pooling, in every layout."""

import itertools

import numpy as np
import pytest
from cpu_helpers import FLOATS, assert_same, check, laid_out, random, run, whole_numbers
from numpy.lib.stride_tricks import sliding_window_view

import mpsgraph as mg

each_width = pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
each_layout = pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["planar", "channels_last"])


@each_width
@pytest.mark.parametrize(
    "shape", [(301, 67), (2, 37), (3, 5000), (4, 16), (17, 16, 33), (2, 3, 40, 21)], ids=str
)
def test_transposes(dtype, shape):
    orders = list(itertools.permutations(range(len(shape))))[1:]
    check(lambda xp, x: [xp.permute_dims(x, order) for order in orders], random(shape, dtype))


@each_width
def test_views_of_views(dtype):
    def function(xp, x):
        turned = xp.permute_dims(x, (1, 0, 2))
        return [
            xp.reshape(turned, (3, 2, 4, 70)),
            xp.reshape(turned, (6, 280)),
            xp.reshape(x[:, ::2, ::-1], (12, 7, 10)),
            xp.reshape(xp.broadcast_to(x[:, :1, 5:6], (4, 6, 70)), (4, 420)),
        ]

    check(function, random((4, 6, 70), dtype))


@each_width
@each_layout
def test_concat_and_pad(dtype, order):
    x = laid_out(random((2, 19, 11, 13), dtype), order)
    check(lambda xp, x, y: [xp.concat([x, y, x], axis=a)[1:] for a in range(4)], x, random(x.shape, dtype, 1))
    check(lambda xp, x: xp.pad(x, ((0, 1), (2, 0), (1, 1), (3, 40)), constant_values=7)[1:], x)


@each_width
@each_layout
def test_gather(dtype, order):
    x = laid_out(random((5, 19, 6, 7), dtype), order)
    for indices in (np.array([4, -1, 0, 2, 2, -5]), np.array([[1, 0], [3, 3]]), np.array(2)):
        check(lambda xp, x, i: [xp.take(x, i, axis=axis)[1:] for axis in range(4)], x, indices)
        check(lambda xp, x, i: [xp.take(x[..., 1:], i, axis=axis) for axis in range(4)], x, indices)


@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.float32])
@pytest.mark.parametrize("width", [1, 1100])
def test_scatter_combines_repeated_rows(dtype, width):
    x, updates = whole_numbers((6, width), dtype), whole_numbers((5, width), dtype, seed=1)
    rows = np.array([[4], [0], [4], [-1], [4]])
    for name, ufunc in {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}.items():
        expected = x.copy()
        ufunc.at(expected, rows[:, 0], updates)
        assert_same(run(lambda *a, name=name: mg.scatter_nd(*a, reduction=name), x, rows, updates), expected)


@each_width
@each_layout
def test_slices_at_offsets_that_are_data(dtype, order):
    x, update = laid_out(random((3, 9, 8, 40), dtype), order), random((1, 4, 8, 17), dtype, seed=1)
    part, updated = run(
        lambda x, update, at: [mg.dynamic_slice(x, at, update.shape), mg.update_slice(x, update, at)],
        x,
        update,
        np.array([2, 3, 0, 21]),
    )
    assert_same(part, x[2:, 3:7, :, 21:38])
    x[2:, 3:7, :, 21:38] = update
    assert_same(updated, x)


def windows(x, size, stride, padding, fill, dilation=(1, 1)):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    reach = [(n - 1) * d + 1 for n, d in zip(size, dilation, strict=True)]
    view = sliding_window_view(padded, reach, axis=(2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


@each_layout
@pytest.mark.parametrize("dtype", FLOATS[::2] + FLOATS[3:], ids=str)
@pytest.mark.parametrize("channels", [3, 35])
@pytest.mark.parametrize(
    "window",
    [((3, 3), (2, 2), (1, 1)), ((2, 5), (1, 1), (0, 2)), ((1, 9), (3, 7), (0, 3)), ((4, 1), (2, 1), (2, 0))],
)
def test_pooling(order, dtype, channels, window):
    x = laid_out(random((2, channels, 13, 29), dtype), order)
    x[1, 2, 4, 5] = np.nan

    def function(x):
        dilated = mg.nn.max_pool2d(x, *window, dilation=2)
        return [mg.nn.max_pool2d(x, *window), dilated, mg.nn.avg_pool2d(x, *window)]

    largest, dilated, mean = run(function, x)
    assert_same(largest, windows(x, *window, -np.inf).max((4, 5)).astype(dtype))
    assert_same(dilated, windows(x, *window, -np.inf, (2, 2)).max((4, 5)).astype(dtype))
    assert_same(mean, windows(x, *window, 0).mean((4, 5)).astype(dtype), atol=4 * np.finfo(dtype).eps)
