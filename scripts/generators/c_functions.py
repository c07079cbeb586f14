"""Writes the C API's array functions, one for each public C++ function."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from . import ROOT
from .cpp_functions import wrapped
from .declarations import Function, Parameter, declarations, parse_parameter

NOTICE = "// Written by scripts/generate from the public C++ functions. Do not edit.\n"
# These take callbacks, and are written in csrc/c_api/graph.cpp.
CONTROL_FLOW = {"cond", "while_loop", "for_loop"}
# Methods in C++.
GRAPH_METHODS = {"full", "arange"}
# Tensors that may be absent, although they have no default.
MAY_BE_ABSENT = {
    (function.name, parameter.name)
    for function in declarations()
    for parameter in function.parameters
    if parameter.type == "const OptionalOperand&"
}
WINDOW_LISTS = ("strides", "padding", "dilations")


class Form(NamedTuple):
    """How a parameter is declared in C, and the C++ argument that is made of it. `{0}` is its name."""

    declared: tuple[str, ...]
    argument: str


def plain(type_: str, argument: str = "{0}") -> Form:
    return Form((f"{type_} {{0}}",), argument)


def checked(type_: str, check: str) -> Form:
    return plain(type_, f'{check}({{0}}, "{{0}}")')


def listed(type_: str, check: str) -> Form:
    return Form((f"{type_} {{0}}", "size_t {0}_count"), f'{check}({{0}}, {{0}}_count, "{{0}}")')


OPTIONAL_TENSOR = "optional Tensor"
FORMS = {
    "const Graph&": checked("mpsg_graph*", "call.graph"),
    "const Tensor&": checked("const mpsg_tensor*", "call.tensor"),
    OPTIONAL_TENSOR: checked("const mpsg_tensor*", "call.optional_tensor"),
    "const Tensors&": listed("mpsg_tensor* const*", "call.tensors"),
    "const Operand&": checked("mpsg_operand", "call.operand"),
    "const std::optional<Operand>&": checked("mpsg_operand", "call.optional_operand"),
    "const Extent&": checked("mpsg_operand", "call.extent"),
    "const Extents&": listed("const mpsg_operand*", "call.extents"),
    "const Ints&": listed("const int64_t*", "ints_of"),
    "const std::string&": checked("const char*", "text_of"),
    "DType": checked("mpsg_dtype", "dtype_from"),
    "std::optional<DType>": checked("mpsg_dtype", "optional_dtype_from"),
    "std::optional<int64_t>": checked("mpsg_operand", "optional_int_from"),
    "std::optional<double>": checked("mpsg_operand", "optional_real_from"),
} | {same: plain(same) for same in ("bool", "int64_t", "double")}


def flattened(function: str, parameter: Parameter) -> Iterator[Parameter]:
    """A window becomes its members, and a layer's tensor that may be absent gets a type of its own."""
    if parameter.type == "const Window&":
        yield from (Parameter("const Ints&", name, " = {}") for name in WINDOW_LISTS)
        if "pool" in function:
            yield Parameter("bool", "ceil_mode", " = false")
    elif parameter.type == "const Tensor&" and (
        parameter.default or (function, parameter.name) in MAY_BE_ABSENT
    ):
        yield parameter._replace(type=OPTIONAL_TENSOR)
    else:
        yield parameter


def parse_public(text: str) -> Iterator[Function]:
    namespace = "mpsgraph"
    pattern = r"^namespace (?:mpsgraph::)?(nn) |^((?: *//.*\n)*) *(Tensors?) (\w+)\(([^;]+)\);"
    for layers, comment, result, name, parameters in re.findall(pattern, text, re.MULTILINE):
        if layers:
            namespace = "mpsgraph::nn"
        elif name not in CONTROL_FLOW:
            listed = [p for part in parameters.split(",") for p in flattened(name, parse_parameter(part))]
            yield Function(name, result, listed, True, namespace, "", comment)


def public_functions() -> list[Function]:
    def read(name: str) -> Iterator[Function]:
        return parse_public((ROOT / "csrc/include/mpsgraph" / name).read_text())

    graph = Parameter("const Graph&", "graph", "")
    methods = [
        f._replace(parameters=[graph, *f.parameters]) for f in read("graph.h") if f.name in GRAPH_METHODS
    ]
    return sorted([*methods, *read("functions.h"), *read("ops.h")], key=lambda f: f.namespace)


def c_name(function: Function) -> str:
    return f"mpsg_{'nn_' if function.namespace.endswith('nn') else ''}{function.name}"


def signature(function: Function, closing: str) -> str:
    parameters = [text.format(p.name) for p in function.parameters for text in FORMS[p.type].declared]
    result = "mpsg_tensor** result" if function.result == "Tensor" else "mpsg_tensors* result"
    return wrapped(f"mpsg_status {c_name(function)}(", [*parameters, result], closing)


def header(functions: list[Function]) -> str:
    text = f"""{NOTICE}// clang-format off
//
// A part of mpsgraph_c.h. Each function is that of its name in the C++ API, with every argument given.
// An absent argument is null, an empty list, `mpsg_none()` or MPSG_NO_DTYPE. No axes means all of them.

"""
    for function in functions:
        defaults = [f"{p.name}{p.default}" for p in function.parameters if p.default not in ("", " = {}")]
        text += function.comment + (f"// Usually {', '.join(defaults)}.\n" if defaults else "")
        text += signature(function, ");")
    return text


def cpp_call(function: Function) -> tuple[str, list[str]]:
    """What comes before the arguments, and the arguments."""
    arguments = {p.name: FORMS[p.type].argument.format(p.name) for p in function.parameters}
    if "dilations" in arguments:
        arguments["strides"] = "{" + arguments["strides"]
        arguments["ceil_mode" if "ceil_mode" in arguments else "dilations"] += "}"
    if function.name in GRAPH_METHODS:
        return f"{arguments.pop('graph')}.{function.name}(", list(arguments.values())
    return f"{function.namespace}::{function.name}(", list(arguments.values())


def source(functions: list[Function]) -> str:
    text = f'{NOTICE}// clang-format off\n#include "c_api/arguments.h"\n\n'
    text += "using namespace mpsgraph::c_api;  // NOLINT(google-build-using-namespace)\n\n"
    for function in functions:
        callee, arguments = cpp_call(function)
        text += signature(function, ") {") + "  return build(__func__, result, [&](GraphArguments& call) {\n"
        text += wrapped(f"    return {callee}", arguments, ");") + "  });\n}\n"
    return text
