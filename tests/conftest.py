from importlib import metadata

import pytest
from packaging.version import Version

import mpsgraph as mg


def pytest_runtest_setup(item):
    for mark in item.iter_markers("reference_since"):
        for package, version in mark.kwargs.items():
            if Version(metadata.version(package)) < Version(version):
                pytest.skip(f"its reference needs {package} {version}, not {metadata.version(package)}")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = [device.name for device in mg.devices()]
        marks = {name: [] if name == "cpu" else [pytest.mark.gpu] for name in names}
        metafunc.parametrize("device", [pytest.param(name, marks=marks[name]) for name in names])
