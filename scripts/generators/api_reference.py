"""Writes docs/api.md: every public Python name that docs/ops.md does not have."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .markdown import table
from .op_reference import PYTHON_SECTIONS
from .python_api import PACKAGE, Definition, exported, find, methods, module_file, parameters

# Each module as the manual spells it, and its path in the package.
MODULES = {
    "mg": "",
    "mg.metal": "metal",
    "mg.onnx": "onnx",
    "mg.onnx.backend": "onnx/backend",
    "mg.coreml": "coreml",
    "mg.torch": "torch",
    "mg.text": "text",
}
# The sections for `mg`, and the names in each. A name that is not listed goes into the last.
SECTIONS = {
    "Loading and compiling": ["compile", "jit", "load", "parse", "load_weights"],
    "Graphs": ["Graph", "Tensor"],
    "Running": ["Executable"],
    "Data": ["TensorData", "Buffer", "from_dlpack", "DType", "dtype"],
    "Devices and command buffers": ["Device", "devices", "default_device", "stats", "CommandBuffer"],
}
# Only the package itself calls these classes.
NOT_CONSTRUCTED = {"Executable", "Tensor", "Handle", "BackendRep"}

INTRODUCTION = """\
# API reference

Written by `scripts/generate` from the docstrings. `mg` stands for `mpsgraph`. The functions that build graphs
are in the [op reference](ops.md).
"""


def docstring(node: ast.stmt, name: str) -> str:
    if not (text := ast.get_docstring(node)):
        raise SystemExit(f"{name} is public, and needs a docstring")
    return text


def one_line(text: str) -> str:
    return " ".join(text.split())


def is_property(method: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return "property" in map(ast.unparse, method.decorator_list)


def member_rows(node: ast.ClassDef) -> Iterator[list[str]]:
    """A special method is shown only if it has a docstring."""
    for name, method in methods(node).items():
        if name.startswith("_") and not (name.endswith("__") and ast.get_docstring(method)):
            continue
        is_static = {"staticmethod", "classmethod"} & set(map(ast.unparse, method.decorator_list))
        shown = f"{node.name}.{name}" if is_static else name
        shown = f"await {shown}" if isinstance(method, ast.AsyncFunctionDef) else shown
        shown = shown if is_property(method) else f"{shown}({parameters(method)})"
        yield [f"`{shown}`", one_line(docstring(method, f"{node.name}.{name}"))]


def fields(node: ast.ClassDef) -> Iterator[str]:
    """Those of a record or an enum, and the attributes that `__init__` sets."""
    constructor = methods(node).get("__init__")
    for statement in node.body + (constructor.body if constructor else []):
        match statement:
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if statement in node.body:
                yield name
            case ast.Assign([ast.Attribute(ast.Name("self"), name)]):
                yield name


def entry(name: str, node: ast.stmt) -> Iterator[str]:
    yield f"### `{name}`\n"
    is_class = isinstance(node, ast.ClassDef)
    called = methods(node).get("__init__", methods(node).get("__new__")) if is_class else node
    if called and node.name not in NOT_CONSTRUCTED:
        yield f"`{name}({parameters(called)})`\n"
    yield docstring(node, name) + "\n"
    if is_class and (names := [field for field in fields(node) if not field.startswith("_")]):
        yield "Fields: " + ", ".join(f"`{field}`" for field in names) + ".\n"
    if is_class and (rows := [*member_rows(node)]):
        yield table(["Member", "Meaning"], rows)


def returned_classes(definition: Definition) -> Iterator[Definition]:
    """The package's classes that a function, or a public method of a class, returns."""
    file, node = definition
    functions = methods(node).values() if isinstance(node, ast.ClassDef) else [node]
    for function in functions:
        if function.returns and not function.name.startswith("_"):
            for name in re.findall(r"\w+", ast.unparse(function.returns)):
                if (found := find(file, name)) and isinstance(found.node, ast.ClassDef):
                    yield found


def entries(module: str, definitions: dict[str, Definition], shown: set[Definition]) -> Iterator[str]:
    """A class that has no public name follows the first entry that returns it."""
    for name, definition in definitions.items():
        yield from entry(f"{module}.{name}", definition.node)
        for result in returned_classes(definition):
            if result not in shown:
                shown.add(result)
                yield from entry(result.node.name, result.node)


def is_error(node: ast.stmt) -> bool:
    return isinstance(node, ast.ClassDef) and node.name.endswith("Error")


def main_module(definitions: dict[str, Definition], shown: set[Definition]) -> Iterator[str]:
    errors = {name: found.node for name, found in definitions.items() if is_error(found.node)}
    placed = {*errors, *(name for names in SECTIONS.values() for name in names)}
    *_, last = SECTIONS
    for title, leading in SECTIONS.items():
        names = leading + [name for name in definitions if title == last and name not in placed]
        yield f"## {title}\n"
        yield from entries("mg", {name: definitions[name] for name in names}, shown)
    yield "## Errors\n"
    rows = [
        [f"`mg.{name}`", ", ".join(f"`{ast.unparse(base)}`" for base in node.bases), docstring(node, name)]
        for name, node in sorted(errors.items(), key=lambda item: item[1].lineno)
    ]
    yield table(["Class", "Derives from", "Meaning"], [[one_line(cell) for cell in row] for row in rows])


def reference_page() -> str:
    op_files = {PACKAGE / path for path in PYTHON_SECTIONS}
    parts, shown = [INTRODUCTION], set()
    for module, path in MODULES.items():
        file = module_file(PACKAGE / path)
        definitions, others = {}, []
        for name in exported(file):
            found = find(file, name)
            if found and isinstance(found.node, ast.ClassDef | ast.FunctionDef):
                if found.file not in op_files:
                    definitions[name] = found
            elif not module_file(PACKAGE / path / name) and not (found and found.file in op_files):
                others.append(f"`{module}.{name}`")
        shown |= {*definitions.values()}
        if module == "mg":
            parts += [*main_module(definitions, shown), "## Constants\n", ", ".join(others) + ".\n"]
        else:
            parts += [f"## `{module}`\n", ast.get_docstring(ast.parse(file.read_text())) + "\n"]
            parts += entries(module, definitions, shown)
            parts += ["The module also has " + ", ".join(others) + ".\n"] if others else []
    return "\n".join(parts)
