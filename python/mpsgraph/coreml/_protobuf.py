"""Reads the protobuf form of a program, as an `.mlpackage` holds it."""

from __future__ import annotations

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mpsgraph import FormatError, UnsupportedError
from mpsgraph._files import require_extra

from ._program import (
    Block,
    Default,
    Function,
    Literal,
    Operation,
    Type,
    Variable,
    check_block_depth,
    choose_function,
    numpy_dtype,
)
from ._weights import BlobReader, from_bytes, static_shape

_KINDS = {"listType": "list", "tupleType": "tuple", "dictionaryType": "dict"}


def _schema() -> ModuleType:
    """coremltools' generated module, without its package, which takes seconds and imports PyTorch."""
    require_extra("coreml", "coremltools", "reading an .mlpackage")
    spec = importlib.util.find_spec("coremltools")
    assert spec and spec.origin
    package = sys.modules.setdefault(f"{__package__}._schema", ModuleType(f"{__package__}._schema"))
    package.__path__ = [str(Path(spec.origin).with_name("proto"))]
    return importlib.import_module(f"{package.__name__}.Model_pb2")


def parse_model(data: bytes) -> Any:
    model = _schema().Model()
    from google.protobuf.message import DecodeError

    try:
        model.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise FormatError("the Core ML model is truncated or damaged") from None
    return model


def kind_of(model: Any) -> str:
    kind: str | None = model.WhichOneof("Type")
    if kind is None:
        raise FormatError("the Core ML model is truncated or damaged: it has no body")
    return kind


def read_function(model: Any, blobs: BlobReader, name: str | None) -> Function:
    kind = kind_of(model)
    if kind != "mlProgram":
        # Only a neural network has a newer form.
        advice = '; convert it with convert_to="mlprogram"' if kind.startswith("neuralNetwork") else ""
        raise UnsupportedError(f"the Core ML model is a {kind}, not an ML program{advice}")
    functions = model.mlProgram.functions
    name = choose_function(sorted(functions), name, model.description.defaultFunctionName)
    function = functions[name]
    opset = re.fullmatch(r"CoreML(\d{1,3})", str(function.opset))
    if not opset or function.opset not in function.block_specializations:
        raise FormatError(f"the function has no body for its opset, {function.opset!r}")
    body = _block(function.block_specializations[function.opset], blobs, 0)
    body.parameters = [_variable(parameter) for parameter in function.inputs]
    description = next((d for d in model.description.functions if d.name == name), model.description)
    optional = [feature for feature in description.input if feature.type.isOptional]
    return Function(
        int(opset[1]) + 10, body, {str(f.name): _default(f.type.multiArrayType) for f in optional}
    )


def _default(array_type: Any) -> Default:
    given = array_type.WhichOneof("defaultOptionalValue")
    return Default(getattr(array_type, given) if given else 0, tuple(array_type.shape))


def _block(block: Any, blobs: BlobReader, depth: int) -> Block:
    check_block_depth(depth)
    operations = [_operation(operation, blobs, depth) for operation in block.operations]
    return Block([_variable(parameter) for parameter in block.inputs], operations, list(block.outputs))


def _operation(message: Any, blobs: BlobReader, depth: int) -> Operation:
    operation = Operation(str(message.type), {}, [_variable(result) for result in message.outputs])
    try:
        for name, argument in message.inputs.items():
            operation.arguments[name] = [
                _literal(binding.value, blobs) if binding.HasField("value") else str(binding.name)
                for binding in argument.arguments
            ]
        if operation.op.startswith("const"):
            given = message.attributes.items()
            operation.arguments |= {name: [_literal(value, blobs)] for name, value in given if name != "name"}
    except FormatError as error:
        raise FormatError(f"{operation}: {error}") from None
    operation.blocks = [_block(block, blobs, depth + 1) for block in message.blocks]
    return operation


def _variable(message: Any) -> Variable:
    return Variable(str(message.name), _type(message.type))


def _type(message: Any) -> Type:
    kind = message.WhichOneof("type")
    if kind == "stateType":
        wrapped = _type(message.stateType.wrappedType)
        return Type("state", wrapped.element, wrapped.shape)
    if kind != "tensorType":
        return Type(_KINDS.get(kind, "value of no type"))
    tensor = message.tensorType
    known = tensor.DESCRIPTOR.fields_by_name["dataType"].enum_type.values_by_number.get(tensor.dataType)
    element = known.name.lower().replace("bfloat", "bf").replace("float", "fp") if known else "unknown"
    shape = tuple(dim.constant.size if dim.HasField("constant") else None for dim in tensor.dimensions)
    ranked = tensor.rank == len(shape) and not any(dim.unknown.variadic for dim in tensor.dimensions)
    return Type("tensor", element, shape if ranked else None)


def _literal(message: Any, blobs: BlobReader) -> Literal:
    declared = _type(message.type)
    try:
        return Literal(_value(message, declared, blobs), declared.element)
    except UnsupportedError as error:
        return Literal(error)


def _value(message: Any, declared: Type, blobs: BlobReader) -> Any:
    if message.HasField("blobFileValue"):
        return blobs.read(str(message.blobFileValue.fileName), message.blobFileValue.offset, declared)
    immediate = message.immediateValue
    if immediate.HasField("list"):
        return [_literal(item, blobs) for item in immediate.list.values]
    if declared.kind != "tensor":
        raise UnsupportedError(f"a constant cannot be a {declared.kind}")
    field = immediate.tensor.WhichOneof("value")
    values: Any = getattr(immediate.tensor, field).values if field else []
    if field == "bytes":
        return from_bytes(values, declared)
    if declared.element == "string":
        return values[0] if declared.shape == () and len(values) == 1 else list(values)
    shape, dtype = static_shape(declared), numpy_dtype(declared.element)
    try:
        return np.array(list(values), dtype).reshape(shape)
    except (ValueError, OverflowError):
        raise FormatError(f"{len(values)} values do not make {declared.element}{list(shape)}") from None
