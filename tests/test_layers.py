"""Each layer of csrc/ includes only those below it, and devices never include each other."""

import re
from collections import Counter, defaultdict
from pathlib import Path

CSRC = Path(__file__).parents[1] / "csrc"
LAYERS = [
    {"base"},
    {"memory"},
    {"ir"},
    {"eval"},
    {"passes"},
    {"device", "schedule"},
    {"cpu", "cuda", "metal"},
    {"runtime"},
    {"include", "mpsgraph", "facade"},
    {"bindings"},
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
DEVICES = LAYERS[LEVELS["cpu"]]


def sources():
    return [path for path in CSRC.rglob("*") if path.suffix in (".h", ".cpp", ".mm", ".def")]


def violations(folder, text):
    for included in re.findall(r'^#\s*(?:include|import) "(\w+)/', text, re.MULTILINE):
        if included == folder:
            continue
        if {folder, included} <= DEVICES or LEVELS[included] > LEVELS[folder]:
            yield f"{folder} includes {included}"
    if folder != "bindings" and re.search(r"<(pybind11/|Python\.h)", text):
        yield f"{folder} includes Python"
    if folder != "metal" and re.search(r"<(Foundation|Metal\w*)/", text):
        yield f"{folder} includes an Objective-C framework"


def test_layers_include_only_downwards():
    found = {
        f"{path.relative_to(CSRC)}: {violation}"
        for path in sources()
        for violation in violations(path.relative_to(CSRC).parts[0], path.read_text())
    }
    assert len(sources()) > 50
    assert not found


def test_the_check_sees_each_kind_of_violation():
    assert list(violations("ir", '#include "runtime/devices.h"')) == ["ir includes runtime"]
    assert list(violations("cpu", '#include "metal/device.h"')) == ["cpu includes metal"]
    assert list(violations("runtime", "#include <pybind11/stl.h>")) == ["runtime includes Python"]
    assert list(violations("cpu", "#import <Metal/Metal.h>")) == ["cpu includes an Objective-C framework"]


def test_no_folder_is_crowded():
    counts = Counter(path.parent.relative_to(CSRC).as_posix() for path in sources())
    assert {folder for folder, count in counts.items() if count > 26} == set()


def test_a_type_name_has_one_meaning():
    """The public C++ API mirrors the core's names, and each device has its own form of a few things."""
    each_device = {"Plan", "Planner", "Step", "Epilogue"}
    files = defaultdict(set)
    for path in sources():
        if path.relative_to(CSRC).parts[0] not in ("include", "facade"):
            for name in re.findall(
                r"^(?:struct|class|enum class) (\w+)(?: final)?(?: : [^;{]*)? \{", path.read_text(), re.M
            ):
                files[name].add(path.relative_to(CSRC).with_suffix("").as_posix())
    assert len(files) > 100
    assert not {name: found for name, found in files.items() if len(found) > 1 and name not in each_device}


def test_the_gil_is_released_only_in_the_way_that_survives_exit():
    assert not [path.name for path in sources() if "py::gil_scoped_release" in path.read_text()]
