"""Writes the Swift package's array functions, as methods of `Tensor` and `Graph` over the C API."""

from __future__ import annotations

import re

from .c_functions import NOTICE, OPTIONAL_TENSOR, c_name
from .cpp_functions import wrapped
from .declarations import Function, Parameter

# A C++ type: its Swift type, and the C arguments that are made of `{0}`.
FORMS = {
    "const Graph&": ("Graph", "{0}.handle"),
    "const Tensor&": ("Tensor", "{0}.handle"),
    OPTIONAL_TENSOR: ("Tensor?", "{0}?.handle"),
    "const Tensors&": ("[Tensor]", "{0}.handles, {0}.count"),
    "const Operand&": ("any Operand", "{0}.cOperand"),
    "const std::optional<Operand>&": ("(any Operand)?", "cOptional({0})"),
    "const Extent&": ("any Extent", "{0}.cOperand"),
    "const Extents&": ("[any Extent]", "{0}.cOperands, {0}.count"),
    "const Ints&": ("[Int]", "{0}.int64s, {0}.count"),
    "const std::string&": ("String", "{0}"),
    "DType": ("DType", "{0}.rawValue"),
    "std::optional<DType>": ("DType?", "{0}.cValue"),
    "std::optional<int64_t>": ("Int?", "cOptional({0})"),
    "std::optional<double>": ("Double?", "cOptional({0})"),
    "bool": ("Bool", "{0}"),
    "int64_t": ("Int", "Int64({0})"),
    "double": ("Double", "{0}"),
}
# A keyword, and a name that a property of `Tensor` has.
RENAMED = {"repeat": "`repeat`", "where": "`where`", "shape": "shapeTensor"}


def camel_case(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def declared(parameter: Parameter, is_alone: bool) -> str:
    """A second operand has no label, nor has the only required argument, unless it is a bare number."""
    type_ = FORMS[parameter.type][0]
    default = parameter.default.replace("{}", "[]" if type_.startswith("[") else "nil")
    default = re.sub(r"DType::(\w+)", lambda match: f".{match[1].lower()}", default)
    if type_.endswith("?"):
        default = " = nil"
    has_label = default or not ((is_alone and type_ != "Int") or parameter.name in ("a", "b"))
    return f"{'' if has_label else '_ '}{camel_case(parameter.name)}: {type_}{default}"


def method(function: Function, is_static: bool) -> str:
    given = function.parameters if is_static else function.parameters[1:]
    names = ([] if is_static else ["self"]) + [camel_case(parameter.name) for parameter in given]
    arguments = [FORMS[p.type][1].format(name) for p, name in zip(function.parameters, names, strict=True)]
    result = "Tensor" if function.result == "Tensor" else "[Tensor]"
    name = RENAMED.get(function.name, camel_case(function.name))

    text = "".join(f"  /{line.strip()}\n" for line in function.comment.splitlines())
    opening = f"  public {'static ' * is_static}func {name}("
    required = [p for p in given if not p.default and not FORMS[p.type][0].endswith("?")]
    parameters = [declared(parameter, required == [parameter] == given[:1]) for parameter in given]
    text += wrapped(opening, parameters or [""], f") throws -> {result} {{")

    if is_static:
        lists = [name for p, name in zip(given, names, strict=True) if p.type == "const Tensors&"]
        operands = [name for p, name in zip(given, names, strict=True) if p.type == "const Operand&"]
        graph = f"Graph.holding({lists[0] if lists else '[' + ', '.join(operands) + ']'})."
    else:
        graph = "" if function.parameters[0].type == "const Graph&" else "graph."
    builder = "tensor" if function.result == "Tensor" else "tensors"
    return (
        text
        + wrapped(f"    try {graph}{builder} {{ {c_name(function)}(", [*arguments, "$0"], ") }")
        + "  }\n"
    )


def source(functions: list[Function]) -> str:
    """A function whose first operand may be a number is both a method and a static function."""
    methods: dict[str, list[str]] = {"Graph": [], "Tensor": []}
    for function in functions:
        first = function.parameters[0].type
        if first in ("const Graph&", "const Tensor&", "const Operand&"):
            methods["Graph" if first == "const Graph&" else "Tensor"].append(method(function, False))
        if first not in ("const Graph&", "const Tensor&"):
            methods["Tensor"].append(method(function, True))
    extensions = [f"\nextension {owner} {{\n{''.join(texts)}}}\n" for owner, texts in methods.items()]
    return f"{NOTICE}import CMPSGraph\n{''.join(extensions)}"
