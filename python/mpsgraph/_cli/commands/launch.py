"""Run a Python program with mpsgraph in place of ONNX Runtime.

In the program and in its Python child processes, `import onnxruntime` gives `mpsgraph.onnx`, and every
session runs on one device, whichever providers it asks for. What follows the script or module is its own.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

import mpsgraph as mg
from mpsgraph._executable import checked_options

from .. import options

_STARTUP = str(Path(__file__).parents[1] / "startup")


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    words = {"true": True, "false": False, "none": None}
    return name, int(value) if value.isdecimal() else words.get(value.lower(), value)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION...] (SCRIPT | -m MODULE) [ARGUMENT...]"
    # Or the program's own options could be called ambiguous.
    parser.allow_abbrev = False
    options.add_compiling(parser)
    parser.add_argument(
        "--option",
        type=_option,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any other option of mpsgraph.compile",
    )
    parser.add_argument(
        "--fallback", action="store_true", help="run a model that mpsgraph refuses on the real ONNX Runtime"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument(
        "program",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT",
        help="a Python file, or a command that pip installed, and its arguments",
    )
    parser.set_defaults(refuse=parser.error)


def _command(args: argparse.Namespace) -> list[str]:
    program = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not program:
        args.refuse("name a script, or a module after -m")
    if args.is_module:
        return [sys.executable, "-m", *program]
    installed = shutil.which(program[0])
    # An installed command knows its own interpreter. A path is a Python file, whatever its first line says.
    if program[0] == "-" or os.path.isfile(program[0]) or (os.path.isdir(program[0]) and not installed):
        return [sys.executable, *(["--"] if program[0].startswith("-") else []), *program]
    if installed is None:
        raise mg.Error(f"there is no script or command {program[0]!r}")
    return [installed, *program[1:]]


def run(args: argparse.Namespace) -> int:
    command = _command(args)
    settings = dict(args.option) | options.compiling(args)
    checked_options(settings)
    if settings.get("device") is not None:
        mg.Device(settings["device"])
    inherited = os.environ.get("PYTHONPATH")
    environment = os.environ | {
        "MPSGRAPH_LAUNCH": json.dumps(settings | {"fallback": args.fallback}),
        "PYTHONPATH": os.pathsep.join([_STARTUP, inherited] if inherited else [_STARTUP]),
    }
    sys.stdout.flush()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which a program would inherit
    # The program takes this process over, so its signals and its exit status need no passing on.
    os.execve(command[0], command, environment)
