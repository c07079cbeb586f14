"""Faults that users of other runtimes have reported, each widened to its kind."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg

NAN = np.nan
each_float = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
attention = mg.nn.scaled_dot_product_attention


def floats(values, dtype="float32"):
    return np.asarray(values, mg.dtype(dtype).dtype)


@pytest.fixture
def run(device):
    """Feeds the arrays to a function, and returns its results as NumPy arrays."""

    def run(function, *arrays):
        graph = mg.Graph()
        outputs = function(*(graph.placeholder(array.shape, array.dtype) for array in arrays))
        results = graph.compile(outputs, device=device)(*arrays)
        return results.numpy() if isinstance(outputs, mg.Tensor) else [result.numpy() for result in results]

    return run


def assert_values(actual, expected):
    assert actual.shape == np.shape(expected)
    assert_array_equal(actual.astype(np.float64), expected)


@each_float
def test_minimum_and_maximum_keep_nan(run, dtype):
    results = run(
        lambda a, b: [mg.minimum(a, b), mg.maximum(a, b), mg.clip(a, 0, b), mg.nn.relu(a)],
        floats([1, NAN, 3], dtype),
        floats([2, 2, NAN], dtype),
    )
    assert_values(np.stack(results), [[1, NAN, NAN], [2, NAN, NAN], [1, NAN, NAN], [1, NAN, 3]])


@each_float
@pytest.mark.parametrize(("length", "position"), [(3, 1), (1, 0), (1000, 0), (1000, 517), (1001, 1000)])
def test_extremes_find_the_first_nan(run, dtype, length, position):
    values = floats(np.arange(length) % 50, dtype)
    values[[position, -1]] = NAN
    results = run(lambda a: [mg.max(a), mg.min(a), mg.argmax(a), mg.argmin(a)], values)
    assert_values(np.array([result.item() for result in results]), [NAN, NAN, position, position])


@each_float
@pytest.mark.parametrize("additive", [False, True])
def test_a_query_that_sees_no_key_gives_zeros(run, dtype, additive):
    keep = np.array([[False, False], [True, True]])
    mask = floats(np.where(keep, 0, -np.inf), dtype) if additive else keep
    zeros = floats(np.zeros((1, 1, 2, 2)), dtype)
    assert_values(
        run(attention, zeros, zeros, floats([[[[1, 2], [3, 4]]]], dtype), mask), [[[[0, 0], [2, 3]]]]
    )


@each_float
@pytest.mark.parametrize("length", [4, 100])
def test_causal_attention_hides_later_tokens(run, dtype, length):
    zeros = floats(np.zeros((1, 1, length, 1)), dtype)
    values = floats(2 * np.arange(length), dtype).reshape(zeros.shape)
    result = run(lambda *qkv: attention(*qkv, is_causal=True), zeros, zeros, values)
    assert_allclose(result.ravel().astype(np.float64), np.arange(length), rtol=mg.finfo(dtype).eps * 4)


@each_float
def test_widely_spread_logits_stay_finite(run, dtype):
    logs, shares = run(lambda a: [mg.nn.log_softmax(a), mg.nn.softmax(a + 1024)], floats([0, -200], dtype))
    assert_values(logs, [0, -200])
    assert_values(shares, [1, 0])


@pytest.mark.parametrize(("dtype", "big"), [("int32", 2**24 + 1), ("int64", 2**53 + 1)])
def test_integers_never_pass_through_floats(run, dtype, big):
    def everything(xp, a):
        return [
            *(xp.abs(a), -a, a + 2, a * 3, a // 1, a % (big - 1), a**1, a > big + 1, xp.maximum(a, big + 1)),
            *(xp.sum(a), xp.max(a), xp.argmax(a), xp.cumulative_sum(a), xp.sort(a), a[[1, 0]], a @ [1, 1, 1]),
            *(xp.where(a > 0, a, -a), xp.pad(a, 1, constant_values=big), xp.round(a), xp.clip(a, -big, big)),
        ]

    values = np.array([-big, big + 2, big + 3], dtype)
    for actual, expected in zip(
        run(lambda a: everything(mg, a), values), everything(np, values), strict=True
    ):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_floors_and_never_traps(run, dtype):
    lowest = np.iinfo(dtype).min
    dividends = np.array([10, -10, 7, -7, 5, lowest], dtype)
    quotients, remainders = run(lambda a, b: [a // b, a % b], dividends, np.array([3, 3, 2, 2, 0, -1], dtype))
    assert_array_equal(quotients, np.array([3, -4, 3, -4, 0, lowest], dtype), strict=True)
    assert_array_equal(remainders, np.array([1, 2, 1, 1, 0, 0], dtype), strict=True)


def test_a_scalar_index_removes_its_axis(run):
    data = floats(range(6)).reshape(1, 3, 2)
    for result in run(lambda a, i: [mg.take(a, i, axis=1), a[:, i]], data, np.array(1)):
        assert_values(result, [[2, 3]])


@pytest.mark.parametrize(
    ("function", "at_minus_one"),
    [
        (mg.take, [30]),
        (lambda a, i: a[None][[0], i], [30]),
        (lambda a, i: mg.take_along_axis(mg.stack([a, a]), i[None])[0], [30]),
        (lambda a, i: mg.gather_nd(a, i[None]), [30]),
        (lambda a, i: mg.scatter_nd(a, i[None], 0), [10, 20, 0]),
        (lambda a, i: mg.dynamic_slice(a, i, [1]), [30]),
        (lambda a, i: mg.update_slice(a, [0.0], i), [10, 20, 0]),
    ],
)
def test_an_index_out_of_range_is_an_error_that_leaves_the_executable_usable(device, function, at_minus_one):
    graph = mg.Graph()
    result = function(graph.placeholder([3], mg.float32), graph.placeholder([1], mg.int64))
    executable = graph.compile(result, device=device)
    for index in [3, -4, 2**32, 2**63 - 1, -(2**63)]:
        with pytest.raises(mg.BoundsError):
            executable([10, 20, 30], [index])
        assert executable([10, 20, 30], [-1]).tolist() == at_minus_one


def test_an_unsigned_index_does_not_wrap_around(run):
    with pytest.raises(mg.BoundsError):
        run(mg.take, floats([10, 20, 30]), np.array([2**64 - 1], np.uint64))


@pytest.mark.parametrize("axis", [2, 0, 4])
def test_padding_a_large_tensor_of_rank_5_keeps_its_data(run, axis):
    widths = [(2, 0) if other == axis else (0, 0) for other in range(5)]
    ones = np.ones((1, 1, 4, 256, 256), np.float32)
    assert_array_equal(run(lambda a: mg.pad(a, widths), ones), np.pad(ones, widths), strict=True)


@pytest.mark.parametrize("shape", [(3, 1, 1, 1, 2), (2, 3, 2, 2, 1, 2)])
def test_every_axis_of_a_high_rank_tensor_can_be_scanned_and_reduced(run, shape):
    data = floats(np.arange(np.prod(shape)) % 5).reshape(shape)
    uses = list(itertools.product(["cumulative_sum", "sum", "max", "argmax", "sort"], range(len(shape))))
    results = run(lambda a: [getattr(mg, name)(a, axis=axis) for name, axis in uses], data)
    for result, (name, axis) in zip(results, uses, strict=True):
        assert_array_equal(result, getattr(np, name)(data, axis=axis), strict=True)
    assert_values(
        run(lambda a: mg.cumulative_sum(a, axis=0), floats(np.ones((3, 1, 1, 1, 2)))).ravel(),
        [1, 1, 2, 2, 3, 3],
    )


def test_convolution_beyond_65536_channels(run):
    weight = np.ones((65537, 1, 3), np.float32)
    result = run(lambda a, w: mg.nn.conv1d(a, w, padding=1), floats(np.ones((1, 1, 3))), weight)
    assert_values(result, np.broadcast_to([2, 3, 2], (1, 65537, 3)))


@each_float
def test_a_linear_layer_keeps_its_bias_with_a_unit_middle_axis(run, dtype):
    weight, bias = floats([[1, 0, 1], [0, 1, 1]], dtype), floats([10, 20, 30], dtype)
    results = run(
        lambda a, w: [a @ weight + bias, a @ w + bias, mg.nn.linear(a, weight.T, bias)],
        floats([[[1, 2]], [[3, 4]]], dtype),
        weight,
    )
    assert_values(np.stack(results), [[[[11, 22, 33]], [[13, 24, 37]]]] * 3)


def test_a_layer_with_no_input_features_gives_its_bias(run):
    bias = floats([1, 2, 3])
    results = run(
        lambda a, w: [
            a @ w + bias,
            mg.nn.linear(a, w.T, bias),
            mg.nn.conv1d(a[..., None], w.T[..., None], bias)[..., 0],
        ],
        floats(np.empty((2, 0))),
        floats(np.empty((0, 3))),
    )
    assert_values(np.stack(results), [[[1, 2, 3], [1, 2, 3]]] * 3)


def test_matmul_reads_broadcast_operands(run):
    column, row = np.broadcast_to(np.float32(1), (64, 1)), floats([range(16)])
    results = run(lambda a, b: [a @ b, (b.T @ a.T).T, mg.broadcast_to(a[:1], (64, 1)) @ b], column, row)
    assert_values(np.stack(results), np.broadcast_to(row, (3, 64, 16)))


def test_convolution_reads_strided_weights(run):
    kernel = floats([[[[1, 2], [3, 4]]]])
    results = run(
        lambda a, view, dense: [mg.nn.conv2d(a, weight) for weight in (view, dense.mT, kernel.mT)],
        floats([[[[1, 10], [100, 1000]]]]),
        kernel.mT,
        kernel,
    )
    assert [result.item() for result in results] == [4231] * 3


def test_mixed_float_dtypes_promote(run):
    results = run(
        lambda a, b: [a + b, mg.nn.linear(a, np.eye(2, dtype=np.float16), b)],
        floats([[1, 2]]),
        floats([0.5, 0.25], "float16"),
    )
    assert_array_equal(np.stack(results), floats([[[1.5, 2.25]]] * 2), strict=True)


def test_a_loop_may_index_by_its_counter(run):
    def total(a):
        zero = np.int32(0)
        return mg.while_loop(lambda v: v[0] < 3, lambda v: (v[0] + 1, v[1] + a[v[0]]), (zero, zero))

    for result, expected in zip(run(total, np.int32([1, 2, 3])), [3, 6], strict=True):
        assert_array_equal(result, np.array(expected, np.int32), strict=True)


@pytest.mark.parametrize("count", [40, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:.*changing shapes")
def test_memory_levels_off_when_shapes_keep_changing(device, count):
    graph = mg.Graph()
    a = graph.placeholder(("n", 8), mg.float32)
    executable = graph.compile(mg.nn.softmax(a @ a.T) @ a, device=device, max_specializations=8)
    before = mg.stats()["bytes_allocated"]
    for n in range(1, count + 1):
        assert_allclose(executable(np.ones((n, 8), np.float32)).numpy(), np.ones((n, 8)), atol=1e-4)
    assert executable.cache_info().size == 8
    # A few of the largest score matrices, where keeping them all would take hundreds.
    assert mg.stats()["bytes_allocated"] - before < 8 * count * count * 4 + 2**20


def test_threads_share_an_executable(device):
    graph = mg.Graph()
    executable = graph.compile(2 * graph.placeholder([2], mg.float32) + 1, device=device)
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda t: [executable(floats([t, t])).tolist() for _ in range(100)], range(4))
        )
    assert results == [[[2 * t + 1] * 2] * 100 for t in range(4)]


@pytest.mark.parametrize(("name", "limit"), [("min", np.inf), ("max", -np.inf)])
@pytest.mark.parametrize("rows", [0, 2])
def test_an_axis_that_turns_out_empty_has_a_limit_but_no_position(device, name, limit, rows):
    graph = mg.Graph()
    x = graph.placeholder((None, None), mg.float32)
    empty = np.zeros((rows, 0), np.float32)
    result = graph.compile(getattr(mg, name)(x, axis=1), device=device)(empty)
    assert_values(result.numpy(), getattr(np, name)(empty, axis=1, initial=limit))
    with pytest.raises(mg.ShapeError, match=f"^arg{name}: "):
        graph.compile(getattr(mg, f"arg{name}")(x, axis=1), device=device)(empty)


@pytest.mark.parametrize("open_extents", [False, True])
def test_concat_never_broadcasts_its_other_axes(device, open_extents):
    graph, arrays = mg.Graph(), [np.ones((2, 1), np.float32), np.ones((2, 3), np.float32)]
    parts = [graph.placeholder((None, None) if open_extents else x.shape, mg.float32) for x in arrays]
    with pytest.raises(mg.ShapeError, match="concat"):
        graph.compile(mg.concat(parts, axis=0), device=device)(*arrays)


@pytest.mark.parametrize("bounds", [(0, 3, 0), (0.0, 3.0, 0.0), (0.0, NAN, 1.0), (0.0, np.inf, 1.0)])
def test_a_fed_range_without_an_end_is_an_error(run, bounds):
    with pytest.raises((ZeroDivisionError, ValueError)):
        np.arange(*bounds)
    with pytest.raises(mg.ShapeError):
        run(
            mg.arange,
            *(np.asarray(bound, "int32" if isinstance(bound, int) else "float32") for bound in bounds),
        )


@each_float
def test_a_zero_remainder_has_the_divisors_sign(run, dtype):
    x, y = floats([0, -0.0, 4, -4, 4, -4], dtype), floats([-1, 1, 2, 2, -2, -2], dtype)
    expected = np.remainder(x.astype(np.float64), y.astype(np.float64))
    assert_array_equal(np.signbit(run(mg.remainder, x, y).astype(np.float64)), np.signbit(expected))


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize(
    "norm",
    [
        lambda f, x, w: f.layer_norm(x, (4,), w, w),
        lambda f, x, w: f.rms_norm(x, (4,), w, 1e-5),
        lambda f, x, w: f.group_norm(x, 2, w, w),
        lambda f, x, w: f.batch_norm(x, w, w, w, w),
    ],
)
def test_a_norm_with_wider_weights_keeps_the_dtype_of_its_input(norm, device):
    import torch

    x, weight = (
        np.random.default_rng(0).standard_normal((2, 4, 4)).astype(np.float16),
        np.float32([1, 2, 3, 4]),
    )
    graph = mg.Graph()
    result = graph.compile(norm(mg.nn, graph.placeholder(x.shape, x.dtype), weight), device=device)(x)
    expected = norm(torch.nn.functional, torch.from_numpy(x), torch.from_numpy(weight)).numpy()
    np.testing.assert_allclose(np.asarray(result), expected, 2e-3, 2e-3, strict=True)
