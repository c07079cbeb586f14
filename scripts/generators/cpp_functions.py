"""Writes the list of functions that Python binds, and the public C++ functions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from .declarations import Function, Parameter

LINE_LENGTH = 110
NOTICE = "// Written by scripts/generate from csrc/ir/ops/ops.h and nn.h. Do not edit.\n// clang-format off\n"

# A builder's parameter type: the public type, and what is passed for it where that is not the argument.
PUBLIC_TYPES = {
    "Graph&": ("const Graph&", "detail::Access::graph({})"),
    "Tensor": ("const Tensor&", "{}"),
    "const Operands&": ("const Tensors&", "detail::operands({})"),
    "const OptionalOperand&": ("const std::optional<Operand>&", "{}"),
    "const Axes&": ("const Ints&", "detail::or_all({})"),
    "OptionalAxis": ("std::optional<int64_t>", "{}"),
    "OptionalDType": ("std::optional<DType>", "{}"),
} | {
    same: (same, "{}")
    for same in (
        "bool", "int64_t", "double", "DType", "std::optional<int64_t>", "std::optional<double>",
        "const std::string&", "const Ints&", "const Extent&", "const Extents&", "const Operand&",
        "const Tensors&",
    )
}  # fmt: skip
# Layers take tensors only, and a default `Tensor` is an absent one.
LAYER_TYPES = PUBLIC_TYPES | {
    "const Operand&": ("const Tensor&", "{}"),
    "const OptionalOperand&": ("const Tensor&", "detail::if_given({})"),
}


def binding_list(functions: list[Function]) -> str:
    return NOTICE + "".join(f"MG_FUNCTION({name})\n" for name in sorted(f.name for f in functions))


def public_form(function: Function, parameter: Parameter) -> tuple[str, str]:
    types = LAYER_TYPES if function.namespace.endswith("nn") else PUBLIC_TYPES
    if parameter.type not in types:
        raise SystemExit(
            f"{function.name}: `{parameter.type}` has no public form. Add one to PUBLIC_TYPES, or mark "
            "the function MG_BOUND and write its public form in csrc/facade/ops.cpp"
        )
    type_, argument = types[parameter.type]
    return f"{type_} {parameter.name}", argument.format(parameter.name)


def wrapped(opening: str, items: list[str], closing: str) -> str:
    """A call or a signature, with its lines broken between items."""
    first, *rest = [f"{item}," for item in items[:-1]] + [items[-1] + closing]
    lines = [opening + first]
    for item in rest:
        if len(lines[-1]) + len(item) < LINE_LENGTH:
            lines[-1] += f" {item}"
        else:
            lines.append(" " * len(opening) + item)
    return "".join(f"{line}\n" for line in lines)


def by_namespace(functions: list[Function]) -> Iterator[tuple[str, Iterator[Function]]]:
    return itertools.groupby((f for f in functions if f.is_public), lambda f: f.namespace)


def public_header(functions: list[Function]) -> str:
    text = NOTICE + '#pragma once\n\n#include "mpsgraph/graph.h"\n'
    for namespace, members in by_namespace(functions):
        text += f"\nnamespace {namespace} {{\n"
        for section, group in itertools.groupby(members, lambda f: f.section):
            text += f"\n// {section}\n\n"
            for f in group:
                parameters = [public_form(f, parameter)[0] + parameter.default for parameter in f.parameters]
                text += f.comment + wrapped(f"{f.result} {f.name}(", parameters, ");")
        text += f"\n}}  // namespace {namespace}\n"
    return text


def public_source(functions: list[Function]) -> str:
    text = NOTICE + '#include "mpsgraph/functions.h"\n\n#include "facade/builder.h"\n#include "ir/ops/nn.h"\n'
    for namespace, members in by_namespace(functions):
        text += f"\nnamespace {namespace} {{\n\n"
        for f in members:
            parameters, arguments = zip(*(public_form(f, p) for p in f.parameters), strict=True)
            text += wrapped(f"{f.result} {f.name}(", list(parameters), ") {")
            text += (
                wrapped("  return detail::build(", [f'"{f.name}"', f"mg::ops::{f.name}", *arguments], ");")
                + "}\n"
            )
        text += f"\n}}  // namespace {namespace}\n"
    return text
