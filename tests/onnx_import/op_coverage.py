"""Writes `docs/coverage.md` from the importers' tables and the list of refused node cases."""

import textwrap
from collections import defaultdict
from pathlib import Path

import node_cases
import onnx

from mpsgraph.coreml._registry import op_names as mil_op_names
from mpsgraph.onnx._registry import CONVERTERS

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"
DEVICES = ("cpu", "metal", "cuda")
INTRODUCTION = f"""\
# Op coverage

<!-- Written by tests/onnx_import/op_coverage.py. -->

Both importers translate to the same graph operations, which every device runs, except that Metal has no
float64. The `metal` figures come from the stand-in, not from Apple hardware.

## ONNX

The cases are the node cases of ONNX {onnx.__version__} whose inputs and outputs are tensors of mpsgraph's
dtypes. Each column counts those that pass; every other one raises `UnsupportedError`. "Expanded" cases spell
an operator out as its function. [ONNX models](onnx.md) has the limits.
"""


def _names(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)) + ".", 110)


def _how(schema):
    if ("", schema.name) in CONVERTERS:
        return "converter"
    return "ONNX's function" if schema.has_function or schema.has_context_dependent_function else "no"


def render():
    cases = defaultdict(list)
    for case in node_cases.load():
        last = onnx.load_from_string(case.model).graph.node[-1]
        cases["Expanded" if "_expanded" in case.name else last.op_type].append(case.name)
    refused = [node_cases.refusals_on(device) for device in DEVICES]

    def row(title, how, names):
        passing = [sum(name not in refusals for name in names) for refusals in refused]
        return "| " + " | ".join(map(str, [title, how, len(names), *passing])) + " |"

    schemas = {schema.name: schema for schema in onnx.defs.get_all_schemas() if not schema.domain}
    lines = [
        INTRODUCTION,
        "| Operator | Imported by | Cases | " + " | ".join(f"`{device}`" for device in DEVICES) + " |",
        "|---|---|" + "--:|" * (1 + len(DEVICES)),
        row("**All**", "", [name for names in cases.values() for name in names]),
        row("Expanded", "", cases["Expanded"]),
        *(row(name, _how(schemas[name]), cases[name]) for name in sorted(schemas)),
        "\n## Other operators in the default domain\n",
        "These are the experimental operators of opsets up to 9, and ONNX Runtime's additions.\n",
        _names(name for domain, name in CONVERTERS if not domain and name not in schemas),
        *(
            f"\n## ONNX Runtime's `{wanted}` domain\n\n"
            + _names(name for domain, name in CONVERTERS if domain == wanted)
            for wanted in sorted({domain for domain, _ in CONVERTERS if domain})
        ),
        "\n## Core ML\n",
        _names(mil_op_names()),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
