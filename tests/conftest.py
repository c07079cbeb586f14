import gc
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version

import mpsgraph as mg

_generators = []


def pytest_collection_finish():
    folder = str(Path(__file__).parent)
    modules = [
        m
        for m in list(sys.modules.values())
        if str(getattr(m, "__dict__", {}).get("__file__")).startswith(folder)
    ]
    _generators.extend(x for m in modules for x in vars(m).values() if isinstance(x, np.random.Generator))
    # Tests that count live memory collect garbage often, and need not walk all of PyTorch each time.
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    # A test's data must not depend on which tests its worker happened to run before it.
    for generator in _generators:
        generator.bit_generator.state = np.random.PCG64(0).state
    for mark in item.iter_markers("reference_since"):
        for package, version in mark.kwargs.items():
            if Version(metadata.version(package)) < Version(version):
                pytest.skip(f"its reference needs {package} {version}, not {metadata.version(package)}")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = [device.name for device in mg.devices()]
        marks = {name: [] if name == "cpu" else [pytest.mark.gpu] for name in names}
        metafunc.parametrize("device", [pytest.param(name, marks=marks[name]) for name in names])
