"""ONNX's own node cases: those in the default domain whose inputs and outputs are tensors of our dtypes."""

import os
import pickle
import tomllib
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import mpsgraph.onnx
from mpsgraph._reconverting import compile_model

_TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
_ELEMENT_TYPES = {getattr(onnx.TensorProto, name) for name in _TYPES.split()}
# A few roundings' worth: the expected values round after every step, and ours often only once.
_HALF_TOLERANCES = {"float16": 2**-8, "bfloat16": 2**-5}


class Case(NamedTuple):
    name: str
    model: bytes
    inputs: list
    outputs: list
    rtol: float
    atol: float


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _generate():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    for case in collected:
        graph = case.model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        if types <= _ELEMENT_TYPES and not any(node.domain for node in graph.node):
            ((inputs, outputs),) = case.data_sets
            arrays = [[_array(value) for value in values] for values in (inputs, outputs)]
            yield (case.name, case.model.SerializeToString(), *arrays, case.rtol, case.atol)


def load():
    """Generating the cases takes seconds, so they are cached under `build/`."""
    cache = Path(__file__).parents[2] / "build" / f"onnx-{onnx.__version__}-numpy-{np.__version__}.cases"
    if not cache.exists():
        cache.parent.mkdir(exist_ok=True)
        scratch = cache.with_suffix(f".{os.getpid()}")
        scratch.write_bytes(pickle.dumps(list(_generate())))
        scratch.replace(cache)
    return [Case(*fields) for fields in pickle.loads(cache.read_bytes())]


def refusals_on(kind):
    """From the name of each case to words that its error must contain."""
    refusals = tomllib.loads(Path(__file__).with_name("refusals.toml").read_text())
    groups = [*refusals["every_device"], *refusals.get(kind, ())]
    return {f"test_{name}": group["reason"] for group in groups for name in group["cases"]}


def _assert_plausible(successes, probabilities):
    """The number of successes lies within five standard deviations of its mean."""
    deviation = np.sqrt(np.sum(probabilities * (1 - probabilities)))
    assert abs(np.sum(successes) - np.sum(probabilities)) <= 5 * deviation


def _check_bernoulli(case, executable, feeds):
    (probabilities,) = feeds.values()
    if "expanded" in case.name:
        # ONNX's function has its comparison the wrong way round, and these cases spell it out.
        probabilities = 1 - probabilities
    draws = np.stack([np.asarray(*executable.run(feeds).values()) for _ in range(40)])
    assert set(np.unique(draws)) <= {0, 1}
    # A node with a seed repeats itself, and so gives only one sample.
    draws = np.unique(draws, axis=0)[:1] if (draws == draws[0]).all() else draws
    _assert_plausible(draws, np.broadcast_to(probabilities, draws.shape))


def _check_dropout(results, x, ratio):
    kept = results[1] if len(results) > 1 else results[0] != 0
    np.testing.assert_allclose(results[0], kept * x / (1 - ratio), rtol=1e-6)
    _assert_plausible(kept, np.full(x.shape, 1 - ratio))


def _check_values(case, actual, expected):
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    rtol, atol = case.rtol, case.atol
    if case.name.startswith("test_dft_inverse"):
        # Where the exact result is 0, these expect the noise of NumPy's float32 transform: 1.9e-7.
        atol = 1e-6
    if expected.dtype.name in _HALF_TOLERANCES:
        rtol = _HALF_TOLERANCES[expected.dtype.name]
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        atol = rtol / 4 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol, atol)


def check(case, device):
    graph = mpsgraph.onnx.from_proto(onnx.load_from_string(case.model))
    feeds = dict(zip(graph.inputs, case.inputs, strict=True))
    with compile_model(graph, device=device) as executable:
        results = [np.asarray(result) for result in executable.run(feeds).values()]
        assert [(y.dtype, y.shape) for y in results] == [(y.dtype, y.shape) for y in case.outputs]
        if case.name.startswith("test_bernoulli"):
            _check_bernoulli(case, executable, feeds)
        elif case.name.startswith("test_training_dropout"):
            _check_dropout(results, *case.inputs[:2])
        else:
            for actual, expected in zip(results, case.outputs, strict=True):
                _check_values(case, actual, expected)
