"""A package's list of the functions that it takes from its modules with `import *`.

Type checkers and editors read only a list that is written out.
"""

from __future__ import annotations

import ast
import re

from . import ROOT
from .python_api import exported, imported_file

PACKAGES = ("python/mpsgraph/__init__.py", "python/mpsgraph/nn/__init__.py")
MARK = "# The rest of this file is written by scripts/generate.\n"


def _in_natural_order(name: str) -> list[str | int]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def with_exports(package: str) -> str:
    path = ROOT / package
    written_by_hand = path.read_text().partition(MARK)[0]
    names = [
        name
        for statement in ast.parse(written_by_hand).body
        if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*"
        if (module := imported_file(path, statement))
        for name in exported(module)
    ]
    listed = "".join(f'    "{name}",\n' for name in sorted(names, key=_in_natural_order))
    return f"{written_by_hand}{MARK}__all__ {'+=' if '__all__' in written_by_hand else '='} [\n{listed}]\n"
