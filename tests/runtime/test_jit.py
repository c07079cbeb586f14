from collections import namedtuple

import numpy as np
import pytest

import mpsgraph as mg

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_nested_arrays_become_placeholders(device):
    Pair = namedtuple("Pair", "total name")

    @mg.jit(device=device)
    def layer(x, weights, *, axis):
        y = x @ weights["w"] + weights["rest"][0]
        return {"y": y, "pair": Pair(mg.sum(y, axis=axis), "sum")}

    for scale in (1, 2):
        result = layer(X, {"w": X.T * scale, "rest": (mg.TensorData(X[:, 0]), None)}, axis=0)
        expected = X @ X.T * scale + X[:, 0]
        assert result["y"].tolist() == expected.tolist() and result["y"].device == device
        assert (result["pair"].total.tolist(), result["pair"].name) == (expected.sum(0).tolist(), "sum")


def test_each_signature_is_traced_once():
    traced = []

    @mg.jit
    def scaled(x, factor):
        """Its own words."""
        traced.append(factor)
        return x * factor

    calls = [
        (X, 1),
        (X, True),
        (X, 1.0),
        (X, 0.0),
        (X, -0.0),
        (X, float("nan")),
        (X[0], 1),
        (X.astype("i4"), 1),
    ]
    for x, factor in calls * 2:
        # As text, which tells -0.0 from 0.0 and shows the dtype, but not which NaN a device makes.
        assert repr(np.asarray(scaled(x + 1, factor))) == repr((x + 1) * factor)
    assert len(traced) == len(calls) and scaled.__doc__ == "Its own words."


def test_the_least_recent_trace_is_dropped():
    traced = []
    shifted = mg.jit(lambda x, n: traced.append(n) or x + n, max_specializations=2)
    for n in (1, 2, 1, 3, 1, 2):
        shifted(X, n)
    assert traced == [1, 2, 3, 2]


def test_methods_and_nested_calls():
    class Model:
        def __init__(self, shift):
            self.shift = shift

        @mg.jit
        def inner(self, x):
            return x + self.shift

        @mg.jit
        def outer(self, x):
            return self.inner(x) * 2

    assert [Model(shift).outer(X).tolist() for shift in (1, 2)] == [((X + n) * 2).tolist() for n in (1, 2)]


def test_misuse():
    with pytest.raises(mg.DTypeError, match="did you mean 'device'"):
        mg.jit(devise="cpu")
    with pytest.raises(mg.DTypeError, match="takes a function"):
        mg.jit("cpu")
    with pytest.raises(mg.DTypeError, match="hashable"):
        mg.jit(lambda x, names: x)(X, {"a"})
    with pytest.raises(mg.DTypeError, match="must return a tensor"):
        mg.jit(lambda x: None)(X)
    endless = []
    endless.append(endless)
    with pytest.raises(mg.ShapeError, match="nested too deeply"):
        mg.jit(lambda x: x)(endless)
