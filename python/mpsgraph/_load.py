"""`load`, `parse` and `compile`: from a file or text in any format to a graph or an executable."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from . import _core
from ._core import FormatError
from ._executable import Executable, checked_options
from ._files import Format, checked_path, identify
from ._graph import Graph
from ._hub import download, is_hub_url
from ._reconverting import compile_model
from ._tensor import is_true


def parse(text: str | bytes) -> Graph:
    """Reads the text of `Graph.dump`, or of MPSGraph's own dump. Log lines around it are ignored."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"parse takes the text as str or bytes, not {type(text).__name__}; load takes a path")
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return Graph._from_native(_core.parse_graph(data))


def load(path: str | os.PathLike[str], *, mmap: bool = True) -> Graph:
    """Reads a graph from a file, whose format is recognised by its content.

    The formats are `.mpsg`, ONNX, Core ML programs (`.mlpackage`, `.mlmodelc`, `.mil`) and dump text.
    The path may be `hf://OWNER/REPO[@REVISION]/FILE`. With `mmap`, weights stay in the file and are read
    when first used, so it must not be edited in place while the graph or its executables live.
    """
    location = checked_path(path)
    if '"mps.' in location and "\n" in location:
        raise FormatError("load takes a path; give the text of a graph to parse")
    if location.startswith(("http://", "https://")):
        raise FormatError(
            f"download {location} first; the only URLs that load takes are hf://OWNER/REPO/FILE"
        )
    return _load_file(download(location) if is_hub_url(location) else Path(location), is_true(mmap))


def compile(graph_or_path: Graph | str | os.PathLike[str], **options: Any) -> Executable:
    """Compiles a graph's outputs, or a model in any form that `mg.load` reads.

    Options:
        device: a `Device` or its name; by default the best one.
        threads: for the CPU; by default MPSGRAPH_THREADS, OMP_NUM_THREADS, or the cores that may be used.
        precision: "float16" or "bfloat16", to run float32 products, and what follows them, in that dtype.
        max_specializations: how many sets of input shapes stay compiled (64).
        max_in_flight: how many submitted runs the device works on at once (2).
        strict: refuse feeds and `out` arrays that would need a copy.
    """
    checked_options(options)  # before what may be a long download
    if isinstance(graph_or_path, Graph):
        return graph_or_path.compile(**options)
    return compile_model(load(graph_or_path), **options)


def _load_file(path: Path, mmap: bool) -> Graph:
    kind = identify(path)
    if kind in (Format.MPSG, Format.DUMP):
        return Graph._from_native(_core.load_graph(os.fsencode(path), mmap))
    if kind is Format.ONNX:
        from .onnx._load import load_onnx

        return load_onnx(path, mmap=mmap)
    from . import coreml

    return coreml.load(path, mmap=mmap)
