"""Convert a model to one .mpsg file, which loads at once and from C++ too; or to Core ML, text or DOT."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

import mpsgraph as mg
from mpsgraph._files import write_file

from .. import options, report

_WRITERS = {".mlir": mg.Graph.dump, ".txt": mg.Graph.dump, ".dot": mg.Graph.to_dot}
_SUFFIXES = ".mpsg, .mlpackage, .mlir, .txt or .dot"
_EXTENT = r"\d+(\.\.\d+)?"


def _extent(text: str) -> int | range:
    lower, _, upper = text.partition("..")
    if upper and int(upper) < int(lower):
        raise argparse.ArgumentTypeError(f"the range {text} is empty")
    return range(int(lower), int(upper) + 1) if upper else int(lower)


def _dimension(text: str) -> tuple[str, int | range]:
    name, _, extent = text.rpartition("=")
    if not name or not re.fullmatch(_EXTENT, extent):
        raise argparse.ArgumentTypeError(f"expected NAME=N or NAME=LOW..HIGH, not {text!r}")
    return name, _extent(extent)


def _shape(text: str) -> tuple[str, list[int | range]]:
    name, _, shape = text.rpartition("=")
    if not name or not re.fullmatch(f"({_EXTENT}([x,]{_EXTENT})*)?", shape):
        raise argparse.ArgumentTypeError(f"expected NAME=AxBxC, where each is N or LOW..HIGH, not {text!r}")
    return name, [_extent(extent) for extent in re.findall(r"[\d.]+", shape)]


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("target", nargs="?", type=Path, metavar="OUT", help=f"an {_SUFFIXES} file")
    target.add_argument("--output", "-o", type=Path, metavar="OUT", help="the same, as an option")
    options.add_json(parser)
    package = parser.add_argument_group("for an .mlpackage")
    package.add_argument("--precision", choices=["float16"], help="compute in a shorter float")
    sizes = package.add_mutually_exclusive_group()
    sizes.add_argument(
        "--dim",
        type=_dimension,
        action="append",
        metavar="NAME=N",
        help="a named dimension of the inputs; N may be a range, such as 1..512",
    )
    sizes.add_argument(
        "--shape",
        type=_shape,
        action="append",
        metavar="NAME=AxBxC",
        help="one input's whole shape, which may hold ranges; repeat it for a list of shapes",
    )


def _shapes_with(graph: mg.Graph, dims: dict[Any, int | range]) -> dict[str, Any]:
    from mpsgraph.coreml import Range

    named = dict.fromkeys(d for tensor in graph.inputs.values() for d in tensor.shape if isinstance(d, str))
    for name in dims.keys() - named.keys():
        raise mg.Error(f"the model has no dimension named {name!r}; it has {list(named)}")
    return {
        name: [dim if isinstance(dim, int) else dims.get(dim, Range(1, None)) for dim in tensor.shape]
        for name, tensor in graph.inputs.items()
        if dims.keys() & set(tensor.shape)
    }


def _export(graph: mg.Graph, path: Path, args: argparse.Namespace) -> None:
    from mpsgraph import coreml

    shapes = _shapes_with(graph, dict(args.dim or []))
    for name, shape in args.shape or []:
        shapes.setdefault(name, []).append(shape)
    coreml.export(graph, path, shapes=shapes, precision=args.precision)


def run(args: argparse.Namespace) -> int:
    path: Path = args.target or args.output
    suffix = path.suffix.lower()
    if suffix not in (".mpsg", ".mlpackage", *_WRITERS):
        raise mg.Error(f"cannot tell which format to write to {path}: end its name in {_SUFFIXES}")
    if suffix != ".mlpackage" and (args.precision or args.dim or args.shape):
        raise mg.Error("--precision, --dim and --shape are only for an .mlpackage")
    graph = mg.load(args.model)
    if suffix == ".mpsg":
        graph.save(path)
    elif suffix == ".mlpackage":
        _export(graph, path, args)
    else:
        write_file(path, _WRITERS[suffix](graph).encode())
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    if args.json:
        report.print_json({"path": str(path), "bytes": size})
    else:
        print(f"Saved {report.spell_bytes(size)} to {path}")
    return 0
