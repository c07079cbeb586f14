"""Lists the public names of the Python package and the command line, with their parameters.

Run it to add what is new to `public_names.json`, once that is released. Nothing is ever taken out.
"""

import argparse
import enum
import importlib
import inspect
import json
import re
from pathlib import Path

RECORD = Path(__file__).with_suffix(".json")
MODULES = ["", ".nn", ".metal", ".onnx", ".onnx.backend", ".coreml", ".text", ".torch"]
# Only the package itself calls these.
PRIVATE_CONSTRUCTORS = {"Executable", "Tensor"}


def _native_parameters(function):
    """pybind11 writes the signature at the top of the docstring. None if there is none, or several."""
    match = re.match(r"\w+\((.*)\) -> ", function.__doc__ or "")
    if not match or "Overloaded function" in function.__doc__:
        return None
    text = match[1]
    while (flatter := re.sub(r"\[[^\[\]]*\]", "", text)) != text:
        text = flatter
    parameters = [
        re.sub(r": [^=]*(= |$)", lambda m: "=" if m[1] else "", item) for item in text.split(", ") if item
    ]
    unnamed = [i for i, item in enumerate(parameters) if re.fullmatch(r"arg\d+", item)]
    if unnamed:
        parameters.insert(unnamed[-1] + 1, "/")
    return parameters


def parameters_of(function):
    """As they are written, without annotations: ["x", "/", "*", "axis=-1"]. None if they are not known."""
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        return _native_parameters(function) if callable(function) else None
    written = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY and not any(item.startswith("*") for item in written):
            written.append("*")
        if parameter.kind == parameter.POSITIONAL_ONLY and "/" in written:
            written.remove("/")
        written.append(re.sub(r" at 0x\w+", "", str(parameter.replace(annotation=parameter.empty))))
        if parameter.kind == parameter.POSITIONAL_ONLY:
            written.append("/")
    return written


def _members(kind):
    """Those that our own classes define: Python's differ between its versions."""
    names = {name for base in kind.__mro__ if base.__module__.startswith("mpsgraph") for name in vars(base)}
    for name in names - ({"__init__"} if kind.__name__ in PRIVATE_CONSTRUCTORS else set()):
        member = getattr(kind, name, None)
        is_operator = name.endswith("__") and inspect.isroutine(member) and not issubclass(kind, enum.Enum)
        if is_operator or not name.startswith("_"):
            yield name, member


def python_names():
    for suffix in MODULES:
        module = importlib.import_module(f"mpsgraph{suffix}")
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, None if inspect.isclass(value) else parameters_of(value)
            if inspect.isclass(value):
                yield from ((f"{path}.{member}", parameters_of(item)) for member, item in _members(value))


def command_names(parser, path="mpsgraph"):
    """A command with its positional arguments, then each flag and each of its choices."""
    positional = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from command_names(command, f"{path} {name}")
        elif not action.option_strings:
            positional.append(action.dest + ("" if action.required else "=None"))
        for flag in action.option_strings:
            yield f"{path} {flag}", [] if action.nargs == 0 else ["value", "/"]
            yield from ((f"{path} {flag} {choice}", None) for choice in action.choices or ())
    yield path, [*positional, "/"]


def current_names():
    from mpsgraph._cli import _parser

    return dict(python_names()) | dict(command_names(_parser()))


if __name__ == "__main__":
    names = (json.loads(RECORD.read_text()) if RECORD.exists() else {}) | current_names()
    lines = (f"{json.dumps(name)}: {json.dumps(names[name])}" for name in sorted(names))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
