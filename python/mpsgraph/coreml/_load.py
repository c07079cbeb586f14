"""From Core ML's files, text and objects to a graph."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import mpsgraph as mg
from mpsgraph import FormatError, UnsupportedError
from mpsgraph._files import (
    Format,
    checked_path,
    describe_foreign,
    identify,
    read_text,
    reporting_path,
    resolve_inside,
)
from mpsgraph._reconverting import convert_model
from mpsgraph._tensor import is_true

from . import _builder, _protobuf, _text
from ._pipeline import Model, import_model, read_pipeline
from ._program import choose_function
from ._weights import BlobReader


def load(path: str | os.PathLike[str], *, function: str | None = None, mmap: bool = True) -> mg.Graph:
    """Reads an `.mlpackage`, `.mlmodelc` or `.mil`. Unlike `mpsgraph.load`, it can choose the function, or
    one stage of a pipeline.
    """
    path, mmap = Path(checked_path(path)), is_true(mmap)
    kind = identify(path)
    with reporting_path(path):
        if kind is Format.COREML_PACKAGE:
            return _convert(_read_specification(_find_specification(path), function, mmap))
        if kind is Format.COREML_SPECIFICATION:
            return _convert(_read_specification(path, function, mmap))
        if kind not in (Format.COREML_COMPILED, Format.MIL):
            raise FormatError("not a Core ML program")
        return _convert((_read_text_file if kind is Format.MIL else _read_compiled)(path, function, mmap))


def from_text(
    text: str | bytes, base_dir: str | os.PathLike[str] | None = None, *, function: str | None = None
) -> mg.Graph:
    """Reads MIL text. Weights under `@model_path` are read from `base_dir`."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"from_text takes str or bytes, not {type(text).__name__}")
    blobs = BlobReader(None if base_dir is None else Path(checked_path(Path(base_dir))))
    decoded = read_text(text.encode(errors="replace") if isinstance(text, str) else text)
    return _convert(_read_text(decoded, blobs, function))


def from_program(program: Any, *, function: str | None = None) -> mg.Graph:
    """Converts a program from coremltools' MIL builder, or an `MLModel` that `coremltools.convert` gave."""
    if hasattr(program, "get_spec"):
        folder = Path(program.weights_dir).parent if program.weights_dir else None
        return _convert(_read_model(program.get_spec(), BlobReader(folder), function))
    if not hasattr(program, "functions"):
        raise TypeError(f"from_program takes a MIL program or an MLModel, not {type(program).__name__}")
    return _convert(_builder.read_function(program, function))


def external_files(path: Path) -> list[str]:
    """Beside a program's text or specification. A package holds its own."""
    return ["weights/"]


def _convert(model: Model) -> mg.Graph:
    return convert_model(partial(import_model, model))


def _read_text(text: str, blobs: BlobReader, function: str | None) -> Model:
    functions = _text.parse(text, blobs)
    return functions[choose_function(list(functions), function)]


def _read_text_file(file: Path, function: str | None, mmap: bool) -> Model:
    return _read_text(read_text(_checked_bytes(file)), BlobReader(file.absolute(), mmap), function)


def _read_compiled(folder: Path, function: str | None, mmap: bool) -> Model:
    if (folder / "model.mil").is_file():
        return _read_text_file(folder / "model.mil", function, mmap)
    stages: dict[str, Callable[[], Model]] = {}
    while (stage := folder / f"model{len(stages)}").is_dir():
        stages[stage.name] = partial(_read_compiled_stage, stage, mmap)
    return read_pipeline(stages, _compiled_outputs(folder), function)


def _read_compiled_stage(folder: Path, mmap: bool) -> Model:
    if not (folder / "model.mil").is_file():
        raise UnsupportedError("it is not an ML program")
    return _read_text_file(folder / "model.mil", None, mmap)


def _compiled_outputs(folder: Path) -> list[str]:
    """The names in `metadata.json`, which Core ML does not need and so is often left out."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        metadata = json.loads((folder / "metadata.json").read_bytes())
        return [str(output["name"]) for output in metadata[0]["outputSchema"]]
    return []


def _read_specification(path: Path, function: str | None, mmap: bool) -> Model:
    model = _protobuf.parse_model(_checked_bytes(path))
    return _read_model(model, BlobReader(path.absolute(), mmap), function)


def _read_model(model: Any, blobs: BlobReader, function: str | None) -> Model:
    kind = _protobuf.kind_of(model)
    if not kind.startswith("pipeline"):
        return _protobuf.read_function(model, blobs, function)
    pipeline = model.pipeline if kind == "pipeline" else getattr(model, kind).pipeline
    names = [str(name) for name in pipeline.names]
    if not len(names) == len(set(names)) == len(pipeline.models):
        names = [f"model{i}" for i in range(len(pipeline.models))]
    stages = {
        name: partial(_read_model, stage, blobs, None)
        for name, stage in zip(names, pipeline.models, strict=True)
    }
    return read_pipeline(stages, [output.name for output in model.description.output], function)


def _checked_bytes(path: Path) -> bytes:
    data = path.read_bytes()
    if advice := describe_foreign(data):
        raise FormatError(f"{path.name} is {advice}")
    return data


def _find_specification(package: Path) -> Path:
    manifest_file = package / "Manifest.json"
    data = _checked_bytes(manifest_file)
    try:
        manifest = json.loads(data)
        location = f"Data/{manifest['itemInfoEntries'][manifest['rootModelIdentifier']]['path']}"
    except (ValueError, LookupError, TypeError, RecursionError):
        raise FormatError("Manifest.json is damaged, or names no model") from None
    resolve_inside(manifest_file, location)
    # Not the resolved path: in Hugging Face's cache, the weights lie beside the link.
    return package / location
