"""Sequences and optionals, which exist only inside a model: they become plain tensors during import."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, TypeProto

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import (
    Extent,
    as_vector,
    axis_of,
    extent_tensor,
    item,
    known_ints,
    product,
    static_extent,
)
from mpsgraph.onnx._converters.shape import cut
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._values import NoElement, Ragged, Value

Tensors = list[Tensor] | Ragged
_MAX_LISTED = 1024


def _ragged(graph: mg.Graph, sequence: Tensors, dtype: mg.DType, rank: int) -> Ragged:
    if isinstance(sequence, Ragged):
        return sequence
    if not sequence:
        return Ragged(graph.full((0,), 0, dtype), graph.full((0, rank), 0, mg.int64))
    if any(x.ndim != rank for x in sequence):
        raise UnsupportedError("a sequence of changing length must hold tensors of one rank")
    flat = mg.concat([mg.reshape(x, [product(_ops.extents(x))]) for x in sequence])
    return Ragged(flat, mg.stack([mg.shape(x) for x in sequence]))


def _element_type(sequence: Tensors) -> tuple[mg.DType, int] | None:
    if isinstance(sequence, Ragged):
        return sequence.flat.dtype, static_extent(sequence.shapes, 1, "the rank of a sequence's elements")
    return (sequence[0].dtype, sequence[0].ndim) if sequence else None


def _as_ragged(graph: mg.Graph, sequence: Tensors) -> Ragged:
    element_type = _element_type(sequence)
    if element_type is None:
        raise UnsupportedError("the rank of an empty sequence's elements is unknown")
    return _ragged(graph, sequence, *element_type)


class Layout:
    """How values cross into a branch or a loop, which carries only tensors of fixed dtype and rank."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._types: list[tuple[str, tuple[mg.DType, int] | None]] = []
        for value in values:
            if isinstance(value, Tensor):
                self._types.append(("tensor", (value.dtype, value.ndim)))
            elif isinstance(value, list | Ragged):
                self._types.append(("sequence", _element_type(value)))
            else:
                raise UnsupportedError("only tensors and sequences can pass through control flow")

    @property
    def is_complete(self) -> bool:
        return all(element_type for _, element_type in self._types)

    def completed_by(self, other: Layout) -> Layout:
        """This layout, with the types of its empty sequences taken from another."""
        completed = Layout([])
        completed._types = [
            own if own[1] else theirs for own, theirs in zip(self._types, other._types, strict=True)
        ]
        return completed

    def differs_only_in_rank(self, other: Layout) -> bool:
        """An empty sequence has no rank yet, and so differs in rank from any other."""
        pairs = zip(self._types, other._types, strict=True)
        return self._types != other._types and all(
            kind == their_kind and (not own or not theirs or own[0] == theirs[0])
            for (kind, own), (their_kind, theirs) in pairs
        )

    def check_same(self, other: Layout, subject: str) -> None:
        for own, theirs in zip(self._types, other._types, strict=True):
            if own != theirs:
                raise UnsupportedError(
                    f"{subject} {_describe(*own)} and {_describe(*theirs)}; ranks must be fixed"
                )

    def flatten(self, graph: mg.Graph, values: Sequence[Any]) -> tuple[Tensor, ...]:
        tensors: list[Tensor] = []
        for (kind, element_type), value in zip(self._types, values, strict=True):
            if kind == "tensor":
                tensors.append(value)
            else:
                ragged = _ragged(graph, value, *element_type) if element_type else _as_ragged(graph, value)
                tensors += ragged.flat, ragged.shapes
        return tuple(tensors)

    def restore(self, tensors: Sequence[Tensor]) -> list[Value]:
        rest = iter(tensors)
        return [next(rest) if kind == "tensor" else Ragged(next(rest), next(rest)) for kind, _ in self._types]


def _describe(kind: str, element_type: tuple[mg.DType, int] | None) -> str:
    return (
        f"a {kind} of {element_type[0].name} with rank {element_type[1]}"
        if element_type
        else "an empty sequence"
    )


def _length(sequence: Tensors) -> Extent:
    return _ops.extent(sequence.shapes, 0) if isinstance(sequence, Ragged) else len(sequence)


def _offsets(sequence: Ragged) -> Tensor:
    """Where each element starts, and then where the last one ends."""
    return mg.cumulative_sum(mg.prod(sequence.shapes, axis=1), include_initial=True)


def _element(sequence: Ragged, index: Tensor) -> Tensor:
    shape = mg.take(sequence.shapes, index, axis=0)
    start = mg.take(_offsets(sequence)[:-1], index, axis=0)
    return mg.reshape(mg.dynamic_slice(sequence.flat, [start], [mg.prod(shape)]), shape)


def _spliced(sequence: Ragged, position: Extent, removed: int, inserted: Ragged) -> Ragged:
    index = extent_tensor(sequence.flat.graph, position)
    index = mg.where(index < 0, index + _length(sequence), index)
    start, end = (mg.take(_offsets(sequence), at, axis=0) for at in (index, index + removed))
    return Ragged(
        mg.concat([sequence.flat[:start], inserted.flat, sequence.flat[end:]]),
        mg.concat([sequence.shapes[:index], inserted.shapes, sequence.shapes[index + removed :]]),
    )


@converts("SequenceEmpty")
def sequence_empty(node: Node, *, dtype: int = 1) -> Tensors:
    return []


@converts("SequenceConstruct")
def sequence_construct(node: Node, first: Tensor, *rest: Tensor) -> Tensors:
    return [first, *rest]


