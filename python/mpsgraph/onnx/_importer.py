"""Walks ONNX graphs and functions, and hands each node to its converter."""

from __future__ import annotations

import heapq
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops
from mpsgraph._frontend.converting import InvalidNodeError, converting
from mpsgraph._frontend.refusals import AlreadyRefusedError, Refusals, Refused
from mpsgraph.onnx._registry import CONVERTERS, DEFAULT_DOMAIN, Converter
from mpsgraph.onnx._tensors import ELEMENT_TYPES, TensorReader
from mpsgraph.onnx._values import Value, describe

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MAX_NESTING = 32
# Functions that call functions can expand exponentially.
MAX_NODES = 2_000_000
_SHAPE_DTYPES = (mg.int64, mg.int32, mg.bool)
_MAX_FOLDED = 256

_A = AttributeProto
_ATTRIBUTE_READERS: dict[int, Callable[[AttributeProto], Any]] = {
    _A.INT: lambda a: a.i,
    _A.FLOAT: lambda a: a.f,
    _A.STRING: lambda a: a.s.decode(errors="replace"),
    _A.INTS: lambda a: list(a.ints),
    _A.FLOATS: lambda a: list(a.floats),
    _A.STRINGS: lambda a: [text.decode(errors="replace") for text in a.strings],
    _A.TENSOR: lambda a: a.t,
    _A.SPARSE_TENSOR: lambda a: a.sparse_tensor,
    _A.GRAPH: lambda a: a.g,
    _A.TYPE_PROTO: lambda a: a.tp,
}
_ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)


@dataclass(frozen=True)
class Scope:
    values: MutableMapping[str, Any]
    opsets: Mapping[str, int]
    # The attributes of the function call that is being expanded.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: str = ""
    depth: int = 0

    def nested(self, **changes: Any) -> Scope:
        if self.depth >= MAX_NESTING:
            raise FormatError(f"graphs and functions nest more than {MAX_NESTING} deep")
        return replace(self, depth=self.depth + 1, **changes)


def _domain(name: str) -> str:
    return DEFAULT_DOMAIN if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == _A.GRAPH)


def names_read(node: NodeProto) -> set[str]:
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {output.name for output in graph.output}.union(*map(names_read, graph.node))
        inner.difference_update(*(member.output for member in graph.node))
        names |= inner - {value.name for values in (graph.input, graph.initializer) for value in values}
    return names - {""}


def _in_dependency_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    waiting, users = [], [list[int]() for _ in nodes]
    for index, node in enumerate(nodes):
        needed = {producers[name] for name in names_read(node) if name in producers}
        waiting.append(len(needed))
        for producer in needed:
            users[producer].append(index)
    ready = [index for index, count in enumerate(waiting) if count == 0]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for user in users[index]:
            waiting[user] -= 1
            if waiting[user] == 0:
                heapq.heappush(ready, user)
    if len(ordered) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
        raise FormatError(f"the graph has a cycle, which {_label(stuck)} depends on")
    return ordered


def _label(node: NodeProto) -> str:
    return f"node {node.name or next(iter(node.output), '')!r} ({node.op_type})"


