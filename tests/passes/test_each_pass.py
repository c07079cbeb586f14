"""Each pass alone: a graph's text goes in, and the text that comes out is read back as one formula."""

import math
import re

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import _core, _ops

NODE = re.compile(r'%(\d+) = "mps\.(\w+)"\((.*?)\) (.*): \(.*\) -> tensor<(?:[\d?]+x)*(\w+)>')
MATRIX = np.arange(16, dtype=np.float32).reshape(4, 4) / 32
VECTOR = np.float32([0.5, 1, 1.5, 2])
KEEP = np.array([True, False, True, True])
TABLE = np.ones((600, 4), np.float32)
FILTER = np.full((4, 4, 1), 0.5, np.float32)


def formula_of(text):
    """A scalar constant is its number and another is its dtype. A cast is named after its result."""
    formulas = {}
    for value, op, operands, attributes, dtype in NODE.findall(text):
        if op == "placeholder":
            formulas[value] = re.search(r'name = "(\w+)"', attributes)[1]
        elif op == "constant":
            number = re.search(r"dense<([-\w.+]+)> : tensor<[a-z]", attributes)
            formulas[value] = number[1] if number else f"[{dtype}]"
        else:
            arguments = ", ".join(formulas[name] for name in re.findall(r"%(\d+)", operands))
            formulas[value] = f"{dtype if op == 'cast' else op}({arguments})"
    return formulas[re.search(r'"func.return"\(%(\d+)\)', text)[1]]


def text_of(build):
    """The arguments' names choose the inputs: `i` holds ids, `h` halves, `d` doubles, others float32."""
    g = mg.Graph()
    names = build.__code__.co_varnames[: build.__code__.co_argcount]
    dtypes = {"i": mg.int64, "h": mg.float16, "d": mg.float64}
    shapes = {"q": (1, 2, 4, 4), "image": (1, 4, 4)}
    inputs = [g.placeholder(shapes.get(name, (4, 4)), dtypes.get(name, mg.float32), name) for name in names]
    g.outputs = {"result": build(*inputs)}
    return g.dump()


def wide(x):
    return mg.astype(x, mg.float64)


def single(x):
    return mg.astype(x, mg.float32)


def product(x):
    return mg.nn.linear(x, MATRIX)


def rows_at(positions):
    return mg.nn.embedding(positions, positions.graph.constant(TABLE))


def rms(x, axis=-1):
    return x / mg.sqrt(mg.mean(x * x, axis=axis, keepdims=True) + 0.25)


def gelu_scaling(h, scaled):
    return h * (_ops.primitive("erf", [mg.astype(scaled / math.sqrt(2), mg.float16)]) + 1) * 0.5


def attention(q, fill, axis=-1):
    return mg.nn.softmax(mg.where(KEEP, q @ q.mT, fill), axis=axis) @ q


