"""The slices, gathers, scatters and norms of MPSGraph's dumps, beside NumPy."""

import numpy as np
import pytest
from format_helpers import SAMPLES, run

import mpsgraph as mg

X = np.random.default_rng(0).standard_normal((2, 4, 6)).astype(np.float32)
END = 2**31 - 1


def spelt(array, dynamic=False):
    extents = ["?" if dynamic else str(extent) for extent in array.shape]
    return f"tensor<{'x'.join([*extents, 'f32' if array.dtype.kind == 'f' else 'si32'])}>"


def dump(op, operands, attributes, results, dynamic=False):
    """One op. Arrays are fed, and Python's integers and lists are constants."""
    arguments, lines, feeds, types = [], [], {}, []
    for i, operand in enumerate(operands):
        types.append(spelt(np.asarray(operand), dynamic and i == 0))
        if isinstance(operand, np.ndarray):
            feeds[f"arg{len(feeds)}"] = operand
            arguments.append(f"%v{i}: {types[-1]}")
        else:
            value = f"dense<{operand}> : {types[-1]}"
            lines.append(f'%v{i} = "mps.constant"() <{{value = {value}}}> : () -> {types[-1]}')
    names = ", ".join(f"%v{i}" for i in range(len(operands)))
    declared = ", ".join(spelt(result, dynamic) for result in results)
    properties = f"<{{{attributes}}}>" if attributes else ""
    lines.append(
        f'%r:{len(results)} = "mps.{op}"({names}) {properties} : ({", ".join(types)}) -> ({declared})'
    )
    body = "\n".join(lines)
    return f"module {{ func.func @main({', '.join(arguments)}) {{\n{body}\n}} }}", feeds


def masks(begin=0, end=0, shrink=0):
    return f"begin_mask = {begin} : ui32, end_mask = {end} : ui32, shrink_axis_mask = {shrink} : ui32"


def changed(index, updates, ufunc=None):
    result = X.copy()
    ufunc.at(result, index, updates) if ufunc else result.__setitem__(index, updates)
    return result


def standardized(axes, epsilon):
    return (X - X.mean(axes, keepdims=True)) / np.sqrt(X.var(axes, keepdims=True) + epsilon)


def mode(name):
    return f"mode = #mps.scatter_mode<{name}>"


