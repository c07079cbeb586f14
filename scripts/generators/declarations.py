"""Reads the builder functions that ops.h and nn.h mark MG_PUBLIC or MG_BOUND."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from . import ROOT

# Each header, and the namespace of its public functions.
HEADERS = {"csrc/ir/ops/ops.h": "mpsgraph", "csrc/ir/ops/nn.h": "mpsgraph::nn"}


class Parameter(NamedTuple):
    type: str
    name: str
    default: str  # " = value", or empty


class Function(NamedTuple):
    name: str
    result: str
    parameters: list[Parameter]
    is_public: bool
    namespace: str
    section: str
    comment: str


def parse_parameter(text: str) -> Parameter:
    declaration, equals, default = " ".join(text.split()).partition(" = ")
    type_, _, name = declaration.rpartition(" ")
    return Parameter(type_, name, equals + default)


def parse_header(text: str, namespace: str) -> Iterator[Function]:
    """A comment that is followed by an empty line is a section's title."""
    section = ""
    declaration = r"^((?://.*\n)*)MG_(PUBLIC|BOUND) (Tensors?)\s+(\w+)\(([^;]*)\);"
    pattern = rf"^// (.*)\n\n|{declaration}|^MG_(?:PUBLIC|BOUND).*"
    for match in re.finditer(pattern, text, re.MULTILINE):
        title, comment, mark, result, name, parameters = match.groups()
        if title:
            section = title
        elif not mark:
            raise SystemExit(f"cannot read this as a function that returns Tensor or Tensors: {match[0]}")
        else:
            listed = [parse_parameter(part) for part in parameters.split(",")]
            yield Function(name, result, listed, mark == "PUBLIC", namespace, section, comment)


def declarations() -> list[Function]:
    return [f for path, space in HEADERS.items() for f in parse_header((ROOT / path).read_text(), space)]
