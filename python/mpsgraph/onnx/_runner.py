"""Runs an ONNX model for sessions and for the backend."""

from __future__ import annotations

import copy
import threading
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph._reconverting import compile_model
from mpsgraph.onnx._load import convert, declared_shape, external_locations, fed_inputs
from mpsgraph.onnx._tensors import TensorReader

_MAX_VARIANTS = 16


def _rank(name: str, value: Any) -> int:
    try:
        return np.ndim(value)
    except ValueError as error:
        raise mg.ShapeError(f"input {name!r} is not a rectangular array: {error}") from None


class Runner:
    """Runs a model as ONNX runtimes do, where a graph alone cannot.

    An input that declares no rank takes it from the feed, a scalar may be fed as one element of any rank, a
    feed may replace an initialiser that is listed as an input, and dimensions of one name may differ. Each
    such variant is converted when it is first fed, and so is each choice of outputs.
    """

    def __init__(self, model: onnx.ModelProto, reader: TensorReader, **options: Any) -> None:
        if not isinstance(model, onnx.ModelProto):
            raise mg.DTypeError(f"expected an onnx.ModelProto, not {type(model).__name__}")
        self.model = model
        self.inputs = fed_inputs(model.graph)
        reader.open_files(external_locations(model))
        self._reader = reader
        self._options = options
        self._rankless = [
            value.name
            for value in self.inputs
            if value.type.HasField("tensor_type") and declared_shape(value) is None
        ]
        self._dims = {value.name: declared_shape(value) or [] for value in self.inputs}
        self._scalars = [value.name for value in self.inputs if declared_shape(value) == []]
        required = {value.name for value in self.inputs}
        self.overridable = [value for value in model.graph.input if value.name not in required]
        self._open_names = self._rankless + [value.name for value in self.overridable]
        self._outputs = frozenset(value.name for value in model.graph.output)
        self._variants: dict[Hashable, mg.Executable] = {}
        self._lock = threading.Lock()
        self.plain = None if self._rankless else self._compile({})

    def run(self, feeds: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(result) for name, result in self.executable(feeds).run(feeds).items()}

    def executable(self, feeds: Mapping[str, Any], wanted: Iterable[str] | None = None) -> mg.Executable:
        """The variant that takes these feeds, and computes the wanted outputs alone."""
        if not isinstance(feeds, Mapping):
            raise mg.DTypeError(f"feeds must be a dict from names to arrays, not {type(feeds).__name__}")
        if missing := [name for name in self._dims if name not in feeds]:
            raise mg.ShapeError(f"missing inputs {missing}")
        ranks = {name: _rank(name, feeds[name]) for name in self._open_names if name in feeds}
        ranks |= {name: rank for name in self._scalars if (rank := _rank(name, feeds[name]))}
        if self._names_conflict(feeds):
            ranks |= {name: _rank(name, feeds[name]) for name in self._dims}
        unwanted = frozenset() if wanted is None else self._outputs.difference(wanted)
        return self._variant(ranks, unwanted) if ranks or unwanted or self.plain is None else self.plain

    def _names_conflict(self, feeds: Mapping[str, Any]) -> bool:
        extents: dict[str, int] = {}
        for name, dims in self._dims.items():
            for dim, extent in zip(dims, getattr(feeds.get(name), "shape", ()), strict=False):
                if isinstance(dim, str) and extents.setdefault(dim, extent) != extent:
                    return True
        return False

    def _compile(self, ranks: Mapping[str, int], unwanted: frozenset[str] = frozenset()) -> mg.Executable:
        model = self.model
        if unwanted:
            model = copy.deepcopy(model)
            del model.graph.output[:]
            model.graph.output.extend(each for each in self.model.graph.output if each.name not in unwanted)
        return compile_model(convert(model, self._reader, ranks), **self._options)

    def _variant(self, ranks: Mapping[str, int], unwanted: frozenset[str]) -> mg.Executable:
        key = tuple(ranks.items()), unwanted
        with self._lock:
            if key not in self._variants:
                if len(self._variants) == _MAX_VARIANTS:
                    del self._variants[next(iter(self._variants))]
                self._variants[key] = self._compile(ranks, unwanted)
            return self._variants[key]
