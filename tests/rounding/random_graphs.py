"""Random graphs whose extents change. Each step takes two float tensors of rank 3, and gives another."""

import numpy as np

import mpsgraph as mg

FEATURES = 4
STEPS = []


def step(function):
    STEPS.append(function)
    return function


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def any_axis(rng):
    return int(rng.integers(3))


def extent(x, axis):
    return mg.shape(x)[axis]


def on_axis(x, axis, index):
    return x[(slice(None),) * axis + (index,)]


def like(other, x, axes=range(3)):
    """`other`, cut or padded to x's extents."""
    missing = [(0, mg.maximum(extent(x, a) - extent(other, a), 0) if a in axes else 0) for a in range(3)]
    return mg.pad(other, missing)[
        tuple(slice(0, extent(x, a)) if a in axes else slice(None) for a in range(3))
    ]


def levels(x):
    """Whole numbers, with ties, that a change in the last digit is unlikely to move."""
    return mg.round(mg.tanh(x) * 3.3 + 0.0123)


def weights(rng, x, *shape):
    return x.graph.constant(rng.standard_normal(shape, np.float32) / 2)


def indices_along(rng, x, axis):
    """In range for the axis, some of them negative."""
    count = extent(x, axis)
    return (x.graph.arange(pick(rng, count, count // 2 + 1, 3)) * 5 + 1) % count - pick(rng, 0, count)


@step
def elementwise(rng, x, other):
    y = like(other, x)
    return pick(rng, lambda: x * y, lambda: mg.where(levels(x) > 0, x, y), lambda: mg.nn.gelu(x) + 1)()


@step
def transpose(rng, x, other):
    return mg.permute_dims(x, tuple(map(int, rng.permutation(3))))


@step
def reduce(rng, x, other):
    axes = tuple(sorted({any_axis(rng), any_axis(rng)}))
    reduction = pick(rng, mg.sum, mg.mean, mg.max, mg.min, mg.prod, mg.var)
    reduced = reduction(mg.tanh(x), axis=axes, keepdims=True)
    return x - mg.tanh(reduced) if rng.random() < 0.8 else reduced


@step
def reduce_integers(rng, x, other):
    whole = mg.astype(levels(x), pick(rng, mg.int32, mg.int8))
    axis = any_axis(rng)
    operand, reduction = pick(
        rng, (whole, mg.min), (whole, mg.max), (whole > 2, mg.any), (whole > -3, mg.all)
    )
    return x + mg.astype(reduction(operand, axis=axis, keepdims=True), mg.float32)


@step
def softmax(rng, x, other):
    return pick(rng, mg.nn.softmax, mg.nn.log_softmax)(x, any_axis(rng))


@step
def scan(rng, x, other):
    return mg.tanh(pick(rng, mg.cumulative_sum, mg.cumulative_prod)(mg.tanh(x), axis=any_axis(rng)))


@step
def rank_elements(rng, x, other):
    axis, keys = any_axis(rng), levels(x)
    if rng.random() < 0.4:
        return x + mg.astype(pick(rng, mg.argmax, mg.argmin)(keys, axis=axis, keepdims=True), mg.float32) / 16
    order = mg.argsort(keys, axis=axis, descending=bool(rng.integers(2)))
    return mg.take_along_axis(x, order, axis=axis)


@step
def regroup(rng, x, other):
    a, b, c = (extent(x, axis) for axis in range(3))
    shape = pick(rng, [a * b, 1, c], [1, a, -1], [1, -1, 1], [b, a, c], [c, a * b, 1])
    y = mg.reshape(x, shape)
    if rng.random() < 0.5:
        return y
    inner = pick(rng, reduce, softmax, scan, rank_elements, elementwise)
    return mg.reshape(like(inner(rng, y, other), y), [a, b, c])


@step
def split_in_two(rng, x, other):
    half = (extent(x, 1) + 1) // 2
    even = mg.pad(x, [(0, 0), (0, half * 2 - extent(x, 1)), (0, 0)])
    shape, axis = pick(rng, ([half, 2], 2), ([2, half], 1))
    return mg.max(mg.reshape(even, [extent(x, 0), *shape, extent(x, 2)]), axis=axis)


@step
def cut(rng, x, other):
    axis = any_axis(rng)
    count = extent(x, axis)
    starts = (None, None, 1, -1, -3, count // 2)
    index = slice(pick(rng, *starts), pick(rng, None, None, None, -1, 5, count), pick(rng, 1, 1, 2, -1, -2))
    y = on_axis(x, axis, index)
    return y if rng.random() < 0.3 else mg.concat([y, on_axis(x, axis, slice(0, 1))], axis=axis)


@step
def join(rng, x, other):
    axis = any_axis(rng)
    parts = [x, like(other, x, {0, 1, 2} - {axis}), on_axis(x, axis, slice(-1, None))]
    return mg.concat([parts[i] for i in rng.permutation(3)[: rng.integers(2, 4)]], axis=axis)


@step
def surround(rng, x, other):
    widths = [(0, 0)] * 3
    amount = extent(other, any_axis(rng)) % 3
    widths[any_axis(rng)] = (pick(rng, 0, 2, amount), pick(rng, 0, 1, amount))
    mode = pick(rng, "constant", "constant", "edge", "wrap")
    return mg.pad(x, widths, mode, constant_values=0.5 if mode == "constant" else 0)


@step
def use_extents(rng, x, other):
    axis = any_axis(rng)
    count = mg.astype(extent(other, axis), mg.float32)
    ramp = mg.sin(mg.astype(x.graph.arange(extent(x, 2)), mg.float32))
    return pick(rng, lambda: x / mg.sqrt(count + 1), lambda: x + ramp, lambda: mg.tril(x))()


@step
def repeat(rng, x, other):
    axis = any_axis(rng)
    return pick(rng, lambda: mg.repeat(x, 2, axis=axis), lambda: mg.roll(x, 3, axis=axis))()


@step
def gather(rng, x, other):
    axis = any_axis(rng)
    if rng.random() < 0.3:
        return mg.expand_dims(on_axis(x, axis, pick(rng, 0, -1, 3)), axis=axis) + x
    return mg.take(x, indices_along(rng, x, axis), axis=axis)


@step
def scatter(rng, x, other):
    rows = indices_along(rng, x, 1)
    updates = mg.take(like(other, x), rows, axis=1)
    batch, rows = mg.broadcast_arrays(x.graph.arange(extent(x, 0))[:, None], rows[None])
    return mg.scatter_nd(
        x, mg.stack([batch, rows], axis=-1), updates, reduction=pick(rng, "none", "add", "max")
    )


@step
def move_block(rng, x, other):
    axis = any_axis(rng)
    sizes, sources, targets = [extent(x, a) for a in range(3)], [0] * 3, [0] * 3
    sizes[axis] = pick(rng, 1, 2, (sizes[axis] + 1) // 2)
    sources[axis], targets[axis] = extent(x, axis) // 3, -sizes[axis]
    return mg.update_slice(x, mg.dynamic_slice(x, sources, sizes) * 2, targets)


@step
def product(rng, x, other):
    keys = like(other, x, {0, 2})
    scores = mg.tanh(x @ mg.matrix_transpose(keys) / 8)
    return pick(rng, lambda: scores, lambda: mg.nn.softmax(scores) @ keys, lambda: scores @ keys / 8)()


@step
def exported_attention(rng, x, other):
    """With repeated key heads, and PyTorch's zeros for a query that sees nothing."""
    rows = like(x, weights(rng, x, 1, 1, FEATURES), {2})
    query, keys = mg.stack([rows, -rows], axis=1), like(other, rows, {0, 2})[:, None, None]
    batch, length = extent(keys, 0), extent(keys, 3)
    keys = mg.reshape(mg.broadcast_to(keys, [batch, 1, 2, length, FEATURES]), [batch, 2, length, FEATURES])
    is_seen = x.graph.arange(length) < x.graph.arange(extent(x, 1))[:, None]
    scores = mg.nn.softmax(query @ mg.matrix_transpose(keys) + mg.where(is_seen, 0.0, -np.inf))
    return mg.sum(mg.where(mg.isnan(scores), 0.0, scores) @ keys, axis=1)


@step
def layer(rng, x, other):
    rows = like(x, weights(rng, x, 1, 1, FEATURES), {2})
    return mg.nn.layer_norm(
        mg.nn.linear(rows, weights(rng, x, 6, FEATURES), weights(rng, x, 6)), (6,), eps=0.1
    )


@step
def norm(rng, x, other):
    if rng.random() < 0.5:
        return mg.nn.group_norm(pick(rng, x[:, None], x), 1, eps=0.1).reshape(mg.shape(x))
    # A group's row joins several channels, so it has padding after each.
    channels = like(x, weights(rng, x, 1, FEATURES, 1), {1})
    return mg.nn.group_norm(channels, 2, weights(rng, x, FEATURES), weights(rng, x, FEATURES), eps=0.1)


@step
def recurrent(rng, x, other):
    rows, matrices = like(x, weights(rng, x, 1, 1, 2), {2}), [weights(rng, x, 8, 2) for _ in range(2)]
    lengths = pick(rng, None, None, x.graph.arange(extent(x, 0)) * 3 % (extent(x, 1) + 2))
    output, state = mg.nn.lstm(
        rows, *matrices, reverse=bool(rng.integers(2)), lengths=lengths, batch_first=True
    )
    return output + state[1][:, None]


@step
def window(rng, x, other):
    image, stride, padding = x[:, None], pick(rng, 1, 2), pick(rng, 0, 1, 1, 1)
    kernel, bias = weights(rng, x, 1, 1, 3, 3), weights(rng, x, 1)
    return pick(
        rng,
        lambda: mg.nn.conv2d(image, kernel, bias, stride, padding),
        lambda: mg.nn.conv_transpose2d(image, kernel, bias, stride, padding),
        lambda: mg.nn.max_pool2d(image, 3, stride, padding, ceil_mode=bool(rng.integers(2))),
        lambda: mg.nn.avg_pool2d(image, 3, stride, padding, count_include_pad=bool(rng.integers(2))),
        lambda: mg.nn.interpolate(image, scale_factor=(2, 1), mode=pick(rng, "nearest", "bilinear")),
    )()[:, 0]


@step
def attention(rng, x, other):
    query = like(x, weights(rng, x, 1, 1, FEATURES), {2})
    keys = like(other, query, {0, 2})
    mask = mg.tanh(query @ mg.matrix_transpose(keys))[:, None]
    mask = pick(rng, None, mask, levels(mask) > -2, mg.where(levels(mask[:, :, :1]) > 0, 0.0, -3e38))
    query, keys = query[:, None], keys[:, None]
    if rng.random() < 0.3:
        ends = x.graph.arange(extent(x, 1))[None] + pick(rng, 1, 1000)
        return mg.nn.cached_attention(query, keys, -keys, ends=ends)[:, 0]
    is_causal = mask is None and bool(rng.integers(2))
    return mg.nn.scaled_dot_product_attention(query, keys, -keys, mask, is_causal=is_causal)[:, 0]


def random_graph(seed, steps=4):
    """The graph, its outputs, and the names of its steps."""
    rng, graph = np.random.default_rng(seed), mg.Graph()
    values = [graph.placeholder(("batch", dim, FEATURES), mg.float32, dim) for dim in ("short", "long")]
    chosen = [STEPS[seed % len(STEPS)], *(pick(rng, *STEPS) for _ in range(steps - 1))]
    names = []
    for i in rng.permutation(steps):
        try:
            values.append(chosen[i](rng, values[-1], pick(rng, *values[:2])))
        except (mg.ShapeError, mg.BoundsError):
            continue  # a fixed extent is too small for it
        names.append(chosen[i].__name__)
    return graph, [values[-1], pick(rng, *values[1:])], names


def random_feeds(seed, count):
    """The first three make every dimension that changes due for rounding."""
    rng = np.random.default_rng(seed)
    changes = pick(rng, (0, 1, 1), (1, 1, 1), (0, 0, 1), (1, 0, 0))
    fixed = (rng.integers(1, 4), rng.integers(1, 8), 9)
    for turn in range(count):
        drawn = (
            (turn + 1,) * 3 if turn < 4 else (rng.integers(1, 6), rng.integers(1, 20), rng.integers(12, 36))
        )
        batch, *lengths = np.where(changes, drawn, fixed)
        yield [rng.standard_normal((batch, length, FEATURES), np.float32) for length in lengths]
