"""ONNX's `Backend` interface. The module itself can be passed wherever a backend is expected."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import mpsgraph as mg
from mpsgraph.onnx._importer import NEWEST_OPSET
from mpsgraph.onnx._runner import Runner
from mpsgraph.onnx._tensors import TensorReader

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _device(name: str | mg.Device | None) -> mg.Device:
    return mg.Device(name.lower() if isinstance(name, str) else name)


def _by_name(names: list[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(inputs) != len(names):
        raise mg.ShapeError(f"expected {len(names)} inputs {names}, got {len(inputs)}")
    return dict(zip(names, inputs, strict=True))


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict or one array. The results can be indexed by position or by name."""
        results = self._runner.run(_by_name([value.name for value in self._runner.inputs], inputs))
        names = [value.name for value in self._runner.model.graph.output]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    """Runs ONNX models. Its methods are also functions of the module.

    A device is "CPU", "CUDA", "METAL", an `mpsgraph.Device`, or None for the default.
    """

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: Any = None, **kwargs: Any) -> BackendRep:
        """Compiles a model into a `BackendRep`. It takes the options `threads` and `precision`."""
        # ONNX's test runner passes its own settings here too.
        options = {name: kwargs[name] for name in ("threads", "precision") if name in kwargs}
        return BackendRep(Runner(model, TensorReader(None), device=_device(device), **options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Compiles a model and runs it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: Any = None, outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node, in the newest opset unless `opset_version` is given."""
        if not isinstance(node, onnx.NodeProto):
            raise mg.DTypeError(f"expected an onnx.NodeProto, not {type(node).__name__}")
        helper = onnx.helper
        named = _by_name([name for name in node.input if name], inputs)
        opset = kwargs.get("opset_version", min(NEWEST_OPSET, onnx.defs.onnx_opset_version()))
        try:
            feeds = {name: np.asarray(value) for name, value in named.items()}
            declared = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
                for name, value in feeds.items()
            ]
            opsets = [helper.make_opsetid("", opset)]
        except ValueError as error:
            raise mg.DTypeError(f"ONNX cannot express these inputs or this opset: {error}") from None
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], "node", declared, outputs)
        model = helper.make_model(graph, opset_imports=opsets)
        return cls.run_model(model, feeds, device, **kwargs)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: Any = None, **kwargs: Any) -> bool:
        """Whether the importer and the device support all that the model uses."""
        try:
            cls.prepare(model, device, **kwargs)
        except mg.UnsupportedError:
            return False
        return True

    @classmethod
    def supports_device(cls, device: Any) -> bool:
        """Whether this machine has the device."""
        try:
            _device(device)
        except mg.Error:
            return False
        return True


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
is_compatible = Backend.is_compatible
supports_device = Backend.supports_device