S = np.s_
ROWS, TWICE, PAIRS = np.int32([3, 0]), np.int32([1, 1]), np.int32([[1, 3], [0, 2]])
ALONG = np.argsort(X, 2)[..., :2].astype(np.int32)
AT = (*np.indices(ALONG.shape)[:2], ALONG)
U = X[::-1, 1:3] * 2
MEAN, VARIANCE = X.mean(2, keepdims=True), X.var(2, keepdims=True)
SCALE, BIAS = X[0, 0], X[1, 1]
EPSILON = "epsilon = 2.500000e-01 : f32"
CASES = [
    ("strided_slice", [X, [0, 1, -4], [END, 3, END], [1, 1, 2]], "", X[:, 1:3, -4::2]),
    ("strided_slice", [X, [1, 1, 1], [0, 0, 3], [1, -1, 1]], masks(6, 3), X[1:, ::-1, :3]),
    ("strided_slice", [X, [-1, 1, 2], [0, 3, 3], [1, 1, 1]], masks(shrink=5), X[-1, 1:3, 2]),
    ("strided_slice", [X, np.int32([1, 1]), np.int32([2, 4]), [1, 2]], masks(shrink=1), X[1, 1:4:2]),
    ("strided_slice_update", [X, U, [9, -3, 0], [0, 3, 0], [1, 1, 1]], masks(1, 5), changed(S[:, 1:3], U)),
    ("strided_slice_update", [X, U[:, 0], [0, 2], [2, 3], [1, 1]], masks(0, 0, 2), changed(S[:, 2], U[:, 0])),
    ("split", [X, -1, [1, 3, 2]], "", np.split(X, [1, 4], -1)),
    ("split", [X, 2], "num_splits = 3 : ui32", np.split(X, 3, 2)),
    ("split", [X.ravel(), 0, [2] * 24], "", np.split(X.ravel(), 24)),
    ("tile", [X, [2, 1, 3]], "", np.tile(X, [2, 1, 3])),
    ("reverse", [X, [0, -1]], "", X[::-1, :, ::-1]),
    ("reverse", [X], "", np.flip(X)),
    ("gather_nd", [X, PAIRS], "batch_dims = 0 : ui32", X[[1, 0], [3, 2]]),
    ("gather_nd", [X, ROWS[:, None]], "batch_dims = 1 : ui32", X[[0, 1], ROWS]),
    ("gather_along_axis", [X, ALONG, 2], "", np.take_along_axis(X, ALONG, 2)),
    ("scatter", [X, U, ROWS, 1], mode("set"), changed(S[:, ROWS], U)),
    ("scatter", [X, U, TWICE, -2], mode("add"), changed(S[:, TWICE], U, np.add)),
    ("scatter", [X, U, TWICE, 1], mode("sub"), changed(S[:, TWICE], U, np.subtract)),
    ("scatter", [X, U, TWICE, 1], "mode = 5 : i32", changed(S[:, TWICE], U, np.maximum)),
    ("scatter_nd", [X, U[0], PAIRS], mode("mul"), changed(([1, 0], [3, 2]), U[0], np.multiply)),
    ("scatter_along_axis", [X, X[..., :2], ALONG, 2], mode("set"), changed(AT, X[..., :2])),
    ("reduction_variance", [X, [2]], "keep_dims", VARIANCE),
    ("normalization", [X, MEAN, VARIANCE, SCALE, BIAS], EPSILON, standardized(2, 0.25) * SCALE + BIAS),
    ("layer_norm", [X, [2], SCALE, BIAS], EPSILON, standardized(2, 0.25) * SCALE + BIAS),
    ("layer_norm", [X, [-1, 1], X[:1], X[1]], "", standardized((1, 2), 1e-5) * X[0] + X[1]),
    ("layer_norm", [X, [1], SCALE[:4], BIAS[:4]], EPSILON,
     standardized(1, 0.25) * SCALE[:4, None] + BIAS[:4, None]),
]  # fmt: skip


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("op", "operands", "attributes", "expected"), CASES, ids=[case[0] for case in CASES])
def test_values(op, operands, attributes, expected, dynamic, device):
    expected = expected if isinstance(expected, list) else [expected]
    text, feeds = dump(op, operands, attributes, expected, dynamic)
    for result, wanted in zip(run(mg.parse(text), feeds, device).values(), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "error", "message"),
    [
        ("scatter", [X, U, ROWS, 1], mode("div"), mg.UnsupportedError, "the mode"),
        ("scatter", [X, U, ROWS, 1], "", mg.FormatError, "needs the attribute mode"),
        ("scatter_nd", [X, U, PAIRS], f"batch_dims = 1, {mode('set')}", mg.UnsupportedError, "batch"),
        ("strided_slice_update", [X, U[:1], [0], [2], [2]], "", mg.UnsupportedError, "step"),
        ("strided_slice", [X, [0, 0], [1], [1]], "", mg.FormatError, "equally many"),
        ("split", [X, 2, [5]], "", mg.FormatError, "add up to 5"),
        ("layer_norm", [X, [2], SCALE, BIAS], "eps = 1.0", mg.UnsupportedError, "eps"),
    ],
)
def test_refusals(op, operands, attributes, error, message):
    with pytest.raises(error, match=f"line .*{message}"):
        mg.parse(dump(op, operands, attributes, [X])[0])


def test_our_namesakes_are_still_ours_without_a_version():
    g = mg.Graph()
    x = mg.nn.layer_norm(g.placeholder(X.shape, mg.float32, "x"), (6,), SCALE, BIAS, 0.25)
    g.outputs = {"y": mg.scatter_nd(x, [[1]], X[:1])}
    text = g.dump().replace("attributes {mpsgraph.version = 1}", "")
    assert '"mps.layer_norm"' in text and '"mps.scatter"' in text and "version" not in text
    expected = np.stack([standardized(2, 0.25)[0] * SCALE + BIAS, X[0]])
    np.testing.assert_allclose(run(mg.parse(text), {"x": X})["y"], expected, rtol=1e-5, atol=1e-5)


def test_a_function_of_apples_dialect_inside_its_own_module():
    graph = mg.parse("""module { "mps.module"() ({ "mps.func"() ({
        ^bb0(%arg0: tensor<2xf32>):
          %0 = "mps.square"(%arg0) : (tensor<2xf32>) -> tensor<2xf32>
          "mps.return"(%0) : (tensor<2xf32>) -> ()
        }) : () -> () }) : () -> () }""")
    assert run(graph, {"arg0": [2, 3]})["output0"].tolist() == [4, 9]


def test_the_sample_that_writes_embeddings_to_a_cache(device):
    table, ids, cache = X[0].T[:5], np.int32([[2], [0]]), X[1, :3, :2].copy()
    graph = mg.load(SAMPLES / "apple_transformer.mlir")
    result = run(graph, {"arg0": table, "arg1": ids, "arg2": cache}, device)["output0"]
    rows = table[ids[:, 0]]
    rows = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 0.01) * 2 + 2
    cache[1:] = rows[:, :2]
    cache[ids[:, 0]] += rows[:, 2:]
    np.testing.assert_allclose(result, cache[:, 1], rtol=1e-5, atol=1e-5)
