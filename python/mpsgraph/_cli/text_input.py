"""Reading the text that a user typed or saved."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import mpsgraph as mg

# The decoder marks bytes that are not UTF-8 as lone surrogates, so that an error can name their line.
_DECODING: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape", "newline": None}


@contextmanager
def open_lines(path: str) -> Iterator[Iterator[str]]:
    """The lines of a file, or of standard input for "-", without their endings."""
    if path == "-":
        sys.stdin.reconfigure(**_DECODING)  # type: ignore[union-attr]
        yield _checked(sys.stdin, "standard input")
    else:
        with open(path, **_DECODING) as file:
            yield _checked(file, path)


def _checked(file: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(file, 1):
        # UTF-16 has NUL bytes.
        if "\0" in line or line.encode(errors="ignore").decode() != line:
            cause = ": it has a NUL byte" if "\0" in line else ""
            raise mg.FormatError(f"line {number} of {name} is not UTF-8 text{cause}; save it as UTF-8")
        yield line.removesuffix("\n")
