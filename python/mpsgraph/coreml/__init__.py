"""Reads and writes Core ML programs, on any operating system. `mpsgraph.load` reads their files too."""

from . import _converters  # noqa: F401  (fills the registry)
from ._export import Range, export
from ._load import from_program, from_text, load

__all__ = ["Range", "export", "from_program", "from_text", "load"]
