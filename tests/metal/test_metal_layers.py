"""Products, attention and windows, at the ranks and sizes where MPSGraph aborts or goes wrong."""

import itertools

import numpy as np
import pytest
from metal_helpers import FLOATS, INTEGERS, assert_close, assert_same, compiled, noise, primitive, run

import mpsgraph as mg
from mpsgraph import _ops

pytestmark = pytest.mark.usefixtures("at_its_worst")

ATTENTION = "scaledDotProductAttentionWithQueryTensor:keyTensor:valueTensor:maskTensor:scale:name:"
DEQUANTIZE = "dequantizeTensor:scaleTensor:zeroPointTensor:dataType:name:"


def wide(x):
    return x.astype(np.float64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 4), (4, 5)),
        ((2, 3, 4), (1, 4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (3, 4, 5)),
        ((2, 1, 2, 3, 4), (3, 1, 4, 5)),
        ((32769, 2), (2, 3)),
        ((2, 1, 2), (2, 2, 32769)),
        ((16, 32767), (32767, 16)),
        ((2, 1, 1, 2), (32769, 2, 1)),
    ],
)
def test_matmul(dtype, left, right):
    a, b = noise(left, dtype), noise(right, dtype, 1)
    assert_close(primitive("matmul", a, b), wide(a) @ wide(b), dtype)


@pytest.mark.parametrize(("left", "right"), [(2, 1), (65537, 65537)])
def test_a_batch_of_products_keeps_its_bias(left, right):
    a, b, bias = noise((left, 1, 2)), noise((right, 2, 3), seed=1), noise(3, seed=2)
    assert_close(run(lambda a, b, bias: a @ b + bias, a, b, bias), wide(a) @ b + bias)


@pytest.mark.parametrize(
    "product",
    [
        lambda xp, x, y: xp.broadcast_to(x[:1], (20, 24)) @ y.T,
        lambda xp, x, y: x[:2, :7] @ y[:, :7].T,
    ],
    ids=["broadcast", "gaps"],
)
def test_views_made_in_the_graph_are_packed_for_a_product(product):
    x, y = noise((20, 24), np.float16), noise((18, 24), np.float16, 1)
    assert_close(run(lambda x, y: product(mg, x, y), x, y), product(np, wide(x), wide(y)), np.float16)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_matmul_wraps_exactly(dtype):
    a, b = noise((2, 1, 3, 7), dtype), noise((2, 7, 4), dtype, 1)
    assert_same(primitive("matmul", a, b), a @ b)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("features", [3, 40000])
def test_linear_keeps_its_bias_under_a_unit_axis(transposed, features):
    x, weight, bias = noise((2, 1, 4)), noise((4, features), seed=1), noise(features, seed=2)
    stored = weight.T.copy() if transposed else weight
    result = primitive("linear", x, constants=[stored, bias], transposed=transposed)
    assert_close(result, wide(x) @ weight + bias)