@converts("SequenceLength", tensors_only=False)
def sequence_length(node: Node, sequence: Tensors) -> Tensor:
    return extent_tensor(node.graph, _length(sequence))


@converts("SequenceAt", tensors_only=False)
def sequence_at(node: Node, sequence: Tensors, position: Tensor) -> Tensor:
    index = item(position)
    if isinstance(sequence, list) and isinstance(index, int):
        return sequence[index]
    return _element(_as_ragged(node.graph, sequence), extent_tensor(node.graph, index))


@converts("SequenceInsert", tensors_only=False)
def sequence_insert(node: Node, sequence: Tensors, x: Tensor, position: Tensor | None = None) -> Tensors:
    index = _length(sequence) if position is None else item(position)
    if isinstance(sequence, list) and isinstance(index, int):
        if abs(index) > len(sequence):
            raise FormatError(f"position {index} is outside a sequence of {len(sequence)}")
        return [*sequence[:index], x, *sequence[index:]]
    old, new = (_ragged(node.graph, part, x.dtype, x.ndim) for part in (sequence, [x]))
    if position is None:
        return Ragged(mg.concat([old.flat, new.flat]), mg.concat([old.shapes, new.shapes]))
    return _spliced(old, index, 0, new)


@converts("SequenceErase", tensors_only=False)
def sequence_erase(node: Node, sequence: Tensors, position: Tensor | None = None) -> Tensors:
    index = -1 if position is None else item(position)
    if isinstance(sequence, list) and isinstance(index, int):
        rest = list(sequence)
        del rest[index]
        return rest
    old = _as_ragged(node.graph, sequence)
    return _spliced(old, index, 1, Ragged(old.flat[:0], old.shapes[:0]))


def _in_part_order(graph: mg.Graph, shape: Sequence[Extent], axis: int, sizes: Tensor) -> Tensor:
    """For each element of a tensor cut along an axis, its place when the parts are laid end to end."""
    before, extent, after = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
    ends, row = mg.cumulative_sum(sizes), graph.arange(extent)
    part = mg.searchsorted(ends, row, side="right")
    size = mg.take(sizes, part, axis=0)
    start = mg.take(ends, part, axis=0) - size
    rows = start * before + graph.arange(before)[:, None] * size + (row - start)
    return mg.reshape(rows[..., None] * after + graph.arange(after), shape)


@converts("SplitToSequence")
def split_to_sequence(
    node: Node, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    axis, shape = axis_of(axis, x.ndim), _ops.extents(x)
    drops_axis = split is None and not keepdims
    if split is not None and split.ndim:
        sizes = as_vector(split)
    else:
        chunk = 1 if split is None else item(split)
        if (
            isinstance(extent := shape[axis], int)
            and isinstance(chunk, int)
            and extent <= chunk * _MAX_LISTED
        ):
            sizes = node.graph.constant(np.minimum(extent - np.arange(0, extent, chunk), chunk), mg.int64)
        else:
            sizes = mg.minimum(extent - node.graph.arange(0, extent, chunk), chunk)
    count = _ops.extent(sizes, 0)
    if isinstance(count, int) and count <= _MAX_LISTED:
        parts = cut(x, known_ints(sizes) or [sizes[index] for index in range(count)], axis)
        return [mg.squeeze(part, axis=axis) for part in parts] if drops_axis else parts
    shapes = mg.where(node.graph.arange(x.ndim) == axis, sizes[:, None], mg.shape(x))
    if drops_axis:
        shapes = mg.concat([shapes[:, :axis], shapes[:, axis + 1 :]], axis=1)
    flat, places = mg.reshape(x, (-1,)), mg.reshape(_in_part_order(node.graph, shape, axis, sizes), (-1,))
    return Ragged(_ops.scatter_elements(flat, places, flat, 0) if axis else flat, shapes)


@converts("ConcatFromSequence", tensors_only=False)
def concat_from_sequence(node: Node, sequence: Tensors, *, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(sequence, list):
        return mg.stack(sequence, axis=axis) if new_axis else mg.concat(sequence, axis=axis)
    shape: list[Extent] = list(mg.unstack(sequence.shapes[0]))
    if new_axis:
        return mg.moveaxis(mg.reshape(sequence.flat, [_length(sequence), *shape]), 0, axis)
    axis = axis_of(axis, len(shape))
    sizes = sequence.shapes[:, axis]
    shape[axis] = mg.sum(sizes)
    if axis == 0:
        return mg.reshape(sequence.flat, shape)
    return mg.take(sequence.flat, _in_part_order(node.graph, shape, axis, sizes), axis=0)


@converts("SequenceMap", tensors_only=False)
def sequence_map(node: Node, first: Tensors, *rest: Value, body: GraphProto) -> tuple[Tensors, ...]:
    if not isinstance(first, list) or any(isinstance(value, Ragged) for value in rest):
        raise UnsupportedError("the length of its sequences must be known before running")
    rows = [
        node.run(body, [value[index] if isinstance(value, list) else value for value in (first, *rest)])
        for index in range(len(first))
    ]
    return tuple([row[index] for row in rows] for index in range(len(body.output)))


@converts("Optional", tensors_only=False)
def optional(node: Node, value: Value | None = None, *, type: TypeProto | None = None) -> Value:
    return NoElement() if value is None else value


@converts("OptionalHasElement", tensors_only=False)
def optional_has_element(node: Node, value: Value | None = None) -> Tensor:
    return node.graph.constant(value is not None and not isinstance(value, NoElement))


@converts("OptionalGetElement", tensors_only=False)
def optional_get_element(node: Node, value: Value) -> Value:
    if isinstance(value, NoElement):
        raise FormatError("its optional is always empty")
    return value
