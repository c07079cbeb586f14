"""Runs the one list of op cases on every device."""

import re

import numpy as np
import pytest
from op_cases import CASES
from op_cases.case import EMPTY, LARGE, SMALL, Recorder

import mpsgraph as mg
from mpsgraph import _core

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Using padding='same':UserWarning")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def scattered_view(array):
    """The same values at an offset, in reversed, transposed and gapped memory."""
    storage = np.ones([2 * extent + 2 for extent in array.shape[::-1]] + [3], array.dtype)
    view = storage[(*(slice(2 * extent, 0, -2) for extent in array.shape[::-1]), ..., 1)].T
    view[...] = array
    return view


class Program:
    """One graph that holds a case once for each dtype."""

    def __init__(self, case, dtypes, sizes, device, symbolic=False):
        self.case = case
        self.dtypes = dtypes
        graph = mg.Graph()
        outputs = [y for dtype in dtypes for y in case.build(graph, case.sample(sizes, dtype), symbolic)]
        self.declared = [(y.shape, y.dtype) for y in outputs]
        self.executable = graph.compile(outputs, device=device)

    def check(self, sizes, layout=np.asarray, run="run"):
        samples = {dtype: self.case.sample(sizes, dtype) for dtype in self.dtypes}
        feeds = [layout(array) for arrays in samples.values() for array in arrays]
        results = getattr(self.executable, run)(
            dict(zip(self.executable.inputs, feeds, strict=True))
        ).values()
        expected = [
            (*pair, f"{dtype} result {position} at {sizes}")
            for dtype, arrays in samples.items()
            for position, pair in enumerate(self.case.expected(arrays, dtype))
        ]
        for result, reference, (shape, dtype) in zip(results, expected, self.declared, strict=True):
            self.case.check(result.numpy(), *reference)
            assert result.dtype == dtype
            assert all(sizes.get(dim, dim) in (None, n) for dim, n in zip(shape, result.shape, strict=True))


@each_case
def test_every_dtype(case, device):
    dtypes = [dtype for dtype in case.dtypes if dtype != "float64" or device != "metal"]
    Program(case, dtypes, LARGE, device).check(LARGE)


@each_case
def test_the_plain_evaluator_and_the_decompositions(case):
    Program(case, case.dtypes, SMALL, "cpu").check(SMALL, run="_evaluate")


@each_case
def test_symbolic_strided_and_empty(case, device):
    program = Program(case, case.dtypes[:1], SMALL, device, symbolic=True)
    program.check(SMALL, scattered_view)
    if case.can_be_empty():
        program.check(EMPTY)
        Program(case, case.dtypes[:1], EMPTY, device).check(EMPTY)


@pytest.mark.slow
@each_case
def test_constant_inputs(case, device):
    """Folding takes the plain evaluator's path, and weights take the packed ones."""
    arrays = case.sample(SMALL, case.dtypes[0])
    for fed in {0, min(1, len(arrays))}:
        graph = mg.Graph()
        tensors = [
            graph.placeholder(a.shape, a.dtype) if i < fed else graph.constant(a)
            for i, a in enumerate(arrays)
        ]
        outputs = case.apply(tensors)
        results = graph.compile(outputs, device=device)(*arrays[:fed])
        for result, expected in zip(results, case.expected(arrays, case.dtypes[0]), strict=True):
            case.check(result.numpy(), *expected, f"{fed} inputs fed")


SHARDS = 8


@pytest.mark.parametrize("shard", range(SHARDS))
def test_float64_is_right_or_refused_by_name(device, shard):
    """Only Metal may refuse it, and Metal must wherever it would have to compute with it."""
    cases = [case for case in CASES if "float64" in case.dtypes][shard::SHARDS]
    refused = set()
    for case in cases:
        try:
            Program(case, ["float64"], SMALL, device).check(SMALL)
        except mg.UnsupportedError as error:
            assert "float64" in str(error)
            refused.add(case.name)
    if device == "metal":
        assert {"add", "sum-last", "matmul", "conv2d"} & {case.name for case in cases} <= refused
    else:
        assert not refused


def test_every_function_and_op_has_a_case():
    array_functions, layers = Recorder(mg), Recorder(mg.nn)
    ops = set()
    for case in CASES:
        graph = mg.Graph()
        namespace = layers if case.is_layer else array_functions
        graph.outputs = case.build(graph, case.sample(SMALL, case.dtypes[0]), True, namespace)
        ops.update(re.findall(r'"\w+\.(\w+)"\(', graph.dump()))

    modules = ("mpsgraph._array", "mpsgraph._control")
    functions = {
        name for name in mg.__all__ if getattr(getattr(mg, name), "__module__", "").startswith(modules)
    }
    answer_at_once = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
    assert functions - array_functions.used == answer_at_once
    assert set(mg.nn.__all__) - layers.used == set()
    assert {row[0] for row in _core.op_table()} - ops == set()
    assert len({case.name for case in CASES}) == len(CASES)