def _schema(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _check_opset(op_type: str, opset: int) -> None:
    """Outside the opsets that the converters were written for, only unchanged operators are safe."""
    nearest = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    if nearest == opset:
        return
    asked, known = _schema(DEFAULT_DOMAIN, op_type, opset), _schema(DEFAULT_DOMAIN, op_type, nearest)
    unchanged = asked and known and asked.since_version == known.since_version
    if not unchanged or opset > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {opset} is outside the supported {OLDEST_OPSET} to {NEWEST_OPSET}")


class Node:
    """A converter's view of the node that it converts."""

    def __init__(self, importer: Importer, proto: NodeProto, scope: Scope) -> None:
        self.importer = importer
        self.graph = importer.graph
        self.proto = proto
        self.scope = scope
        self.op_type: str = proto.op_type
        self.domain = _domain(proto.domain)
        self.opset = scope.opsets.get(self.domain, 1)
        self.label = _label(proto) + scope.caller

    @property
    def output_count(self) -> int:
        return len(self.proto.output)

    def wants(self, output: int) -> bool:
        return output < self.output_count and bool(self.proto.output[output])

    def declared_rank(self) -> int | None:
        """Of the first output. It is only a hint, as files are often wrong about it."""
        graph = self.importer.main_graph
        for value in (*graph.output, *graph.value_info):
            if value.name == self.proto.output[0] and value.type.tensor_type.HasField("shape"):
                return len(value.type.tensor_type.shape.dim)
        return None

    def inputs(self) -> list[Any]:
        return [self.scope.values[name] if name else None for name in self.proto.input]

    def attributes(self) -> dict[str, AttributeProto]:
        attributes = {}
        for attribute in self.proto.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.scope.arguments:
                attributes[attribute.name] = self.scope.arguments[attribute.ref_attr_name]
        return attributes

    def run(self, body: GraphProto, arguments: Sequence[Value]) -> list[Any]:
        """Converts a subgraph, which sees this node's scope."""
        if len(arguments) != len(body.input):
            raise FormatError(f"its body takes {len(body.input)} inputs, but gets {len(arguments)}")
        scope = self.scope.nested(values=ChainMap({}, self.scope.values))
        self.importer.add_initializers(body, scope)
        scope.values.update(zip((value.name for value in body.input), arguments, strict=True))
        return self.importer.run_body(body.node, [value.name for value in body.output], scope)

    def call(self, function: FunctionProto, defaults: Mapping[str, AttributeProto]) -> list[Any]:
        inputs = self.inputs()
        if len(inputs) > len(function.input):
            raise FormatError(f"it takes at most {len(function.input)} inputs, but has {len(inputs)}")
        scope = self.scope.nested(
            values=dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False)),
            opsets={**self.scope.opsets, **opsets_of(function)},
            arguments={**defaults, **self.attributes()},
            caller=f" in {self.label}",
        )
        wanted = [name if self.wants(index) else "" for index, name in enumerate(function.output)]
        return self.importer.run_body(function.node, wanted, scope)

    def expand(self) -> list[Any]:
        """Converts the node through the function by which ONNX defines its operator."""
        schema: Any = self.function_schema()
        declared = schema.attributes
        _check_attributes(
            self.attributes(),
            {name: int(attribute.type) for name, attribute in declared.items()},
            {name for name, attribute in declared.items() if attribute.required},
        )
        if schema.has_context_dependent_function:
            resolved = NodeProto(op_type=self.op_type, input=self.proto.input, output=self.proto.output)
            for name, attribute in self.attributes().items():
                resolved.attribute.append(attribute)
                resolved.attribute[-1].name = name
            versions = schema.context_dependent_function_opset_versions
            body = schema.get_context_dependent_function_with_opset_version(
                max((version for version in versions if version <= self.opset), default=min(versions)),
                resolved.SerializeToString(),
                [_type_proto(value).SerializeToString() for value in self.inputs()],
            )
        else:
            body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
        if not body:
            raise UnsupportedError("ONNX does not define this form of the operator")
        defaults = {name: a.default_value for name, a in declared.items() if a.default_value.type}
        return self.call(FunctionProto.FromString(body), defaults)

    def function_schema(self) -> onnx.defs.OpSchema:
        schema: Any = _schema(self.domain, self.op_type, self.opset)
        if schema is None or not (schema.has_function or schema.has_context_dependent_function):
            domain = f" of domain {self.domain!r}" if self.domain else ""
            raise UnsupportedError(f"this operator{domain} is not implemented")
        self.check_attribute_names(schema.attributes)
        if not schema.min_input <= len(self.proto.input) <= schema.max_input:
            raise FormatError(f"it cannot take {len(self.proto.input)} inputs")
        return schema  # type: ignore[no-any-return]

    def check_attribute_names(self, known: Mapping[str, Any]) -> None:
        for attribute in self.proto.attribute:
            # By ONNX's convention, tools keep their own notes under two leading underscores.
            if attribute.name not in known and not str(attribute.name).startswith("__"):
                raise UnsupportedError(f"attribute {attribute.name!r} is not supported")


def _type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if not isinstance(value, Tensor):
        raise UnsupportedError(f"it cannot take {describe(value)}")
    return onnx.helper.make_tensor_type_proto(ELEMENT_TYPES[value.dtype], value.shape)


def _folded(value: Value) -> Value:
    """Integers that follow from constants, as a constant, so that the shapes which they decide are static."""
    if not isinstance(value, Tensor) or value.dtype not in _SHAPE_DTYPES:
        return value
    elements = _ops.known_elements(value)
    if elements is not None and None not in elements:
        return value
    known = _ops.constant_value(value)
    return value if known is None or known.size > _MAX_FOLDED else value.graph.constant(known)


