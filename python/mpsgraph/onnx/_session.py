"""The part of ONNX Runtime's Python interface that inference scripts use."""

from __future__ import annotations

import enum
import operator
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph._files import checked_path
from mpsgraph._reconverting import compile_model
from mpsgraph.onnx._load import convert, declared_shape, external_locations, fed_inputs, open_model
from mpsgraph.onnx._tensors import ELEMENT_TYPES, TensorReader, type_name

_PROVIDERS = {
    "metal": "MetalExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_DEVICES = {provider: device for device, provider in _PROVIDERS.items()} | {
    "CoreMLExecutionProvider": "metal",
    "TensorrtExecutionProvider": "cuda",
}
_MAX_VARIANTS = 16

_T = TypeVar("_T")
Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    """ONNX Runtime's levels. They have no effect: compiling always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """ONNX Runtime's modes. They have no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only `intra_op_num_threads` has an effect; the others tune ONNX Runtime's internals."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.log_severity_level = 2
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores a setting, which has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The setting that was stored under a key."""
        if key not in self._entries:
            raise mg.Error(f"there is no session config entry {key!r}")
        return self._entries[key]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Its `type` is spelt as in ONNX Runtime, such as `tensor(float)`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _kind(device: mg.Device) -> str:
    return device.name.partition(":")[0]


def get_available_providers() -> list[str]:
    """One provider name for each kind of device on this machine, best first."""
    return list(dict.fromkeys(_PROVIDERS[_kind(device)] for device in mg.devices()))


def get_device() -> str:
    """The kind of the default device: `CPU` or `GPU`."""
    return "CPU" if _kind(mg.default_device()) == "cpu" else "GPU"


def _listed(values: Sequence[_T] | None, role: str) -> list[_T]:
    if isinstance(values, str) or not isinstance(values, Iterable | None):
        raise mg.DTypeError(f"{role} must be a list, not {type(values).__name__}")
    return [] if values is None else list(values)


def _is_present(kind: str) -> bool:
    """Looks for this kind alone: looking for a GPU starts its driver, which a forked child cannot use."""
    try:
        mg.Device(kind)
    except mg.DeviceError:
        return False
    return True


def _choose_device(
    providers: Sequence[Provider] | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> mg.Device:
    providers, settings = _listed(providers, "providers"), _listed(provider_options, "provider_options")
    if not providers:
        return mg.default_device()
    if settings and len(settings) != len(providers):
        raise mg.ShapeError(f"there are {len(providers)} providers, but options for {len(settings)}")
    for provider, given in zip(providers, settings or [{}] * len(providers), strict=True):
        match (provider, given) if isinstance(provider, str) else provider:
            case [str(name), Mapping() as options]:
                if (kind := _DEVICES.get(name, name)) in _PROVIDERS and _is_present(kind):
                    return mg.Device(f"{kind}:{options.get('device_id', 0)}")
            case _:
                raise mg.DTypeError(f"a provider is a name with a dict of options, unlike {provider!r}")
    raise mg.DeviceError(f"none of the providers {providers} is here; try {get_available_providers()}")


def _rank(name: str, value: Any) -> int:
    try:
        return np.ndim(value)
    except ValueError as error:
        raise mg.ShapeError(f"input {name!r} is not a rectangular array: {error}") from None


def _node_arg(value: onnx.ValueInfoProto) -> NodeArg:
    return NodeArg(
        value.name, f"tensor({type_name(value.type.tensor_type.elem_type)})", declared_shape(value) or []
    )


class Runner:
    """Runs a model as ONNX runtimes do, where a graph alone cannot.

    An input that declares no rank takes it from the feed, a scalar may be fed as one element of any rank, a
    feed may replace an initialiser that is listed as an input, and dimensions of one name may differ. Each
    such variant is converted when it is first fed.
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
        self._variants: dict[tuple[tuple[str, int], ...], mg.Executable] = {}
        self._lock = threading.Lock()
        self.plain = None if self._rankless else self._compile({})

    def run(self, feeds: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        if not isinstance(feeds, Mapping):
            raise mg.DTypeError(f"feeds must be a dict from names to arrays, not {type(feeds).__name__}")
        ranks = {name: _rank(name, feeds[name]) for name in self._open_names if name in feeds}
        if missing := [name for name in self._rankless if name not in feeds]:
            raise mg.ShapeError(f"missing inputs {missing}")
        ranks |= {name: rank for name in self._scalars if (rank := _rank(name, feeds.get(name)))}
        if self._names_conflict(feeds):
            ranks |= {name: _rank(name, feeds[name]) for name in self._dims if name in feeds}
        executable = self._variant(ranks) if ranks or self.plain is None else self.plain
        return {name: np.asarray(result) for name, result in executable.run(feeds).items()}

    def _names_conflict(self, feeds: Mapping[str, Any]) -> bool:
        extents: dict[str, int] = {}
        for name, dims in self._dims.items():
            for dim, extent in zip(dims, getattr(feeds.get(name), "shape", ()), strict=False):
                if isinstance(dim, str) and extents.setdefault(dim, extent) != extent:
                    return True
        return False

    def _compile(self, ranks: Mapping[str, int]) -> mg.Executable:
        return compile_model(convert(self.model, self._reader, ranks), **self._options)

    def _variant(self, ranks: Mapping[str, int]) -> mg.Executable:
        key = tuple(ranks.items())
        with self._lock:
            if key not in self._variants:
                if len(self._variants) == _MAX_VARIANTS:
                    del self._variants[next(iter(self._variants))]
                self._variants[key] = self._compile(ranks)
            return self._variants[key]


class InferenceSession:
    """Runs a model on the first of `providers` that this machine has, or on the default device."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise mg.DTypeError(f"sess_options must be a SessionOptions, not {type(sess_options).__name__}")
        self._options = sess_options or SessionOptions()
        self._device = _choose_device(providers, provider_options)
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(checked_path(path_or_bytes))
        # Scripts save over the file that they loaded, which would change mapped weights or end the process.
        model, reader = open_model(source, mmap=False)
        threads = operator.index(self._options.intra_op_num_threads) or None
        self._runner = Runner(model, reader, device=self._device, threads=threads)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[NDArray[Any]]:
        """Runs the model, and returns a list of arrays: the named outputs, or all of them for None."""
        known = [value.name for value in self._runner.model.graph.output]
        wanted = [output_names] if isinstance(output_names, str) else _listed(output_names, "output_names")
        if unknown := [name for name in wanted if not isinstance(name, str) or name not in known]:
            raise mg.ShapeError(f"unknown outputs {unknown}; the model has {known}")
        results = self._runner.run(input_feed)
        return [results[name] for name in wanted or known]

    def get_inputs(self) -> list[NodeArg]:
        """A `NodeArg` for each input that must be fed."""
        return [_node_arg(value) for value in self._runner.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """A `NodeArg` for each initialiser that a feed may replace."""
        return [_node_arg(value) for value in self._runner.overridable]

    def get_outputs(self) -> list[NodeArg]:
        """A `NodeArg` for each output."""
        return [_node_arg(self._with_type(value)) for value in self._runner.model.graph.output]

    def get_providers(self) -> list[str]:
        """A list of the one provider that runs the model."""
        return [_PROVIDERS[_kind(self._device)]]

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._options

    def get_modelmeta(self) -> ModelMetadata:
        """The model's `ModelMetadata`."""
        model = self._runner.model
        return ModelMetadata(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            graph_description=model.graph.doc_string,
            domain=model.domain,
            description=model.doc_string,
            version=model.model_version,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )

    def _with_type(self, output: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        """The output as declared, or as inferred where the file gives no shape."""
        if declared_shape(output) is not None or self._runner.plain is None:
            return output
        inferred = self._runner.plain.outputs[output.name]
        return onnx.helper.make_tensor_value_info(output.name, ELEMENT_TYPES[inferred.dtype], inferred.shape)
