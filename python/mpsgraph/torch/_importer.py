"""The walk over an FX graph of ATen ops, in which nothing is written in place but the graph's own inputs."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend.converting import InvalidNodeError, converting
from mpsgraph._frontend.refusals import AlreadyRefusedError, Refusals

from ._converters.elementwise import copy
from ._registry import Node, converter_for, op_name
from ._tensors import SYMBOLS, Example, example_dtype, shape_of
from ._weights import Weight

Values = dict[fx.Node, Any]

# The result's example has the dtype, and a graph knows nothing of the rest.
_IGNORED_OPTIONS = {
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "requires_grad",
}
_PYTORCH = os.path.dirname(torch.__file__) + os.sep


def shown_name(node: fx.Node) -> str:
    """The op as `torch.ops` spells it, without its overload."""
    if isinstance(node.target, torch._ops.OpOverload):
        return str(node.target.overloadpacket)
    wrapped = [item for item in node.args if isinstance(item, torch._ops.OpOverload)]
    return str(wrapped[0].overloadpacket) if wrapped else op_name(node.target).removeprefix("python::")


def python_line(node: fx.Node) -> str | None:
    """The innermost line outside PyTorch itself that led to the node."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith("<eval_with_key>")]  # generated code
    frames = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    return f"{os.path.basename(frames[-1][0])}:{frames[-1][1]}" if frames else None


def writes_input(node: fx.Node) -> bool:
    return node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder"


def attribute(node: fx.Node) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


class Importer:
    """Adds nodes to a graph. It goes on after a node that it cannot convert, and notes that in `refusals`."""

    def __init__(self, graph: mg.Graph) -> None:
        self.graph = graph
        self.refusals = Refusals()
        self.refused: set[fx.Node] = set()

    def convert(self, nodes: Iterable[fx.Node], values: Values, enclosing_line: str | None = None) -> None:
        """Adds each node's value to `values`, which must hold those of the inputs."""
        for node in nodes:
            if node.op == "get_attr":
                value = attribute(node)
                values[node] = self.weight(value) if isinstance(value, torch.Tensor) else value
            elif node.target is operator.getitem:
                results = values[node.args[0]]
                values[node] = results and results[node.args[1]]
            elif node.op == "call_function":
                values[node] = self._convert_or_refuse(node, values, enclosing_line)

    def placeholder(self, node: fx.Node) -> Tensor | None:
        """None for what no tensor of ours can stand for. The nodes that use it are then refused."""
        example = node.meta.get("val")
        if not has_dtype(example):
            return None
        return self.graph.placeholder(shape_of(example), example_dtype(example), node.name)

    def weight(self, tensor: torch.Tensor) -> Tensor | None:
        return Weight.of(tensor).add_to(self.graph) if has_dtype(tensor) else None

    def _inline(self, line: str, body: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(body.graph.find_nodes(op="placeholder"), arguments, strict=True))
        self.convert(body.graph.nodes, values, line)
        if not self.refused.isdisjoint(body.graph.nodes):
            raise AlreadyRefusedError
        results = fx.map_arg(body.graph.output_node().args[0], values.__getitem__)
        return list(results) if isinstance(results, list | tuple) else [results]

    def _convert_or_refuse(self, node: fx.Node, values: Values, enclosing_line: str | None) -> Any:
        name, line = shown_name(node), python_line(node) or enclosing_line or f"node {node.name}"
        try:
            with converting(f"{name} at {line}"):
                return self._converted(Node(node, self.graph, values, partial(self._inline, line)))
        except AlreadyRefusedError:
            pass
        except UnsupportedError as error:
            self.refusals.add(line, f"{name}: {error}".replace(f" (at {name} at {line})", ""))
        except InvalidNodeError as error:
            # PyTorch has checked the node, so the lack is ours.
            self.refusals.add(line, str(error).replace(f" at {line}", "", 1))
        self.refused.add(node)
        return self.stand_in(node.meta.get("val"))

    def _converted(self, node: Node) -> Any:
        example = node.fx.meta.get("val")
        arguments, options = fx.map_arg((node.fx.args, node.fx.kwargs), node.values.__getitem__)
        converter = converter_for(node.fx.target)
        if converter is None and not writes_input(node.fx):
            raise UnsupportedError("there is no converter")
        for used in (node.fx, *node.fx.all_input_nodes):
            for tensor in _tensors_in(used.meta.get("val")):
                example_dtype(tensor)
        if converter is None:
            return copy(node, *arguments)
        if isinstance(example, torch.Tensor) and 0 in node.shape and str not in map(type, node.shape):
            return self.graph.full(example.shape, 0, node.dtype)
        options = {name: value for name, value in options.items() if name not in _IGNORED_OPTIONS}
        result = converter(node, *arguments, **options)
        if not isinstance(example, list | tuple):
            return _conformed(result, example)
        results = [*result, *[None] * (len(example) - len(result))]
        for position, value in enumerate(results):
            if not node.wants(position):
                results[position] = None
            elif value is None and example[position] is not None:
                raise UnsupportedError(f"its result {position} is not supported")
        return [*map(_conformed, results, example)]

    def stand_in(self, example: Example) -> Any:
        """A value of the right type, so that the nodes that use it can be judged too."""
        if isinstance(example, list | tuple):
            return [self.stand_in(item) for item in example]
        if not isinstance(example, (torch.Tensor, *SYMBOLS)):
            return example
        if not has_dtype(example):
            return None
        unknown = _ops.random_uniform(self.graph, (), mg.float32)
        shape = [size if isinstance(size, int) else unknown.astype(mg.int64) for size in shape_of(example)]
        return mg.broadcast_to(unknown.astype(example_dtype(example)), shape)


def has_dtype(example: Example) -> bool:
    try:
        example_dtype(example)
    except UnsupportedError:
        return False
    return isinstance(example, (torch.Tensor, int, float, *SYMBOLS))


def _tensors_in(example: Example) -> list[torch.Tensor]:
    items = example if isinstance(example, list | tuple) else [example]
    return [item for item in items if isinstance(item, torch.Tensor)]


def _conformed(value: Any, example: Example) -> Any:
    """A converter's result with PyTorch's dtype, after a check of its shape."""
    if value is None or not isinstance(example, torch.Tensor):
        return value
    expected = shape_of(example)
    if not expected and value.ndim:
        value = value.reshape(())
    found = value.shape
    pairs = [*zip(expected, found, strict=False)]
    if len(found) != len(expected) or any(type(a) is type(b) is int and a != b for a, b in pairs):
        raise UnsupportedError(f"this form is not supported: it would give {found}, not {tuple(expected)}")
    if any(isinstance(a, int) and not isinstance(b, int) for a, b in pairs):
        # PyTorch has proved more than the graph's own formulas can.
        sizes = [size if isinstance(size, int) else _ops.extent(value, i) for i, size in enumerate(expected)]
        value = value.reshape(sizes)
    dtype = example_dtype(example)
    return value if value.dtype == dtype else value.astype(dtype)
