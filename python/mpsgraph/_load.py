"""`load`, `parse` and `compile`: from a file or text in any format to a graph or an executable."""

from __future__ import annotations

import importlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

from . import _core
from ._core import DTypeError, FormatError
from ._executable import Executable, checked_options
from ._files import Format, checked_path, identify
from ._graph import Graph
from ._hub import download, is_hub_url
from ._reconverting import compile_model
from ._tensor import is_true

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram

Source: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto | ExportedProgram"

# Front ends are built on the whole package, so they are named here, and imported when a file needs one.
FRONT_ENDS = {
    Format.ONNX: ".onnx._load",
    Format.MIL: ".coreml._load",
    Format.COREML_SPECIFICATION: ".coreml._load",
    Format.COREML_PACKAGE: ".coreml._load",
    Format.COREML_COMPILED: ".coreml._load",
}


class _FrontEnd(Protocol):
    def load(self, source: Any, /, *, mmap: bool = True) -> Graph: ...

    def external_files(self, path: Path, /) -> list[str]:
        """The files and folders, relative to a model's folder, in which it keeps weights."""


def parse(text: str | bytes) -> Graph:
    """Reads the text of `Graph.dump`, or of MPSGraph's own dump. Log lines around it are ignored."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"parse takes the text as str or bytes, not {type(text).__name__}; load takes a path")
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return Graph._from_native(_core.parse_graph(data))


def load(path: Source, *, mmap: bool = True) -> Graph:
    """Reads a graph from a file, whose format is recognised by its content.

    The formats are `.mpsg`, ONNX, Core ML programs (`.mlpackage`, `.mlmodelc`, `.mil`) and dump text.
    The path may be `hf://OWNER/REPO[@REVISION]/FILE`, without the file if the repository has only one model.
    With `mmap`, weights stay in the file and are read when first used, so it must not be edited in place
    while the graph or its executables live.

    An ONNX model in memory may stand in for the path, as a `ModelProto` or as its bytes. So may a
    PyTorch `ExportedProgram`, which `mpsgraph.torch.from_exported` converts.
    """
    if isinstance(path, getattr(sys.modules.get("torch.export"), "ExportedProgram", ())):
        return cast(Graph, importlib.import_module(".torch", __package__).from_exported(path))
    if _is_onnx_model(path):
        return _front_end(Format.ONNX).load(path)
    file = locate(path)
    kind, mmap = identify(file), is_true(mmap)
    if kind not in FRONT_ENDS:
        return Graph._from_native(_core.load_graph(os.fsencode(file), mmap))
    return _front_end(kind).load(file, mmap=mmap)


def locate(path: object) -> Path:
    """The file that a model's path names, which is downloaded if need be."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise DTypeError(_why_not_a_model(path))
    location = checked_path(path)  # type: ignore[arg-type]
    if '"mps.' in location and "\n" in location:
        raise FormatError("load takes a path; give the text of a graph to parse")
    if location.startswith(("http://", "https://")):
        raise FormatError(
            f"download {location} first; the only URLs that load takes are hf://OWNER/REPO/FILE"
        )
    return download(location, _external_files) if is_hub_url(location) else Path(location)


def _why_not_a_model(value: object) -> str:
    name = type(value).__name__
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    if "torch" in libraries and callable(value):
        return (
            f"this {name} is a PyTorch model, which needs example inputs; use "
            'mpsgraph.torch.from_module(model, example_inputs), or torch.compile(model, backend="mpsgraph")'
        )
    if "coremltools" in libraries:
        return (
            f"this {name} is from coremltools; save it and load the file, or use mpsgraph.coreml.from_program"
        )
    return f"a model is a path, an onnx.ModelProto or its bytes, or an ExportedProgram, not {name}"


def compile(graph_or_path: Graph | Source, **options: Any) -> Executable:
    """Compiles a graph's outputs, or a model in any form that `mg.load` reads.

    The options are:

    - `device`: a `Device` or its name; by default `mg.default_device()`.
    - `threads`: for the CPU; by default `MPSGRAPH_THREADS`, `OMP_NUM_THREADS`, or the cores that may be used.
    - `precision`: "float16" or "bfloat16", to run float32 products, and what follows them, in that dtype.
    - `activations`: "int8" lets a product with quantised weights round its input to 8 bits, in blocks.
    - `max_specializations`: how many sets of input shapes stay compiled (64).
    - `max_in_flight`: how many submitted runs the device works on at once (2).
    - `strict`: refuse feeds and `out` arrays that would need a copy.
    - `round_shapes`: pad dimensions that keep changing to a few sizes (on the CPU, by default only a cache).
    """
    checked_options(options)  # before what may be a long download
    if isinstance(graph_or_path, Graph):
        return graph_or_path.compile(**options)
    return compile_model(load(graph_or_path), **options)


def _is_onnx_model(source: object) -> bool:
    """Whether it is a model in memory. Bytes may also be a path, which has no control characters."""
    if isinstance(source, bytes):
        return re.search(rb"[\x00-\x1f]", source) is not None
    return isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ()))


def _front_end(kind: Format) -> _FrontEnd:
    return cast(_FrontEnd, importlib.import_module(FRONT_ENDS[kind], __package__))


def _external_files(path: Path) -> list[str]:
    kind = identify(path)
    return _front_end(kind).external_files(path) if kind in FRONT_ENDS else []
