"""Writes the docstrings of `_core.pyi` as C++ constants, so that `help` shows what an editor shows."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator

from .python_api import PACKAGE, STUB, exported, methods, statements

OPENING = """\
// Written by scripts/generate from python/mpsgraph/_core.pyi. Do not edit.
// clang-format off
#pragma once

namespace mg::bindings::doc {

"""


def stub_docstrings() -> Iterator[tuple[str, str]]:
    """The dotted name and the text, for the classes and the public functions."""
    public = exported(PACKAGE / "__init__.py")
    for node in statements(STUB):
        if isinstance(node, ast.ClassDef):
            named = {node.name: node} | {f"{node.name}.{name}": item for name, item in methods(node).items()}
        else:
            named = {node.name: node} if isinstance(node, ast.FunctionDef) and node.name in public else {}
        yield from ((name, text) for name, item in named.items() if (text := ast.get_docstring(item)))


def constant(name: str, text: str) -> str:
    words = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^._]+", name))
    lines = "".join(f"\n    {json.dumps(line)}" for line in text.splitlines(keepends=True))
    return f"inline constexpr const char* k{words} ={lines};\n"


def header() -> str:
    constants = "".join(constant(name, text) for name, text in stub_docstrings())
    return f"{OPENING}{constants}\n}}  // namespace mg::bindings::doc\n"
