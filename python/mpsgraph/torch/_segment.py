"""A stretch of a compiled PyTorch graph that we run: from torch tensors to torch tensors."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx

import mpsgraph as mg
from mpsgraph import Tensor, TensorData, UnsupportedError, _ops

from ._importer import Importer, Values, attribute, writes_input
from ._programs import Program, Programs
from ._tensors import (
    Example,
    borrowed,
    device_name,
    example_dtype,
    inverse,
    memory_order,
    order_after_pytorch,
    shape_of,
    size_of,
)
from ._weights import shared_weight

_BATCH_NORM = torch.ops.aten._native_batch_norm_legit_no_training.default

_warned: set[str] = set()


@dataclass(frozen=True)
class Settings:
    options: dict[str, Any]
    fullgraph: bool

    def leave_to_pytorch(self, reason: UnsupportedError) -> None:
        if self.fullgraph:
            raise UnsupportedError(f"{reason}\nWithout fullgraph=True, PyTorch runs these parts.") from None
        # New shapes bring new graphs with the same ops.
        if (message := f"{reason}\nPyTorch runs these parts.") not in _warned:
            _warned.add(message)
            warnings.warn(message, stacklevel=2)


class Segment:
    """It is called with the values of its `weights` and `inputs`, and returns those of its `outputs`."""

    def __init__(self, nodes: Sequence[fx.Node], held: Collection[fx.Node], settings: Settings) -> None:
        """`held` are the graph's arguments that a module holds."""
        self._nodes, self._settings = nodes, settings
        inside = set(nodes)
        used = [*{source: None for node in nodes for source in node.all_input_nodes if source not in inside}]
        self._attributes = [node for node in used if node.op == "get_attr"]
        self.weights = [node for node in used if node in held and _is_constant(node)]
        operands = [node for node in used if node.op != "get_attr" and node not in self.weights]

        tensors = [node for node in operands if isinstance(_example(node), torch.Tensor)]
        self._axes = {size: (x, axis) for x in tensors for axis, size in enumerate(shape_of(_example(x)))}
        self._implied = [node for node in operands if self._is_implied(_example(node))]
        self._fed = [node for node in operands if node not in self._implied]
        self._feed_names = [node.name for node in self._fed]
        # A channels-last image, say, is fed in the order of its memory, which saves a copy.
        orders = {node: _unusual_order(_example(node)) for node in self._fed if not _is_written(node)}
        self._orders = {node: order for node, order in orders.items() if order}
        self.inputs = [*self._fed, *self._implied]

        self._writes = {node.name: self._fed.index(node.args[0]) for node in nodes if writes_input(node)}
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self.has_results = bool(self.outputs or self._writes)
        self._readers = [(node.name, _reader(_example(node))) for node in self.outputs]

        examples = [
            example for example in map(_example, (*used, *nodes)) if isinstance(example, torch.Tensor)
        ]
        self._gpus = sorted({example.device for example in examples if example.device.type != "cpu"}, key=str)
        means, variances = ({node.args[i] for node in nodes if node.target is _BATCH_NORM} for i in (3, 4))
        self._statistics = [i for i, node in enumerate(self.weights) if node in means or node in variances]
        self._programs = Programs(self._statistics, [i for i in self._statistics if self.weights[i] in means])
        self._may_run_ahead = False

    def function(self) -> Callable[[Sequence[torch.Tensor], Sequence[Any]], list[Any]]:
        """For an FX graph, which calls only functions that have a name."""

        def mpsgraph_segment(weights: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[Any]:
            return self._run(weights, inputs)

        return mpsgraph_segment

    def _is_implied(self, value: Example) -> bool:
        """Whether it is a size that is fixed, or that some fed tensor has."""
        if type(value) not in (int, torch.SymInt):
            return False
        return isinstance(size_of(value), int) or size_of(value) in self._axes

    def _run(self, weights: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[Any]:
        if self._may_run_ahead and (outputs := self._run_ahead(weights, inputs)):
            return outputs
        program = self._programs.find(weights, self._compile)
        if program.executable is None:
            return self._run_in_pytorch(weights, inputs)
        feeds = self._feeds(program, weights, inputs)
        out = {name: feeds[self._feed_names[position]] for name, position in self._writes.items()}
        results = program.executable.run(feeds, out)
        return [
            inputs[self._writes[name]] if name in out else read(results[name]) for name, read in self._readers
        ]

    def _run_ahead(self, weights: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[Any] | None:
        """Starts the likely program, and does all else while the GPU works. None if it was wrong."""
        program = self._programs.likely()
        if program is None or (executable := program.executable) is None:
            return None
        try:
            started = executable._start(self._feeds(program, weights, inputs), None, None)
            is_right = program.has_stamps_of(weights)
            results = executable._unfinished(started)
            outputs = [read(results[name]) for name, read in self._readers]
            # This comes last, because it waits for the GPU.
            is_right = is_right and self._programs.confirm_means(program, weights)
            executable._finish(started)
        except mg.Error:  # it may be due to old weights, and otherwise the ordinary run raises it again
            return None
        return outputs if is_right else None

    def _feeds(
        self, program: Program, weights: Sequence[torch.Tensor], inputs: Sequence[Any]
    ) -> dict[str, Any]:
        feeds = dict(zip(self._feed_names, map(_feed, inputs), strict=False))
        for node, order in self._orders.items():
            feeds[node.name] = feeds[node.name].transpose(order)
        for position in program.fed:
            feeds[self.weights[position].name] = _feed(weights[position])
        for device in self._gpus:
            order_after_pytorch(device)
        return feeds

    def _run_in_pytorch(self, weights: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[Any]:
        values = dict(zip((*self.weights, *self.inputs), (*weights, *inputs), strict=True))
        values |= {node: attribute(node) for node in self._attributes}
        for node in self._nodes:
            arguments, options = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*arguments, **options)
        return [values[node] for node in self.outputs]

    def _compile(self, weights: Sequence[torch.Tensor], fed: Collection[int]) -> mg.Executable | None:
        graph, options = mg.Graph(), self._settings.options
        importer = Importer(graph)
        try:
            device = options["device"] or (device_name(self._gpus[0]) if self._gpus else "cpu")
            values = self._sources(importer, weights, fed, has_float64=device != "metal")
            importer.convert([*self._attributes, *self._nodes], values)
            importer.refusals.raise_if_any("the PyTorch model")
            outputs = {node.name: _laid_out(graph, values[node], _example(node)) for node in self.outputs}
            outputs |= {node.name: values[node] for node in self._nodes if node.name in self._writes}
            executable = graph.compile(outputs, **options | {"device": device})
        except UnsupportedError as error:
            self._settings.leave_to_pytorch(error)
            return None
        # A run with old weights must leave no trace, and must end.
        self._may_run_ahead = executable.device.name != "cpu" and not (self._writes or executable._loops)
        return executable

    def _sources(
        self, importer: Importer, weights: Sequence[torch.Tensor], fed: Collection[int], has_float64: bool
    ) -> Values:
        values: Values = {}
        for node in (*self._fed, *(self.weights[position] for position in fed)):
            example = _example(node)
            if not has_float64 and not shape_of(example) and example_dtype(example) == mg.float64:
                # PyTorch passes a Python float in this form. The run rounds it, as Metal would have to.
                values[node] = importer.graph.placeholder((), mg.float32, node.name).astype(mg.float64)
            elif order := self._orders.get(node):
                shape = [shape_of(example)[axis] for axis in order]
                in_memory = importer.graph.placeholder(shape, example_dtype(example), node.name)
                values[node] = mg.permute_dims(in_memory, inverse(order))
            else:
                values[node] = importer.placeholder(node)
        for node in self._implied:
            if isinstance(size := size_of(_example(node)), int):
                values[node] = size
            else:
                tensor, axis = self._axes[size]
                values[node] = _ops.extent(values[tensor], axis)
        for position, (node, tensor) in enumerate(zip(self.weights, weights, strict=True)):
            if position not in fed:
                values[node] = shared_weight(tensor, position in self._statistics).add_to(importer.graph)
        return values


def _example(node: fx.Node) -> Example:
    return node.meta.get("val")


def _is_written(node: fx.Node) -> bool:
    return any(writes_input(user) and user.args[0] is node for user in node.users)


def _is_constant(node: fx.Node) -> bool:
    return isinstance(_example(node), torch.Tensor) and not _is_written(node)


def _feed(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.array(value)
    return borrowed(value.resolve_neg() if value.is_neg() else value)


def _unusual_order(example: Example) -> list[int] | None:
    """Results have the strides that PyTorch would give them, because later code may `view` them."""
    order = memory_order(example) if isinstance(example, torch.Tensor) else None
    return None if order is None or order == sorted(order) else order


def _laid_out(graph: mg.Graph, value: Any, example: Example) -> Tensor:
    if not isinstance(value, Tensor):
        return graph.constant(value, example_dtype(example))
    order = _unusual_order(example)
    return value if order is None else mg.permute_dims(value, order)


def _reader(example: Example) -> Callable[[TensorData], Any]:
    """From a result of ours to PyTorch's value. A tensor is no more finished than the result is."""
    if not isinstance(example, torch.Tensor):
        return TensorData.item
    order, device = _unusual_order(example), example.device

    def read(data: TensorData) -> torch.Tensor:
        data = data.to(device_name(device))
        return torch.from_dlpack(
            (data if order is None else data.transpose(inverse(order)))._dlpack_at_once()
        )

    return read
