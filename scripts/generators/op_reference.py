"""Writes docs/ops.md from the Python wrappers, the builder's declarations and csrc/ir/ops.def."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from . import ROOT
from .declarations import Function
from .markdown import table
from .python_api import exported, parameters, statements

PYTHON_SECTIONS = {
    "_array/creation.py": "Creation",
    "_array/dtypes.py": "Dtypes",
    "_array/elementwise.py": "Elementwise",
    "_array/layout.py": "Shapes and indexing",
    "_array/reduction.py": "Reductions, sorting and contractions",
    "_control.py": "Control flow",
    "nn": "Layers, in `mg.nn`",
}
# These make a wrapper from a name and a docstring.
WRAPPER_FACTORIES = {"_unary": "x, /", "_binary": "x1, x2, /"}

INTRODUCTION = """\
# Op reference

Written by `scripts/generate` from the docstrings, the builder's declarations and `csrc/ir/ops.def`.
[Graphs](graphs.md) has the rules for shapes, dtypes and values that all functions share. The classes, and the
functions that load and compile, are in the [API reference](api.md).
"""

CPP = """\
## C++ functions

These are declared in [`functions.h`](../csrc/include/mpsgraph/functions.h), and mean what the Python
functions do. [C++](cpp.md) lists the differences. Products, sums, windows, attention and control flow are in
[`ops.h`](../csrc/include/mpsgraph/ops.h).
"""

PRIMITIVES = """\
## Primitives

Every function above is composed from these. They are what `Graph.dump` prints, what files store and what
devices implement. Their operands never promote, and axes are never negative. `bias?` is optional and `x...`
repeats. An extent operand is an int64 vector whose values decide the result's shape.
"""


def python_rows(path: Path) -> list[list[str]]:
    """The signature and the docstring of each function that a module, or a package, exports."""
    files = sorted(path.glob("*.py")) if path.is_dir() else [path]
    names, found = [name for file in files for name in exported(file)], {}
    for statement in (statement for file in files for statement in statements(file)):
        match statement:
            case ast.FunctionDef(name=name):
                found[name] = parameters(statement), ast.get_docstring(statement) or ""
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name(factory), [_, ast.Constant(doc)])):
                if factory in WRAPPER_FACTORIES:
                    found[name] = WRAPPER_FACTORIES[factory], doc
    shown = sorted(name for name in found if name in names or (not names and name[0] != "_"))
    return [[f"`{name}({found[name][0]})`", " ".join(found[name][1].split())] for name in shown]


def primitive_rows() -> Iterator[tuple[str, list[str]]]:
    """Each op's kind, and its row."""
    literals = r'(?:"(?:[^"\\]|\\.)*"\s*)+'
    pattern = rf'^MG_OP\(\w+,\s*"(\w+)",\s*(\w+),\s*"(.*?)",\s*\(([^)]*)\),\s*\w+,\s*({literals})\)'
    text = (ROOT / "csrc/ir/ops.def").read_text()
    for name, kind, operands, attributes, meaning in re.findall(pattern, text, re.MULTILINE):
        data, _, extents = operands.partition("|")
        names = [
            re.sub("(?<=[a-z])(?=[A-Z])", "_", word).lower() for word in re.findall(r"::(\w+)", attributes)
        ]
        yield (
            kind,
            [f"`{name}`", data.strip(), extents.strip(), ", ".join(names), ast.literal_eval(f"({meaning})")],
        )


def reference_page(functions: list[Function]) -> str:
    parts = [INTRODUCTION, "## Functions\n"]
    for module, title in PYTHON_SECTIONS.items():
        parts += [
            f"### {title}\n",
            table(["Function", "Meaning"], python_rows(ROOT / "python/mpsgraph" / module)),
        ]
    public = [f for f in functions if f.is_public]
    rows = [
        [section.partition(".")[0], f"`{namespace}`", ", ".join(f"`{f.name}`" for f in group)]
        for (namespace, section), group in itertools.groupby(public, lambda f: (f.namespace, f.section))
    ]
    parts += [CPP, table(["Family", "Namespace", "Functions"], rows), PRIMITIVES]
    for kind, ops in itertools.groupby(primitive_rows(), lambda entry: entry[0]):
        header = ["Op", "Operands", "Extent operands", "Attributes", "Meaning"]
        parts += [f"### {kind} ops\n", table(header, [row for _, row in ops])]
    return "\n".join(parts)
