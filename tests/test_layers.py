"""Each layer of csrc/ and python/ uses only those below it. Devices, and front ends, never use each other."""

import ast
import graphlib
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
    {"device", "schedule", "coreml"},
    {"cpu", "cuda", "metal"},
    {"runtime"},
    {"include", "mpsgraph", "facade"},
    {"bindings", "c_api"},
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


PACKAGE = Path(__file__).parents[1] / "python" / "mpsgraph"
# Every module that is not named here is a leaf, which knows nothing of graphs.
PYTHON_LAYERS = [
    {"_tensor", "_executable"},
    {"_graph", "_reconverting"},
    {"_control", "_ops", "_array", "nn", "metal", "_jit"},
    {"_hub", "_load", "__init__"},
    {"_frontend"},
    {"onnx", "coreml", "text", "torch"},
    {"_cli", "_selftest", "__main__"},
]
PYTHON_LEVELS = {name: level for level, names in enumerate(PYTHON_LAYERS, 1) for name in names}
FRONT_ENDS = PYTHON_LAYERS[-2]


def run_time_imports(node):
    """Those inside functions too. An import for the type checker alone never runs."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from run_time_imports(child)


def import_graph(texts):
    """From each module, as the parts of its path, to the package's modules that it imports."""

    def module(parts):
        candidates = [parts, (*parts, "__init__"), parts[:-1], (*parts[:-1], "__init__")]
        return next(candidate for candidate in candidates if candidate in texts)

    def imported(importer, statement):
        for alias in statement.names:
            path = f"{getattr(statement, 'module', None) or ''}.{alias.name}".strip(".").split(".")
            if getattr(statement, "level", 0):
                yield module((*importer[: -statement.level], *path))
            elif path[0] == "mpsgraph":
                yield module(tuple(path[1:]))

    return {
        name: {
            found for statement in run_time_imports(ast.parse(text)) for found in imported(name, statement)
        }
        for name, text in texts.items()
    }


def python_violations(texts):
    graph = import_graph(texts)
    for importer, modules in graph.items():
        for own, other in ((importer[0], module[0]) for module in modules):
            is_above = PYTHON_LEVELS.get(other, 0) > PYTHON_LEVELS.get(own, 0)
            if is_above or (own != other and {own, other} <= FRONT_ENDS):
                yield f"{'/'.join(importer)} imports {other}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "a circle: " + ", ".join(sorted({"/".join(module) for module in error.args[1]}))


def test_python_imports_only_downwards_and_in_no_circle():
    paths = [*PACKAGE.rglob("*.py"), PACKAGE / "_core.pyi"]
    texts = {path.relative_to(PACKAGE).with_suffix("").parts: path.read_text() for path in paths}
    assert len(texts) > 50
    assert list(python_violations(texts)) == []
    assert max(Counter(path.parent for path in paths).values()) <= 28


def test_the_python_check_sees_each_kind_of_violation():
    def check(**texts):
        return list(
            python_violations({tuple(name.split("_in_")[::-1]): text for name, text in texts.items()})
        )

    assert check(_files="def f():\n from ._graph import Graph", _graph="") == ["_files imports _graph"]
    assert check(a_in_onnx="import mpsgraph.coreml.b", b_in_coreml="") == ["onnx/a imports coreml"]
    assert check(_ops="from . import nn", nn="from ._ops import x") == ["a circle: _ops, nn"]
