"""A pytest plugin that runs a sample of coremltools' own op tests, with mpsgraph in the place of Core ML.

The tests keep their expected values and tolerances. `test_coremltools_suite.py` shows how it is started.
"""

import gc
import os
import random
import zlib

import numpy as np
import pytest

from mpsgraph import coreml
from mpsgraph._reconverting import compile_model

# Tests that cannot pass, by a part of their name, with the reason.
EXCLUDED = {
    **dict.fromkeys(("TestAffine", "TestCropResize", "TestNonMaximumSuppression"), "the op is not supported"),
    "invalid_indices": "expects the wording of Core ML's errors",
}

# Tests that hold only on the float16 backend.
HALF_ONLY = {
    "TestResample": "counts the casts that it adds",
    "LocalResponseNorm::test_builder_to_backend_smoke": "expects no neighbouring channels",
}

predictions = []
# Parameters are often iterators, which tests share by inheritance.
listed = {}


def pytest_addoption(parser):
    parser.addoption("--sample-size", type=int, default=100, help="how many cases to run")
    parser.addoption("--sample-seed", type=int, default=0)
    parser.addoption("--device", default="cpu")


def pytest_configure(config):
    # Both are read when the tests are imported.
    os.environ |= {"PYMIL_TEST_TARGETS": "mlprogram", "INCLUDE_MIL_FP32_UNIT_TESTS": "1"}
    import coremltools as ct
    from coremltools.converters.mil import testing_utils

    # coremltools collects after each pass, which takes most of a conversion's time.
    gc.collect = lambda *_: 0
    # The tests compare results only on a Mac.
    testing_utils._IS_MACOS = True
    ct.utils._macos_version = lambda: (26, 0)
    testing_utils.compare_backend = in_the_models_precision(testing_utils.compare_backend)
    ct.models.MLModel.make_state = lambda _: {}
    ct.models.MLModel.predict = lambda model, data, state=None: predict(
        model, data, state, config.option.device
    )


def in_the_models_precision(compare):
    """coremltools runs only its float16 backend, but some tests build float16 tensors on any backend."""

    def compared(mlmodel, *arguments, **options):
        program = mlmodel._mil_program
        constants = [op.outputs[0].val for op in program.find_ops(op_type="const")]
        if "fp16" in str(program) or any(getattr(value, "dtype", None) == np.float16 for value in constants):
            options["dtype"] = "fp16"
        return compare(mlmodel, *arguments, **options)

    return compared


def predict(model, data, state, device):
    predictions.append(model)
    graph = coreml.from_program(model)
    feeds = {}
    states = [feature.name for feature in model.get_spec().description.state]
    for name, tensor in graph.inputs.items():
        if name in states:
            feeds[name] = state.get(name, np.zeros(tensor.shape, tensor.dtype.dtype))
        elif name in data:
            feeds[name] = np.asarray(data[name]).astype(tensor.dtype.dtype)
    results = {
        name: np.array(result) for name, result in compile_model(graph, device=device).run(feeds).items()
    }
    for name in states:
        state[name] = results.pop(name)
    # As Core ML's binding does.
    return {
        name: np.atleast_1d(r.astype(np.float32) if r.dtype == np.float16 else r)
        for name, r in results.items()
    }


def pytest_generate_tests(metafunc):
    """Thins each list of parameters before pytest multiplies them out, which would take minutes."""
    option, parametrize = metafunc.config.option, metafunc.parametrize
    generator = random.Random(f"{option.sample_seed} {metafunc.definition.nodeid}")

    def thinned(argnames, argvalues, *arguments, **options):
        values = listed.setdefault(id(argvalues), (argvalues, list(argvalues)))[1]
        count = min(len(values), 1 + option.sample_size // 300)
        parametrize(argnames, generator.sample(values, count), *arguments, **options)

    metafunc.parametrize = thinned


def is_excluded(item):
    is_half = "fp16" in str(item.callspec.params["backend"])
    return any(part in item.nodeid for part in EXCLUDED | ({} if is_half else HALF_ONLY))


def pytest_collection_modifyitems(config, items):
    cases = [item for item in items if "backend" in item.fixturenames and not is_excluded(item)]
    count = min(len(cases), config.option.sample_size)
    items[:] = random.Random(config.option.sample_seed).sample(cases, count)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    import torch

    seed = zlib.crc32(f"{item.config.option.sample_seed} {item.nodeid}".encode())
    np.random.seed(seed)
    torch.manual_seed(seed)
    predictions.clear()
    try:
        yield
    except Exception:
        if predictions:
            raise
        pytest.skip("coremltools fails before there is a model to run")
    if not predictions:
        pytest.skip("the test runs no model")
