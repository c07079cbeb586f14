"""What runs a session's model: mpsgraph, or the real ONNX Runtime for a model that mpsgraph refuses."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import mpsgraph as mg
from mpsgraph._reconverting import Reconverting
from mpsgraph.onnx._load import declared_shape
from mpsgraph.onnx._runner import Runner
from mpsgraph.onnx._runtime import errors
from mpsgraph.onnx._runtime.importing import real_onnxruntime
from mpsgraph.onnx._runtime.model import ModelMetadata, NodeArg, metadata, node_arg
from mpsgraph.onnx._runtime.options import RunOptions, SessionOptions
from mpsgraph.onnx._runtime.providers import CPU, providers_of
from mpsgraph.onnx._runtime.values import OrtValue
from mpsgraph.onnx._tensors import ELEMENT_TYPES, TensorReader

Targets = Mapping[str, mg.TensorData]


class OwnEngine:
    def __init__(
        self, model: onnx.ModelProto, reader: TensorReader, device: mg.Device, **options: Any
    ) -> None:
        self._runner = Runner(model, reader, device=device, **options)
        self.providers = providers_of(device)
        self.output_names = [value.name for value in model.graph.output]

    def inputs(self) -> list[NodeArg]:
        return [node_arg(value) for value in self._runner.inputs]

    def overridable(self) -> list[NodeArg]:
        return [node_arg(value) for value in self._runner.overridable]

    def outputs(self) -> list[NodeArg]:
        return [self._output(value) for value in self._runner.model.graph.output]

    def metadata(self) -> ModelMetadata:
        return metadata(self._runner.model)

    def run(
        self, names: list[str], feeds: Mapping[str, Any], out: Targets | None, options: RunOptions | None
    ) -> dict[str, Any]:
        executable = self._runner.executable(feeds, names)
        if options is None or not executable._loops:
            return executable.run(feeds, out)
        return executable._finish(executable._start(feeds, out, lambda: bool(options.terminate)))

    def _output(self, declared: onnx.ValueInfoProto) -> NodeArg:
        """As declared, with what was inferred where the file gives no shape or leaves an extent open."""
        plain = self._runner.plain
        if plain is None:
            return node_arg(declared)
        inferred = plain.outputs[declared.name]
        if declared_shape(declared) is None:
            element = ELEMENT_TYPES[inferred.dtype]
            return node_arg(onnx.helper.make_tensor_value_info(declared.name, element, inferred.shape))
        output = node_arg(declared)
        # What holds for one case of a model need not hold for the others.
        if len(output.shape) == len(inferred.shape) and not isinstance(plain, Reconverting):
            for axis, extent in enumerate(inferred.shape):
                if isinstance(extent, int) and not isinstance(output.shape[axis], int):
                    output.shape[axis] = extent
        return output


@contextmanager
def _as_our_errors() -> Iterator[None]:
    """The application has imported our classes under the real ones' names."""
    try:
        yield
    except Exception as error:
        name = type(error).__name__
        if name in errors.__all__:
            raise getattr(errors, name)(str(error)) from None
        if type(error) in (ValueError, TypeError, RuntimeError):
            raise errors.joined(str(error), mg.Error, type(error)) from None
        raise


def _node_args(values: list[Any]) -> list[NodeArg]:
    return [NodeArg(value.name, value.type, value.shape) for value in values]


class RealEngine:
    """Runs on ONNX Runtime's CPU provider."""

    def __init__(self, source: Path | bytes, options: SessionOptions) -> None:
        real = real_onnxruntime()
        with _as_our_errors():
            # It borrows the initialisers' memory.
            self._initializers = {
                name: real.OrtValue.ortvalue_from_numpy(value.numpy().copy())
                for name, value in options._initializers.items()
            }
            self._files = dict(options._files)
            model = source if isinstance(source, bytes) else os.fspath(source)
            self._session = real.InferenceSession(model, self._real_options(real, options), [CPU])
        self.providers: dict[str, dict[str, str]] = {CPU: {}}
        self.output_names = [value.name for value in self._session.get_outputs()]

    def _real_options(self, real: Any, options: SessionOptions) -> Any:
        converted = real.SessionOptions()
        converted.intra_op_num_threads = max(options.intra_op_num_threads, 0)
        converted.graph_optimization_level = real.GraphOptimizationLevel(
            int(options.graph_optimization_level)
        )
        converted.optimized_model_filepath = os.fspath(options.optimized_model_filepath)
        converted.log_severity_level = options.log_severity_level
        for add, entries in (
            (converted.add_session_config_entry, options._entries),
            (converted.add_free_dimension_override_by_name, options._extents_by_name),
            (converted.add_free_dimension_override_by_denotation, options._extents_by_denotation),
            (converted.add_initializer, self._initializers),
        ):
            for key, value in entries.items():
                add(key, value)
        for name, data in self._files.items():
            converted.add_external_initializers_from_files_in_memory([name], [data], [len(data)])
        for library in options._libraries:
            converted.register_custom_ops_library(library)
        return converted

    def inputs(self) -> list[NodeArg]:
        return _node_args(self._session.get_inputs())

    def overridable(self) -> list[NodeArg]:
        return _node_args(self._session.get_overridable_initializers())

    def outputs(self) -> list[NodeArg]:
        return _node_args(self._session.get_outputs())

    def metadata(self) -> ModelMetadata:
        real = self._session.get_modelmeta()
        return ModelMetadata(**{name: getattr(real, name) for name in ModelMetadata.__dataclass_fields__})

    def run(
        self, names: list[str], feeds: Mapping[str, Any], out: Targets | None, options: RunOptions | None
    ) -> dict[str, Any]:
        arrays = {name: x.numpy() if isinstance(x, mg.TensorData) else x for name, x in feeds.items()}
        with _as_our_errors():
            results = dict(zip(names, self._session.run(names, arrays), strict=True))
        for name, target in (out or {}).items():
            if np.shape(results[name]) != target.shape:
                raise mg.ShapeError(f"output {name!r} is {np.shape(results[name])}, not {target.shape}")
            OrtValue(target).update_inplace(results[name])
        return results