HALF = "linear(f16(x), [f16])"
CHANGED = {
    "simplify": {
        "times one": (lambda x: -(x * 1.0), "negative(x)"),
        "minus zero": (lambda x: -(x - 0.0), "negative(x)"),
        "plus negative zero": (lambda x: -(x + -0.0), "negative(x)"),
        "a square": (lambda x: x**2.0, "multiply(x, x)"),
        "transposes": (lambda x: -x.mT.mT, "negative(x)"),
        "transposes around a cast": (lambda h: -single(h.mT).mT, "negative(f32(h))"),
        "constants": (lambda x: x + mg.sqrt(x.graph.constant(np.float32(4))), "add(x, 2.0)"),
        "a cast up and back": (lambda h: -mg.astype(single(h), mg.float16), "negative(h)"),
        "isnan in float64": (lambda x: mg.isnan(wide(x)), "is_nan(x)"),
        "a comparison in float64": (lambda x, y: mg.abs(wide(x)) < wide(y), "less(abs(x), y)"),
        "a sum cast back": (lambda x, y: single(wide(x) + wide(y)), "add(x, y)"),
    },
    "fuse": {
        "linear": (lambda x: x @ MATRIX + VECTOR, "linear(x, [f32], [f32])"),
        "rms norm": (lambda x: rms(x) * VECTOR, "rms_norm(x, [f32])"),
        "layer norm": (lambda x: rms(x - mg.mean(x, axis=-1, keepdims=True)), "layer_norm(x, [f32], [f32])"),
        "gelu": (lambda x: x * (_ops.primitive("erf", [x / math.sqrt(2)]) + 1) * 0.5, "gelu(x)"),
        "gelu of a half that is scaled in float32": (lambda h: gelu_scaling(h, single(h)), "gelu(h)"),
        "attention": (lambda q: attention(q, -math.inf), "attention(q, q, q, [f32])"),
    },
    "fuse_weights": {
        "a scale": (lambda image: mg.nn.conv1d(image, FILTER) * VECTOR[:, None], "conv(image, [f32])"),
        "a long run of positions": (lambda x: rows_at(x.graph.arange(300) + 2) @ x, "linear([f32], x)"),
    },
    "mark_exact_products": {
        "positions": (
            lambda i: product(single(i) * 0.5),
            "bitcast(bitcast(linear(multiply(f32(i), 0.5), [f32])))",
        ),
        "a table": (lambda x, i: x @ mg.cos(single(i)), "bitcast(bitcast(matmul(x, cos(f32(i)))))"),
    },
    "lower_to_float16": {
        "an activation": (lambda x: mg.tanh(product(x) * 0.5), f"f32(tanh(multiply({HALF}, 0.5)))"),
        "a bounded partner": (lambda x: product(x) * mg.cos(x), f"f32(multiply({HALF}, f16(cos(x))))"),
        "pooling": (
            lambda x: product(mg.mean(product(x), axis=0)),
            f"f32(linear(reduce_mean({HALF}), [f16]))",
        ),
        "a mean in arithmetic": (
            lambda x: -mg.mean(product(x), axis=0),
            f"negative(reduce_mean(f32({HALF})))",
        ),
        "an input": (lambda x, y: product(x) + y, f"add(f32({HALF}), y)"),
        "a fed bias": (
            lambda x, y: mg.nn.linear(x, MATRIX, mg.max(y, axis=0)),
            f"add(f32({HALF}), reduce_max(y))",
        ),
        "integers": (lambda x, i: product(x) * single(i), f"multiply(f32({HALF}), f32(i))"),
        "a large constant": (lambda x: product(x) + 1e9, f"add(f32({HALF}), 1.0e+09)"),
        "an odd whole number": (lambda x: product(x) + 2049, f"add(f32({HALF}), 2049.0)"),
        "a threshold": (lambda x: product(x) < 0.3, f"less(f32({HALF}), 0.3)"),
        "a ranking": (lambda x: mg.argmax(mg.tanh(product(x)), axis=0), f"argmax(tanh(f32({HALF})))"),
        "a mark": (
            lambda x: _ops.build("bitcast", _ops.build("bitcast", product(x), mg.int32), mg.float32),
            "linear(x, [f32])",
        ),
    },
    "lower_to_bfloat16": {
        "a large constant": (
            lambda x: product(x) * 2.0**20,
            "f32(multiply(linear(bf16(x), [bf16]), 1.05e+06))",
        ),
    },
    "decompose": {
        "linear": (lambda x, y: mg.nn.linear(x, y, VECTOR), "add(matmul(x, transpose(y)), [f32])"),
        "softmax": (
            lambda x: mg.nn.softmax(x, axis=-1),
            "divide(exp(subtract(x, reduce_max(x))), reduce_sum(exp(subtract(x, reduce_max(x)))))",
        ),
    },
}
UNCHANGED = {
    "simplify": {
        "plus zero, which changes -0": lambda x: x + 0.0,
        "minus negative zero": lambda x: x - -0.0,
        "zero minus": lambda x: 0.0 - x,
        "times zero, which keeps NaN": lambda x: x * 0.0,
        "a difference with itself": lambda x: x - x,
        "a cast down and back": lambda x: single(mg.astype(x, mg.float16)),
        "ids through a float": lambda i: mg.astype(single(i), mg.int64),
        "two roundings in float64": lambda x, y: single(wide(x) * wide(y) + wide(x)),
        "a float64 constant": lambda x: single(wide(x) * 0.1),
        "a float64 input": lambda x, d: wide(x) < d,
        "ids in float64": lambda i: wide(i) < 2.0**24 + 1,
    },
    "fuse": {
        "a norm of another axis": lambda x: rms(x, 0),
        "gelu that scales another value": lambda h, x: gelu_scaling(h, x),
        "a mild fill": lambda q: attention(q, -2.0),
        "a softmax over queries": lambda q: attention(q, -math.inf, -2),
        "a scale, before weights may fold": lambda image: mg.nn.conv1d(image, FILTER) * VECTOR[:, None],
    },
    "fuse_weights": {
        "every other position": lambda x: mg.take(x.graph.constant(TABLE), x.graph.arange(300) * 2, axis=0),
        "an infinite scale": lambda image: (
            mg.nn.conv1d(image, FILTER) * np.float32([[1], [np.inf], [1], [1]])
        ),
    },
    "mark_exact_products": {
        "weights": lambda x: product(x),
        "quantised weights": lambda x: x @ (single(x.graph.constant(np.eye(4, dtype=np.int8))) * 0.5),
        "masked activations": lambda x, i: product(x * single(i)),
    },
    "lower_to_float16": {
        "no product": lambda x: mg.tanh(x * 3),
        "an angle": lambda x: mg.sin(product(x) * 2),
        "an index": lambda x: mg.astype(product(x) * 100, mg.int64),
        "a logarithm": lambda x: mg.log(product(x)),
        "large weights": lambda x: mg.nn.linear(x, MATRIX * np.float32(1e6)),
        "tiny weights": lambda x: mg.nn.linear(x, MATRIX * np.float32(1e-6)),
        "float64": lambda d: d @ d,
    },
    "decompose": {"primitives": lambda x: mg.tanh(x @ x)},
    "guard_indices": {"no indices": lambda x: -x},
}


def cases(table):
    return [
        pytest.param(name, case, id=f"{name}: {title}")
        for name in table
        for title, case in table[name].items()
    ]


@pytest.mark.parametrize(("name", "case"), cases(CHANGED))
def test_a_pass_rewrites(name, case):
    build, expected = case
    assert formula_of(_core.run_pass(text_of(build), name)) == expected


@pytest.mark.parametrize(("name", "build"), cases(UNCHANGED))
def test_a_pass_leaves_alone(name, build):
    text = text_of(build)
    assert formula_of(_core.run_pass(text, name)) == formula_of(text)


def test_an_index_is_clamped_and_reported():
    text = _core.run_pass(text_of(lambda x, i: mg.take(x, i, axis=0)), "guard_indices")
    assert re.findall(r'"mps\.(minimum|reduce_min|reduce_max|gather)"', text).count("gather") == 1
    assert all(f'"mps.{op}"' in text for op in ("minimum", "reduce_min", "reduce_max")) and "hidden" in text


def test_an_unknown_pass_is_refused():
    with pytest.raises(mg.Error, match="no pass named 'tidy'"):
        _core.run_pass(text_of(lambda x: -x), "tidy")
