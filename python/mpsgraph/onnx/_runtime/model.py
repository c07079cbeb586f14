"""A session's model: reading it, applying the options that change it, and describing it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import onnx

import mpsgraph as mg
from mpsgraph._files import relative_location, reporting_path, write_file
from mpsgraph.onnx._load import declared_shape, external_locations, open_model
from mpsgraph.onnx._runtime.errors import InvalidProtobuf, NoSuchFile, translated
from mpsgraph.onnx._runtime.options import SessionOptions, warn
from mpsgraph.onnx._tensors import TensorReader, type_name
from mpsgraph.onnx._wire import OWN_BYTES

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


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


def node_arg(value: onnx.ValueInfoProto) -> NodeArg:
    element = type_name(value.type.tensor_type.elem_type)
    # Libraries tell an open dimension by its being a string, so even "?" is passed on.
    dims = zip(declared_shape(value) or [], value.type.tensor_type.shape.dim, strict=True)
    shape = [(dim.dim_param or None) if extent is None else extent for extent, dim in dims]
    return NodeArg(value.name, f"tensor({element})", shape)


def metadata(model: onnx.ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name,
        graph_name=model.graph.name,
        graph_description=model.graph.doc_string,
        domain=model.domain,
        description=model.doc_string,
        version=model.model_version,
        custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
    )


def read_model(source: Path | bytes, options: SessionOptions) -> tuple[onnx.ModelProto, TensorReader]:
    try:
        # Scripts save over the file that they loaded, which would change mapped weights or end the process.
        model, reader = open_model(source, mmap=False)
    except mg.FormatError as error:
        is_missing = isinstance(source, Path) and not os.path.exists(source)
        raise translated(error, NoSuchFile if is_missing else InvalidProtobuf) from None
    if folder := options._entries.get(_WEIGHTS_FOLDER):
        reader = TensorReader(Path(folder).absolute(), reader.files[OWN_BYTES], mmap=False)
    reader.files.update({name: memoryview(mg.Buffer.wrap(data)) for name, data in options._files.items()})
    _fix_extents(model.graph, options)
    for tensor in model.graph.initializer:
        if value := options._initializers.get(tensor.name):
            if (value.shape(), value.element_type()) != (list(tensor.dims), tensor.data_type):
                raise mg.ShapeError(
                    f"initialiser {tensor.name!r} is {type_name(tensor.data_type)}{list(tensor.dims)}, "
                    f"not {value.data_type()}{value.shape()}"
                )
            tensor.CopyFrom(onnx.numpy_helper.from_array(value.numpy(), tensor.name))
    return model, reader


def _fix_extents(graph: onnx.GraphProto, options: SessionOptions) -> None:
    by_name = dict(options._extents_by_name)
    for value in graph.input:
        for dim in value.type.tensor_type.shape.dim:
            extent = options._extents_by_denotation.get(str(dim.denotation).lower())
            if extent is None:
                continue
            if dim.HasField("dim_value") and 0 <= dim.dim_value != extent:
                raise mg.ShapeError(f"{dim.denotation} of {value.name!r} is {dim.dim_value}, not {extent}")
            if dim.dim_param:
                by_name[dim.dim_param] = extent
            dim.dim_value = extent
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.HasField("dim_param") and dim.dim_param in by_name:
                dim.dim_value = by_name[dim.dim_param]


def save_copy(model: onnx.ModelProto, reader: TensorReader, options: SessionOptions) -> None:
    """Writes the file that an application expects at `optimized_model_filepath`: the model as it came."""
    path = Path(options.optimized_model_filepath)
    if path.suffix == ".ort" or options._entries.get("session.save_model_format") == "ORT":
        warn(f"mpsgraph cannot write ONNX Runtime's own format, so {path} is not saved")
        return
    if options._initializers:
        warn(f"{path} is saved without the initialisers that the session's options replace")
    with reporting_path(path):
        for location in external_locations(model):
            # Another model may own a file of that name.
            weights, data = path.parent / relative_location(location), reader.files[location]
            if not weights.exists():
                weights.parent.mkdir(parents=True, exist_ok=True)
                write_file(weights, bytes(data))
            elif weights.read_bytes() != data:
                raise mg.Error(f"cannot save {path}: {weights} exists, and holds other weights")
        write_file(path, bytes(reader.files[OWN_BYTES]))
