"""Embed each line of a text file, into one row of a NumPy array."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib.format import write_array_header_1_0
from numpy.typing import NDArray

import mpsgraph as mg

from .. import options, report
from ..text_input import open_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a repository on the Hugging Face Hub, or a folder")
    parser.add_argument("file", metavar="FILE", help="UTF-8 text of any size, or - for standard input")
    parser.add_argument(
        "--output", "-o", type=Path, required=True, metavar="OUT", help="the .npy file to write"
    )
    parser.add_argument("--prompt", help="the name of one of the model's prompts, or text to put first")
    parser.add_argument(
        "--dimensions", type=options.positive, metavar="N", help="keep only the first N numbers"
    )
    parser.add_argument(
        "--normalize",
        action=argparse.BooleanOptionalAction,
        help="give vectors of length 1 (default: the model's way)",
    )
    options.add_compiling(parser)
    options.add_json(parser)


def _write_rows(file: IO[bytes], vectors: Iterable[NDArray[np.float32]], dimensions: int) -> int:
    def write_header(rows: int) -> None:
        # NumPy leaves room in a header for the first extent to grow.
        file.seek(0)
        write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, dimensions)})

    write_header(0)
    rows = 0
    for vector in vectors:
        file.write(vector.tobytes())
        rows += 1
    write_header(rows)
    return rows


def run(args: argparse.Namespace) -> int:
    from mpsgraph.text import Embedder

    path: Path = args.output
    if path.suffix.lower() != ".npy" or not path.parent.is_dir() or path.is_dir():
        raise mg.Error(f"cannot write {path}: name an .npy file in a folder that exists")
    target = Path(os.path.realpath(path))
    with (
        open_lines(args.file) as lines,
        # If anything fails, an older file at the path stays whole.
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".mpsgraph-") as scratch,
    ):
        embedder = Embedder(args.model, **options.compiling(args))
        chosen = {"normalize": args.normalize, "prompt": args.prompt, "dimensions": args.dimensions}
        dimensions = args.dimensions or embedder.dimensions
        written = Path(scratch, target.name)
        with written.open("wb") as file:
            rows = _write_rows(file, embedder.stream(lines, progress=None, **chosen), dimensions)
        written.replace(target)
    if args.json:
        report.print_json({"path": str(path), "rows": rows, "dimensions": dimensions})
    else:
        print(f"Saved {rows:,} rows of {dimensions} numbers to {path}")
    return 0
