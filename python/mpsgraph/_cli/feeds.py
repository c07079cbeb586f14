"""Inputs for a model: read from NumPy files, or made up."""

from __future__ import annotations

import argparse
import contextlib
import re
import shlex
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph._files import describe_foreign

Arrays = dict[str, NDArray[Any]]
_T = TypeVar("_T")


def _dimension(text: str) -> tuple[str, int]:
    name, _, extent = text.rpartition("=")
    if not name or not extent.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=N, not {text!r}")
    return name, int(extent)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, shape = text.rpartition("=")
    if not name or not re.fullmatch(r"(\d+([x,]\d+)*)?", shape):
        raise argparse.ArgumentTypeError(f"expected NAME=AxBxC, not {text!r}")
    return name, tuple(map(int, re.findall(r"\d+", shape)))


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        "-i",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=FILE.npy",
        help="an input's values; or FILE.npz for several by name, or FILE.npy for a model's only input",
    )


def add_sizes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dim",
        type=_dimension,
        action="append",
        default=[],
        metavar="NAME=N",
        help="a named dimension of the inputs that are made up (default: 1)",
    )
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=AxBxC",
        help="one input's whole shape",
    )


def _read_file(path: Path) -> NDArray[Any] | Arrays:
    try:
        with path.open("rb") as file:
            head = file.read(256)
            if not head.startswith((b"\x93NUMPY", b"PK")):
                what = describe_foreign(head) or "not a NumPy file; write one with numpy.save"
                raise mg.Error(f"{path} is {what}")
            file.seek(0)
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise mg.Error(f"cannot read '{path}': {error.strerror or error}") from None
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise mg.FormatError(f"{path} is truncated, damaged or not numeric: {error}") from None


def _read_argument(argument: str, inputs: Mapping[str, mg.Tensor]) -> Arrays:
    # Both names and paths may contain an equals sign.
    name = max((name for name in inputs if argument.startswith(f"{name}=")), key=len, default=None)
    if name is None and "=" in argument and not Path(argument).exists():
        raise mg.Error(f"the model has no input {argument.partition('=')[0]!r}; it takes {_listed(inputs)}")
    path = Path(argument if name is None else argument[len(name) + 1 :]).expanduser()
    loaded = _read_file(path)
    if isinstance(loaded, dict):
        if name is None:
            return loaded
        if name not in loaded and len(loaded) != 1:
            raise mg.Error(f"{path} has no array {name!r}; it holds {_listed(loaded)}")
        return {name: loaded.get(name, next(iter(loaded.values())))}
    if name is None and len(inputs) != 1:
        raise mg.Error(f"say which input {path} is, as NAME={path}; the model takes {_listed(inputs)}")
    return {next(iter(inputs)) if name is None else name: loaded}


def _listed(names: Mapping[str, object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def read(args: argparse.Namespace, inputs: Mapping[str, mg.Tensor]) -> Arrays:
    """The arrays that `--input` names."""
    feeds: Arrays = {}
    for argument in args.input:
        for name, array in _read_argument(argument, inputs).items():
            if name in feeds:
                raise mg.Error(f"input {name!r} is given twice")
            if not isinstance(array, np.ndarray):
                raise mg.FormatError(f"{name!r} in {argument} is not a NumPy array")
            feeds[name] = array
    return feeds


def attempt(args: argparse.Namespace, graph: mg.Graph, work: Callable[[Arrays], _T]) -> _T:
    """Does the work on the arrays that `--input` names, and on made-up ones for the other inputs."""
    defaults = {name: value for name, value in graph._defaults().items() if name not in dict(args.shape)}
    given = defaults | read(args, graph.inputs)
    feeds = _complete(args, graph.inputs, given)
    integers = [name for name, array in feeds.items() if name not in given and array.dtype.kind in "iu"]
    try:
        try:
            return work(feeds)
        except mg.BoundsError:
            if not integers:
                raise
            return work(_with_valid_indices(graph, feeds, integers))
    except (mg.BoundsError, mg.ShapeError) as error:
        if not integers:
            raise
        made_up = _listed(dict.fromkeys(integers))
        raise type(error)(f"{error}. The values of {made_up} were made up; give them with --input") from None


def _with_valid_indices(graph: mg.Graph, feeds: Arrays, integers: list[str]) -> Arrays:
    """Zeros for the inputs in which 1 is out of range. The rest stay ones, as a mask of zeros skips work."""
    executable = mg.compile(graph, device="cpu")
    valid = feeds | {name: np.zeros_like(feeds[name]) for name in integers}
    for name in integers:
        trial = valid | {name: feeds[name]}
        with contextlib.suppress(mg.BoundsError, mg.ShapeError):
            executable.run(trial)
            valid = trial
    return valid


def _complete(args: argparse.Namespace, inputs: Mapping[str, mg.Tensor], given: Arrays) -> Arrays:
    """Makes up the missing inputs, in the sizes that `--dim` and `--shape` give."""
    feeds, shapes, dims = dict(given), dict(args.shape), dict(args.dim)
    named = dict.fromkeys(dim for tensor in inputs.values() for dim in tensor.shape if isinstance(dim, str))
    for kind, sized, known in (("dimension", dims, named), ("input", shapes, inputs)):
        for name in sized.keys() - known.keys():
            raise mg.Error(f"the model has no {kind} named {name!r}; it has {_listed(known)}")
    for name, tensor in inputs.items():
        shape = feeds[name].shape if name in feeds else shapes.get(name, ())
        dims = {d: n for d, n in zip(tensor.shape, shape, strict=False) if isinstance(d, str)} | dims

    rng = np.random.default_rng(0)
    for name, tensor in inputs.items():
        if name not in feeds:
            usual = tuple(dim if isinstance(dim, int) else dims.get(dim, 1) for dim in tensor.shape)
            feeds[name] = _make_up(shapes.get(name, usual), tensor.dtype, rng)
    return feeds


def chosen_extents(args: argparse.Namespace, graph: mg.Graph) -> dict[str, str]:
    """The open dimensions that nothing sets, which are 1 in made-up inputs, and the option that sets each."""
    sized = read(args, graph.inputs).keys() | graph._defaults().keys() | dict(args.shape).keys()
    known = {dim for name in sized & graph.inputs.keys() for dim in graph.inputs[name].shape}
    known = (known - {None}) | dict(args.dim).keys()
    chosen = {}
    for name, tensor in graph.inputs.items():
        for axis, dim in enumerate(() if name in sized else tensor.shape):
            if isinstance(dim, str) and dim not in known:
                chosen[dim] = f"--dim {shlex.quote(f'{dim}=N')}"
            elif dim is None:
                pattern = "x".join(str(each) if isinstance(each, int) else "N" for each in tensor.shape)
                chosen[f"{name}[{axis}]"] = f"--shape {shlex.quote(f'{name}={pattern}')}"
    return chosen


def _make_up(shape: tuple[int, ...], dtype: mg.DType, rng: np.random.Generator) -> NDArray[Any]:
    try:
        # Integers are usually token ids, masks or counts, for all of which 1 is a fair value.
        values = (
            rng.standard_normal(shape, dtype=np.float32) if "float" in dtype.name else np.ones(shape, bool)
        )
        return np.asarray(values, dtype.dtype)
    except (ValueError, MemoryError):
        raise mg.OutOfMemoryError(f"an input of shape {list(shape)} is too large") from None