@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_integer_linear_is_exact_past_float32(left, right):
    x = np.full((2, 1, 1001), np.iinfo(left).max, left) - (noise((2, 1, 1001), left) & 1)
    weight = np.full((1001, 3), np.iinfo(right).max, right) - (noise((1001, 3), right, 1) & 1)
    x_zero, weight_zero = np.array(np.iinfo(left).min, left), np.full(3, np.iinfo(right).min, right)
    expected = (x.astype(np.int32) - x_zero) @ (weight.astype(np.int32) - weight_zero)
    assert_same(primitive("integer_linear", x, constants=[weight, x_zero, weight_zero]), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_point", [7, 7.5])
def test_quantized_linear(standin, dtype, bits, zero_point):
    levels = noise((50, 3, 16), np.uint8) >> (8 - bits)
    packed = levels if bits == 8 else levels[..., ::2] | levels[..., 1::2] << 4
    scales, zero_points = (
        noise((50, 3), dtype, 1),
        (zero_point + np.arange(150).reshape(50, 3) % 3).astype(dtype),
    )
    x, bias = noise((3, 6, 40), dtype, 2), noise(50, dtype, 3)
    weight = ((levels - wide(zero_points)[..., None]) * wide(scales)[..., None]).reshape(50, 48)[:, :40]
    constants = [packed, scales, zero_points, bias]
    primitive("quantized_linear", x, constants=constants, bits=bits, block_size=16)  # runs the probe
    with standin.recording() as record:
        result = primitive("quantized_linear", x, constants=constants, bits=bits, block_size=16)
    assert_close(result, wide(x) @ weight.T + wide(bias), dtype)
    assert record.selectors[DEQUANTIZE] == 1


@np.errstate(invalid="ignore")
def attention(query, key, value, mask, causal):
    key, value = (np.repeat(wide(x), query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = 0.3 * wide(query) @ key.swapaxes(2, 3) + wide(mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    return np.nan_to_num(np.exp(scores) / np.exp(scores).sum(3, keepdims=True)) @ value


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("mask_shape", [None, (2, 1, 1, 5), (1, 1, 3, 5), (2, 4, 1, 5)])
@pytest.mark.parametrize(("key_heads", "causal"), [(4, False), (2, False), (2, True)])
def test_attention(dtype, mask_shape, key_heads, causal):
    operands = [noise((2, 4, 3, 8), dtype), *(noise((2, key_heads, 5, 8), dtype, seed) for seed in (1, 2))]
    mask = np.zeros(())
    if mask_shape:
        mask = noise(mask_shape, dtype, 3)
        mask[0, 0, 0, :] = mask[..., 0] = -np.inf
    given = [*operands, mask] if mask_shape else operands
    result = primitive("attention", *given, scale=0.3, causal=causal, zero_masked_rows=True)
    assert_close(result, attention(*operands, mask, causal), dtype)


@pytest.mark.parametrize(
    ("dtype", "batch", "features", "fused"),
    [
        (np.float16, 9, 8, True),
        (np.float16, 10, 8, False),
        (np.float16, 1, 4, False),
        (np.float32, 1, 8, False),
    ],
)
def test_apples_attention_runs_only_where_it_is_sound(standin, dtype, batch, features, fused):
    shapes = [(batch, 2, 3, 8), (batch, 2, 5, 8), (batch, 2, 5, features), (batch, 1, 1, 5)]
    operands = [noise(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    for _ in range(2):  # the first in a process also runs a probe
        with standin.recording() as record:
            result = primitive("attention", *operands, scale=0.3, causal=False, zero_masked_rows=False)
    assert_close(result, attention(*operands, False), dtype)
    assert record.selectors[ATTENTION] == fused


@pytest.mark.parametrize("flattened", [False, True])
def test_attention_that_is_written_out_is_not_fused(flattened):
    def scores_and_result(query, key, value):
        weights = mg.nn.softmax(query @ key)
        return weights, (mg.reshape(weights, (6, 5)) if flattened else weights) @ value

    query, key = noise((2, 3, 4)), noise((2, 4, 5), seed=1)
    value = noise((5, 2) if flattened else (2, 5, 2), seed=2)
    weights = np.exp(wide(query) @ key)
    expected = weights / weights.sum(2, keepdims=True) @ value
    assert_close(run(scores_and_result, query, key, value)[1].reshape(2, 3, 2), expected)


@pytest.mark.parametrize("softmax_dtype", [mg.float16, mg.float32])
def test_a_batch_of_half_attention_that_is_written_out_is_not_fused(softmax_dtype):
    def weights_and_result(query, key, value, mask):
        weights = mg.astype(mg.nn.softmax(mg.astype(query @ key + mask, softmax_dtype)), mg.float16)
        return weights, weights @ value

    shapes = [(10, 3, 4), (10, 4, 5), (10, 5, 2), (10, 1, 5)]
    query, key, value, mask = (noise(shape, np.float16, seed) for seed, shape in enumerate(shapes))
    weights = np.exp(wide(query) @ key + mask)
    expected = weights / weights.sum(2, keepdims=True) @ value
    assert_close(run(weights_and_result, query, key, value, mask)[1], expected, np.float16)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_softmax_on_the_right_of_a_product_is_not_fused(dtype):
    query, key, value = (noise((1, 2, 4, 6), dtype, seed) for seed in range(3))
    weights = np.exp(wide(query).swapaxes(2, 3) @ key * 0.5)
    expected = value @ (weights / weights.sum(3, keepdims=True)).swapaxes(2, 3)
    result = run(lambda q, k, v: v @ mg.nn.softmax(q.mT @ k * 0.5).mT, query, key, value)
    assert_close(result, expected, dtype)


def test_a_softmax_is_not_fused_with_a_quantized_layer():
    levels, scales, zero_points = noise((5, 1, 16), np.uint8), noise((5, 1), seed=1), np.full((5, 1), 7, "f")

    def layer(x, y):
        operands = [mg.nn.softmax(x @ y), levels, scales, zero_points]
        return _ops.primitive("quantized_linear", operands, bits=8, block_size=16)

    x, y = noise((3, 4)), noise((4, 16), seed=2)
    weights = np.exp(wide(x) @ y)
    expected = weights / weights.sum(1, keepdims=True) @ ((wide(levels[:, 0]) - 7) * scales).T
    assert_close(run(layer, x, y), expected)


@pytest.mark.parametrize("batches", [(2, 1, 1), (1, 2, 2), (2, 2, 1)])
def test_attention_packs_an_operand_that_the_batch_shares(batches):
    operands = [noise((batch, 2, 5, 8), np.float16, seed) for seed, batch in enumerate(batches)]
    result = run(lambda q, k, v: mg.nn.scaled_dot_product_attention(q, k, v, scale=0.3), *operands)
    assert_close(result, attention(*operands, np.zeros(()), False), np.float16)


def taps(window, counts, strides, dilations):
    """Each position in a window, with the index of the elements that it meets."""
    for tap in itertools.product(*map(range, window)):
        axes = zip(tap, counts, strides, dilations, strict=True)
        yield tap, (..., *(slice(i * gap, i * gap + (n - 1) * step + 1, step) for i, n, step, gap in axes))


def slide(x, window, strides, dilations, pads, fill):
    rank = len(window)
    x = np.pad(wide(x), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    counts = (np.array(x.shape[2:]) - (np.array(window) - 1) * dilations - 1) // strides + 1
    return [(tap, x[index]) for tap, index in taps(window, counts, strides, dilations)]


def by_group(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])


@pytest.mark.parametrize(
    ("image", "filters", "strides", "dilations", "pads", "groups"),
    [
        ((2, 4, 9), (6, 2, 3), [2], [2], [1, 2], 2),
        ((1, 2, 7, 8), (3, 2, 2, 3), [2, 1], [1, 2], [0, 1, 2, 3], 1),
        ((1, 2, 5, 6, 7), (2, 1, 2, 3, 2), [1, 2, 3], [2, 1, 1], [1, 0, 2, 0, 3, 1], 2),
        ((1, 1, 3), (65537, 1, 3), [1], [1], [1, 1], 1),
        ((1, 4, 2), (70000, 1, 2), [1], [1], [0, 0], 4),
        ((1, 2, 140001), (2, 2, 4), [3], [2], [2, 5], 1),
        ((1, 1, 65540, 2), (1, 1, 3, 2), [1, 1], [1, 1], [1, 0, 1, 0], 1),
        ((65536, 1, 3), (2, 1, 2), [1], [1], [0, 1], 1),
        ((2, 2, 700), (4, 1, 300), [7], [2], [3, 1], 2),
        ((2, 1, 258, 3), (2, 1, 256, 2), [1, 1], [1, 1], [0, 0, 0, 0], 1),
    ],
)
def test_convolution(image, filters, strides, dilations, pads, groups):
    x, weight, bias = noise(image), noise(filters, seed=1), noise(filters[0], seed=2)
    grouped = sum(
        np.einsum("ngi...,goi->ngo...", by_group(part, 1, groups), by_group(weight[..., *tap], 0, groups))
        for tap, part in slide(x, filters[2:], strides, dilations, pads, 0)
    )
    expected = grouped.reshape(image[0], -1, *grouped.shape[3:]) + bias.reshape(-1, *[1] * len(strides))
    result = primitive(
        "conv", x, weight, bias, strides=strides, dilations=dilations, pads=pads, groups=groups
    )
    assert_close(result, expected)


@pytest.mark.parametrize(
    ("image", "filters", "strides", "dilations", "pads", "extra", "groups"),
    [
        ((2, 4, 5), (4, 3, 3), [2], [1], [1, 0], [1], 2),
        ((1, 2, 4, 5), (2, 3, 2, 3), [3, 2], [1, 2], [0, 1, 2, 3], [2, 0], 1),
        ((1, 4, 4, 3), (4, 3, 2, 3), [1, 2], [3, 1], [5, 0, 0, 1], [2, 1], 2),
        ((1, 2, 3, 2, 4), (2, 2, 2, 3, 2), [2, 1, 2], [1, 1, 2], [1, 0, 1, 0, 1, 0], [0, 0, 1], 1),
        ((1, 1, 40000), (1, 2, 4), [2], [1], [1, 1], [0], 1),
        ((65536, 1, 2), (1, 2, 2), [2], [1], [0, 0], [0], 1),
        ((1, 4, 5), (4, 1, 3), [2], [1], [0, 0], [1], 4),
        ((2, 3, 4, 5), (3, 1, 3, 2), [3, 2], [1, 1], [2, 0, 1, 1], [2, 1], 3),
        ((1, 2, 3, 4), (2, 2, 2, 3), [1, 2], [3, 1], [0, 0, 2, 1], [2, 1], 1),
        ((2, 4, 3), (4, 1, 300), [64], [2], [5, 200], [3], 2),
        ((1, 1, 2, 2), (1, 2, 256, 2), [100, 1], [1, 1], [0, 0, 0, 0], [0, 0], 1),
    ],
)
def test_transposed_convolution(image, filters, strides, dilations, pads, extra, groups):
    x, weight, rank = noise(image), noise(filters, seed=1), len(strides)
    extents = (np.array(image[2:]) - 1) * strides + (np.array(filters[2:]) - 1) * dilations + 1 + extra
    full = np.zeros((image[0], groups, filters[1], *extents))
    for tap, index in taps(filters[2:], image[2:], strides, dilations):
        matrix = by_group(weight[..., *tap], 0, groups)
        full[index] += np.einsum("ngi...,gio->ngo...", by_group(wide(x), 1, groups), matrix)
    kept = (slice(pads[i], extents[i] - pads[rank + i]) for i in range(rank))
    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "groups": groups}
    result = primitive("conv_transpose", x, weight, output_padding=extra, **attributes)
    assert_close(result, full.reshape(image[0], -1, *extents)[..., *kept])


@pytest.mark.parametrize(
    ("image", "window", "strides", "dilations", "pads"),
    [
        ((2, 3, 9), [3], [2], [1], [1, 4]),
        ((1, 2, 7, 8), [2, 3], [2, 1], [1, 1], [0, 1, 1, 2]),
        ((1, 2, 7, 8), [2, 3], [1, 2], [3, 2], [1, 0, 0, 1]),
        ((1, 2, 7, 8), [3, 5], [2, 1], [1, 1], [1, 2, 0, 1]),
        ((2, 3, 7, 8), [2, 3], [2, 3], [1, 1], [0, 1, 0, 0]),
        ((2, 3, 7, 8), [7, 8], [1, 1], [1, 1], [0, 0, 0, 0]),
        ((2, 2, 5, 6, 4), [2, 3, 2], [1, 2, 1], [2, 1, 1], [1, 0, 1, 0, 1, 1]),
    ],
)
def test_pooling_counts_its_padding_and_keeps_nan(image, window, strides, dilations, pads):
    x = noise(image)
    x.flat[5] = np.nan
    for name, fill, reference in [("max_pool", -np.inf, np.max), ("avg_pool", 0, np.mean)]:
        expected = reference([part for _, part in slide(x, window, strides, dilations, pads, fill)], axis=0)
        assert_close(
            primitive(name, x, window=window, strides=strides, dilations=dilations, pads=pads), expected
        )


@pytest.mark.parametrize("stride", [1, 2])
def test_a_large_value_does_not_spoil_later_averages(stride):
    x = np.array([[[1e9, 0, 1, 2, 3, 4]]], np.float32)
    result = primitive("avg_pool", x, window=[2], strides=[stride], dilations=[1], pads=[0, 0])
    assert_same(result, ((x[..., :-1] + x[..., 1:]) / 2)[..., ::stride])


@pytest.mark.parametrize("view", [lambda w: w[:, :, 1], lambda w: mg.matrix_transpose(w[0:1, :, 1])])
def test_a_filter_that_is_a_view_in_the_graph_is_packed(view):
    x, filters = noise((1, 2, 2, 2)), noise((3, 2, 3, 2, 2), seed=1)
    result, weight = run(lambda x, w: (mg.nn.conv2d(x, view(w)), view(w)), x, filters)
    assert_close(result, np.einsum("nchw,ochw->no", wide(x), weight)[..., None, None])


@pytest.mark.parametrize("convolve", [mg.nn.conv2d, mg.nn.conv_transpose2d])
def test_a_batch_with_some_channels_cut_off_is_packed(convolve):
    x, weight = noise((2, 4, 3, 3)), noise((1, 1, 1, 1), seed=1)
    assert_close(run(lambda x, w: convolve(x[:, 1:2], w), x, weight), wide(x[:, 1:2]) * weight)


def shaped(shape, dtype=np.float32):
    return np.broadcast_to(dtype(0), shape)


@pytest.mark.parametrize(
    ("function", "arrays", "reason"),
    [
        (lambda x: x + 1, [shaped(3, np.float64)], "no float64"),
        (lambda x: mg.nn.softmax(x), [shaped(3, np.float64)], "no float64"),
        (lambda x: x + 1, [shaped(2**31, np.int8)], "too large"),
        (lambda x, y: mg.sum(x + y), [shaped((2**15, 1)), shaped(2**15)], "too large"),
        (lambda x, i: mg.take(x, i, axis=0), [shaped((2**28, 9), np.int8), shaped(1, np.int64)], "too large"),
        (lambda x: mg.cumulative_sum(x), [shaped(2**30, np.float16)], "too large"),
        (lambda x: mg.nn.softmax(x), [shaped((3 * 2**14, 2**15), np.float16)], "too large"),
        (mg.nn.conv1d, [shaped((1, 1, 70000)), shaped((1, 1, 65537))], "window spans 65537"),
    ],
)
def test_what_mpsgraph_cannot_do_is_refused(function, arrays, reason):
    with pytest.raises(mg.UnsupportedError, match=reason):
        compiled(function, *arrays).warmup({f"x{i}": x.shape for i, x in enumerate(arrays)})


def test_float64_arithmetic_on_shapes_is_folded_away():
    graph = mg.Graph()
    x = graph.placeholder(("n",), mg.float32, name="x")
    scale = mg.astype(mg.sqrt(mg.astype(mg.shape(x), mg.float64)), mg.float32)
    assert graph.compile(x * scale, device="metal")(np.ones(4, np.float32)).tolist() == [2] * 4
