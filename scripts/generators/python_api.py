"""Finds the definitions behind the Python package's names, by following its imports in the sources."""

from __future__ import annotations

import ast
import functools
from pathlib import Path
from typing import NamedTuple

from . import ROOT

PACKAGE = ROOT / "python" / "mpsgraph"
STUB = PACKAGE / "_core.pyi"


class Definition(NamedTuple):
    file: Path
    node: ast.stmt  # a class, a function, or what assigns a constant


@functools.cache
def statements(file: Path) -> list[ast.stmt]:
    return ast.parse(file.read_text()).body


def module_file(path: Path) -> Path | None:
    candidates = (path / "__init__.py", path.with_suffix(".py"), path.with_suffix(".pyi"))
    return next((file for file in candidates if file.is_file()), None)


def exported(file: Path) -> list[str]:
    names = []
    for statement in statements(file):
        match statement:
            case ast.Assign([ast.Name("__all__")], value) | ast.AugAssign(ast.Name("__all__"), value=value):
                names += ast.literal_eval(value)
    return names


def imported_file(importer: Path, statement: ast.ImportFrom) -> Path | None:
    """None for a module outside the package."""
    base = importer.parents[statement.level - 1] if statement.level else PACKAGE.parent
    return module_file(base.joinpath(*(statement.module or "").split(".")))


def find(file: Path, name: str) -> Definition | None:
    """What a name means in a module. None for a submodule, and for what the package does not define."""
    for statement in statements(file):
        match statement:
            case ast.ClassDef() | ast.FunctionDef() if statement.name == name:
                return Definition(file, statement)
            case ast.Assign([ast.Name(target)]) | ast.AnnAssign(ast.Name(target)) if target == name:
                return Definition(file, statement)
            case ast.ImportFrom(names=aliases) if source := imported_file(file, statement):
                for alias in aliases:
                    if (alias.asname or alias.name) == name:
                        return None if source == file else find(source, alias.name)
                    if alias.name == "*" and name in exported(source):
                        return find(source, name)
    return None


def methods(node: ast.ClassDef) -> dict[str, ast.FunctionDef | ast.AsyncFunctionDef]:
    """With those of a native base. A property's getter and a function's first overload stand for the rest."""
    found = {}
    for base in node.bases:
        match base:
            case ast.Attribute(ast.Name("_core"), name):
                found |= methods(find(STUB, name).node)
    own = [item for item in node.body if isinstance(item, ast.FunctionDef | ast.AsyncFunctionDef)]
    return found | {item.name: next(first for first in own if first.name == item.name) for item in own}


def parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    """As a caller sees them: without annotations, `self` or `cls`."""
    arguments = ast.parse(ast.unparse(function)).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    for group in (arguments.posonlyargs, arguments.args):
        group[:] = [argument for argument in group if argument.arg not in ("self", "cls")]
    return ast.unparse(arguments)
