"""From an ONNX file or message to a graph."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import onnx

import mpsgraph as mg
from mpsgraph import FormatError, UnsupportedError
from mpsgraph._files import checked_path, describe_foreign, read_file, relative_location, reporting_path
from mpsgraph._frontend.refusals import Refused
from mpsgraph._reconverting import convert_model
from mpsgraph.onnx import _converters  # noqa: F401  (fills the registry)
from mpsgraph.onnx._importer import Importer, Scope, opsets_of, subgraphs
from mpsgraph.onnx._tensors import TensorReader, dtype_of, external_fields
from mpsgraph.onnx._values import describe
from mpsgraph.onnx._wire import OWN_BYTES, parse_model


def load(source: Path | bytes | onnx.ModelProto, *, mmap: bool = True) -> mg.Graph:
    if isinstance(source, onnx.ModelProto):
        graph = from_proto(source)
        if graph._case:
            # It may be converted again, by which time the caller may have edited it.
            graph._case.convert = partial(_convert_case, copy.deepcopy(source), TensorReader(None), {})
        return graph
    with nullcontext() if isinstance(source, bytes) else reporting_path(source):
        return convert(*open_model(source, mmap))


def open_model(source: Path | bytes, mmap: bool = True) -> tuple[onnx.ModelProto, TensorReader]:
    """A model without its large tensors, and the reader that finds them."""
    if isinstance(source, bytes):
        data, origin = memoryview(mg.Buffer.wrap(source)), None
    else:
        data, origin = read_file(source, mmap), source.absolute()
    if foreign := describe_foreign(data[:4096].tobytes()):
        raise FormatError(f"not an ONNX model, but {foreign}")
    return parse_model(data), TensorReader(origin, data, mmap)


def from_proto(model: onnx.ModelProto, base_dir: str | os.PathLike[str] | None = None) -> mg.Graph:
    """Converts an ONNX model to a graph. External data is read from `base_dir`."""
    if not isinstance(model, onnx.ModelProto):
        raise mg.DTypeError(f"from_proto takes an onnx.ModelProto, not {type(model).__name__}")
    return convert(model, TensorReader(None if base_dir is None else Path(checked_path(Path(base_dir)))))


def external_files(path: Path) -> list[str]:
    """The files in which a model keeps weights, relative to its folder."""
    model, _ = open_model(path)
    return sorted({str(relative_location(location)) for location in external_locations(model)})


def external_locations(model: onnx.ModelProto) -> set[str]:
    tensors = itertools.chain(_tensors(model.graph), *(_node_tensors(f.node) for f in model.functions))
    external = (tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL)
    return {external_fields(tensor)["location"] for tensor in external} - {OWN_BYTES}


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for body in subgraphs(node):
            yield from _tensors(body)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller must feed: old files list their initialisers as inputs too."""
    defaults = {tensor.name for tensor in graph.initializer}
    defaults |= {sparse.values.name for sparse in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in defaults]


def declared_shape(value: onnx.ValueInfoProto) -> list[int | str | None] | None:
    """None when not even the rank is declared."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [_dimension(dim) for dim in value.type.tensor_type.shape.dim]


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    # Exporters write these for "unknown", without meaning that two such extents are equal.
    anonymous = not isinstance(dim.dim_param, str) or dim.dim_param in ("", "?", "*", "-1", "None")
    return None if anonymous else dim.dim_param


def _checked_name(value: onnx.ValueInfoProto) -> str:
    # Protobuf hands over bytes when a string is not UTF-8.
    if not isinstance(value.name, str) or not value.name:
        raise FormatError(f"{value.name!r} is not a valid name for an input or output")
    return value.name


def _placeholder(graph: mg.Graph, value: onnx.ValueInfoProto, rank: int | None) -> mg.Tensor:
    kind = value.type.WhichOneof("value")
    if kind is None:
        raise FormatError(f"input {value.name!r} has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"inputs must be tensors, not of {kind.replace('_', ' ')}")
    dtype = dtype_of(value.type.tensor_type.elem_type)
    shape = declared_shape(value)
    if rank and shape == []:
        shape = [1] * rank
    elif rank is not None:
        shape = [None] * rank if shape is None else [dim if isinstance(dim, int) else None for dim in shape]
    if shape is None:
        raise UnsupportedError(
            "it declares no rank; give it a shape, or use mpsgraph.onnx.InferenceSession, "
            "which takes the rank from each feed"
        )
    return graph.placeholder(shape, dtype, name=_checked_name(value))


def convert(model: onnx.ModelProto, reader: TensorReader, ranks: Mapping[str, int] | None = None) -> mg.Graph:
    """Converts a model.

    The inputs in `ranks` are fed even if they have an initialiser, ignore their dimensions' names, and take
    that rank if they declare none, or are declared as scalars.
    """
    if not model.HasField("graph") or not model.graph.output:
        raise FormatError("not a valid ONNX model: it has no graph, or no outputs")
    if not model.opset_import and model.ir_version >= 3:
        raise FormatError("the ONNX model is truncated or damaged: it names no opset")
    graph = convert_model(partial(_convert_case, model, reader, ranks or {}))
    if graph._case:
        reader.open_files(external_locations(model))
    return graph


def _convert_case(model: onnx.ModelProto, reader: TensorReader, ranks: Mapping[str, int]) -> mg.Graph:
    importer = Importer(model, reader)
    scope = Scope({}, opsets_of(model))
    try:
        importer.add_initializers(model.graph, scope)
        for value in model.graph.input:
            if value.name in scope.values and value.name not in ranks:
                continue
            try:
                scope.values[value.name] = _placeholder(importer.graph, value, ranks.get(value.name))
            except UnsupportedError as error:
                scope.values[value.name] = Refused()
                importer.refusals.add(f"input {value.name!r}", error)
    except FormatError:
        raise
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise FormatError(f"the model's inputs or initialisers are invalid: {error}") from error
    names = [_checked_name(value) for value in model.graph.output]
    outputs = dict(zip(names, importer.run_model(model.graph, scope), strict=False))
    for name, output in outputs.items():
        if not isinstance(output, mg.Tensor):
            importer.refusals.add(f"output {name!r}", f"outputs cannot be {describe(output)}")
    importer.refusals.raise_if_any("the ONNX model")
    importer.graph.outputs = outputs
    return importer.graph