class Importer:
    def __init__(self, model: onnx.ModelProto, reader: TensorReader) -> None:
        self.graph = mg.Graph()
        self.main_graph = model.graph
        self.reader = reader
        self.functions: dict[tuple[str, str, str], FunctionProto] = {
            (_domain(f.domain), f.name, f.overload): f for f in model.functions
        }
        self.refusals = Refusals()
        # Not nodes, which refer back to the importer: the cycle would keep the model's file mapped.
        self._producers: dict[int, tuple[Value, NodeProto, Scope]] = {}
        self._nodes_seen = 0

    def operands_of(self, value: Value, op_type: str) -> list[Any] | None:
        """The inputs of the node that made a value, if it is this operator of the default domain."""
        if id(value) not in self._producers:
            return None
        _, proto, scope = self._producers[id(value)]
        node = Node(self, proto, scope)
        return node.inputs() if (node.domain, node.op_type) == (DEFAULT_DOMAIN, op_type) else None

    def add_initializers(self, graph: GraphProto, scope: Scope) -> None:
        for tensor in graph.initializer:
            try:
                scope.values[tensor.name] = self.reader.constant(self.graph, tensor)
            except UnsupportedError as error:
                scope.values[tensor.name] = Refused()
                self.refusals.add(f"initialiser {tensor.name!r}", error)
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = self.reader.sparse_constant(self.graph, sparse)

    def run_model(self, graph: GraphProto, scope: Scope) -> list[Any]:
        """The values of the model's outputs, which mean nothing if there are refusals."""
        try:
            return self.run_body(graph.node, [value.name for value in graph.output], scope)
        except AlreadyRefusedError:
            return []
        except InvalidNodeError as error:
            raise FormatError(str(error)) from error.__cause__

    def run_body(self, nodes: Sequence[NodeProto], outputs: Iterable[str], scope: Scope) -> list[Any]:
        values = scope.values
        for index, proto in enumerate(nodes):
            # Sorting costs as much as converting, and few files need it.
            if not all(name in values for name in names_read(proto)):
                for later in _in_dependency_order(nodes[index:]):
                    self._add(Node(self, later, scope))
                break
            self._add(Node(self, proto, scope))
        for name in outputs:
            if name and name not in values:
                raise FormatError(f"nothing produces the output {name!r}")
        results = [values[name] if name else None for name in outputs]
        if any(isinstance(result, Refused) for result in results):
            raise AlreadyRefusedError
        return results

    def _add(self, node: Node) -> None:
        try:
            with converting(node.label, " is invalid", _ONNX_ERRORS):
                self._define_outputs(node)
        except (UnsupportedError, AlreadyRefusedError) as error:
            if isinstance(error, UnsupportedError):
                self.refusals.add(node.label, error)
            node.scope.values.update(dict.fromkeys(node.proto.output, Refused()))
            self._survey(node)

    def _define_outputs(self, node: Node) -> None:
        self._nodes_seen += 1
        if self._nodes_seen > MAX_NODES:
            raise FormatError(f"the model expands to more than {MAX_NODES} nodes")
        values = node.scope.values
        for name in node.proto.input:
            if name and name not in values:
                raise FormatError(f"nothing produces its input {name!r}")
        results = self._convert(node)
        for index, name in enumerate(node.proto.output):
            if not name:
                continue
            if index >= len(results) or results[index] is None:
                raise UnsupportedError(f"output {index} is not supported")
            values[name] = result = _folded(results[index])
            self._producers.setdefault(id(result), (result, node.proto, node.scope))

    def _route(self, node: Node) -> Converter | FunctionProto | None:
        """What converts the node, None being ONNX's own definition. Raises if nothing does."""
        if self.functions:
            function = self.functions.get((node.domain, node.op_type, node.proto.overload))
            if function is not None:
                return function
        if node.domain == DEFAULT_DOMAIN:
            _check_opset(node.op_type, node.opset)
        converter = CONVERTERS.get((node.domain, node.op_type))
        if converter is None:
            node.function_schema()
        else:
            node.check_attribute_names(converter.attribute_types)
        return converter

    def _survey(self, node: Node) -> None:
        """Records what can be said against the bodies of a node that could not be converted."""
        for graph in subgraphs(node.proto):
            for proto in graph.node:
                inner = Node(self, proto, node.scope)
                try:
                    self._route(inner)
                except UnsupportedError as error:
                    self.refusals.add(inner.label, error)
                self._survey(inner)

    def _convert(self, node: Node) -> Sequence[Any]:
        route = self._route(node)
        if isinstance(route, FunctionProto):
            return node.call(route, {attribute.name: attribute for attribute in route.attribute_proto})
        inputs = node.inputs()
        others = [value for value in inputs if value is not None and not isinstance(value, Tensor)]
        if any(isinstance(value, Refused) for value in others):
            raise AlreadyRefusedError
        if route is None:
            return node.expand()
        if others and route.tensors_only:
            raise UnsupportedError(f"it cannot take {describe(others[0])}")
        results = route.function(node, *_checked_inputs(route, inputs), **_checked_attributes(route, node))
        return results if isinstance(results, tuple) else (results,)


def _checked_inputs(converter: Converter, inputs: list[Any]) -> list[Any]:
    while inputs and inputs[-1] is None:
        inputs.pop()
    if len(inputs) < converter.min_inputs or any(value is None for value in inputs[: converter.min_inputs]):
        raise FormatError(f"it needs {converter.min_inputs} inputs")
    if converter.max_inputs is not None and len(inputs) > converter.max_inputs:
        raise UnsupportedError(f"at most {converter.max_inputs} inputs are supported, not {len(inputs)}")
    return inputs


def _check_attributes(
    given: Mapping[str, AttributeProto], types: Mapping[str, int], required: set[str]
) -> None:
    for name, attribute in given.items():
        if attribute.type != types.get(name, attribute.type):
            raise FormatError(f"attribute {name!r} must have type {_A.AttributeType.Name(types[name])}")
    if missing := required - given.keys():
        raise FormatError(f"it lacks the attribute {min(missing)!r}")


def _checked_attributes(converter: Converter, node: Node) -> dict[str, Any]:
    given, types = node.attributes(), converter.attribute_types
    _check_attributes(given, types, converter.required_attributes)
    return {name: _ATTRIBUTE_READERS[types[name]](value) for name, value in given.items() if name in types}
