"""Run a model once on NumPy files."""

from __future__ import annotations

import argparse
import io
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph._files import write_file
from mpsgraph._reconverting import compile_model

from .. import feeds, options, report

_MAX_LISTED_ELEMENTS = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    feeds.add_files(parser)
    parser.add_argument(
        "--output",
        "-o",
        type=Path,
        metavar="OUT.npz",
        help="save the results by name; OUT.npy takes a single one",
    )
    options.add_compiling(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    graph = mg.load(args.model)
    if args.output and args.output.suffix == ".npy" and len(graph.outputs) != 1:
        raise mg.Error(
            f"the model has {len(graph.outputs)} outputs, so they need an .npz file, not {args.output}"
        )
    given = feeds.read(args, graph.inputs)
    executable = compile_model(graph, **options.compiling(args))
    results = executable.run(given)
    # NumPy's files have no bfloat16, and float32 holds it exactly.
    arrays = {
        name: data.numpy().astype(np.float32) if data.dtype == mg.bfloat16 else data.numpy()
        for name, data in results.items()
    }
    if args.output:
        _save(arrays, args.output)

    outputs = report.describe_tensors(results)
    if args.json:
        listed = {name: {**outputs[name], **_listed_values(array)} for name, array in arrays.items()}
        report.print_json({"device": executable.device.name, "outputs": listed})
        return 0
    for name, array in arrays.items():
        report.print_rows([(name, report.spell_type(outputs[name]))])
        if not args.output:
            print(np.array2string(array, threshold=_MAX_LISTED_ELEMENTS))
    if args.output:
        print(f"Saved to {args.output}", file=sys.stderr)
    return 0


def _listed_values(array: NDArray[Any]) -> dict[str, Any]:
    if array.size > _MAX_LISTED_ELEMENTS:
        return {}
    values = array.astype(object)
    # JSON has no number for these.
    values[~np.isfinite(array)] = array[~np.isfinite(array)].astype(str)
    return {"values": values.tolist()}


def _save(arrays: feeds.Arrays, path: Path) -> None:
    contents = io.BytesIO()
    if path.suffix == ".npy":
        np.save(contents, next(iter(arrays.values())))
    else:
        # `numpy.savez` would take an output named "file" for its own argument.
        with zipfile.ZipFile(contents, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    write_file(path, contents.getvalue())
