"""Options that several commands share."""

from __future__ import annotations

import argparse
from typing import Any


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or hf://OWNER/REPO[@REVISION][/FILE]")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")


def add_compiling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="metal, cuda or cpu (default: the best one)")
    parser.add_argument(
        "--threads", type=positive, metavar="N", help="CPU threads (default: MPSGRAPH_THREADS, or else all)"
    )
    parser.add_argument("--precision", choices=["float16", "bfloat16"], help="compute in a shorter float")
    parser.add_argument("--activations", choices=["int8"], help="round what multiplies quantised weights")
    parser.add_argument(
        "--round-shapes",
        action=argparse.BooleanOptionalAction,
        help="pad dimensions that keep changing to a few sizes (by default, where that pays)",
    )


def compiling(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments for `compile` that `add_compiling` collected."""
    names = ("device", "threads", "precision", "activations", "round_shapes")
    given = {name: getattr(args, name) for name in names}
    return {name: value for name, value in given.items() if value is not None}
