"""Runs an ONNX file, or the part of it that leads to some values, on mpsgraph and on ONNX Runtime."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph.onnx._importer import names_read
from mpsgraph.onnx._load import external_locations, open_model
from mpsgraph.onnx._runner import Runner
from mpsgraph.onnx._runtime.engines import RealEngine
from mpsgraph.onnx._runtime.options import SessionOptions
from mpsgraph.onnx._wire import OWN_BYTES

from .feeds import Arrays


def _with_outputs(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    declared = {value.name: value for value in model.graph.output}
    changed = copy.deepcopy(model)
    del changed.graph.output[:]
    changed.graph.output.extend(declared.get(name, onnx.ValueInfoProto(name=name)) for name in names)
    return changed


class SideBySide:
    def __init__(self, path: Path, feeds: Arrays, options: dict[str, Any]) -> None:
        self._feeds, self._options = feeds, options
        self._model, self._reader = open_model(path)
        self.nodes = self._model.graph.node
        self._reader.open_files(locations := external_locations(self._model))
        self._whole = onnx.load_model_from_string(bytes(self._reader.files[OWN_BYTES]))
        self._real_options = SessionOptions()
        self._real_options.log_severity_level = 4
        # ONNX Runtime would refuse to follow the links in Hugging Face's cache.
        self._real_options._files = {name: bytes(self._reader.files[name]) for name in locations}
        self._last_use = {name: index for index, node in enumerate(self.nodes) for name in names_read(node)}
        self._last_use |= {value.name: len(self.nodes) for value in self._model.graph.output}

    def results(self, names: list[str]) -> dict[str, tuple[NDArray[Any], NDArray[Any]]]:
        """Ours and ONNX Runtime's, for each of the named values."""
        if not names:
            return {}
        ours = Runner(_with_outputs(self._model, names), self._reader, **self._options).run(self._feeds)
        try:
            real = RealEngine(_with_outputs(self._whole, names).SerializeToString(), self._real_options)
            types = {value.name: value.type for value in self._model.graph.input}
            # As mpsgraph does, though ONNX Runtime does not.
            feeds = {name: array.astype(_dtype(types[name])) for name, array in self._feeds.items()}
            expected = real.run(names, feeds, None, None)
        except mg.Error as error:
            raise mg.Error(f"there is no reference from ONNX Runtime: {error}") from None
        return {name: (ours[name], np.asarray(expected[name])) for name in names}

    def live_after(self, cut: int) -> list[str]:
        made = (name for node in self.nodes[: cut + 1] for name in node.output)
        return [name for name in made if self._last_use.get(name, 0) > cut]

    def describe(self, index: int) -> dict[str, Any]:
        node = self.nodes[index]
        name = next(filter(None, node.output))
        ours, _ = self.results([name])[name]
        source = f"node {node.name!r}" if node.name else f"the node that gives {name!r}"
        return {"op": node.op_type, "source": source, "dtype": ours.dtype.name, "shape": list(ours.shape)}


def _dtype(declared: onnx.TypeProto) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
