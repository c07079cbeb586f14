"""What importers need beyond the public functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._cases import VARYING, VaryingAnswerError, current_case
from ._core import Error
from ._graph import Graph, build, build_list
from ._tensor import Axes, DTypeLike, Operand, Shape, Tensor, current_source, imported_node, refusal

# Those before each spatial axis and then those after, or "valid", "same_upper" or "same_lower".
Pads: TypeAlias = Axes | str | None
# Equal symbols of one graph have equal values on every run.
Symbol: TypeAlias = tuple[int, int]

_PADDINGS = {"valid": 0, "same_upper": 1, "same_lower": 2}


@contextmanager
def source(text: str) -> Iterator[None]:
    """Names the node being imported in errors, in place of a Python line."""
    if case := current_case.get():
        case.nodes_converted += 1
    token = imported_node.set(text)
    try:
        yield
    finally:
        imported_node.reset(token)


def primitive(name: str, operands: Sequence[Operand], **attrs: object) -> Tensor:
    """One row of the op table, with no promotion. A list of integers is an int64 vector."""
    values = [np.empty(0, np.int64) if isinstance(x, list | tuple) and not x else x for x in operands]
    return build_list(".primitive", values, attrs, name=name)[0]


def dims(x: Tensor) -> list[int | Symbol]:
    return x._graph._native.dims(x._id)


def known_elements(x: Tensor) -> list[int | Symbol | None] | None:
    """What is known about the elements of a short integer or bool tensor; None stands for nothing."""
    return x._graph._native.known_elements(x._id)


def constant_value(x: Tensor) -> NDArray[Any] | None:
    """The value of a constant, or of a short tensor that follows from constants and static shapes."""
    array = x._graph._native.constant(x._id)
    if array is not None:
        array.flags.writeable = False
    return array


class Question:
    """An integer or a bool that decides a rank, though only a run may know it. See `_cases`.

    `answers` lists what it may be, the likeliest first; a dict also gives the words for each.
    """

    def __init__(self, value: Tensor, subject: str, answers: Sequence[int] | Mapping[int, str]) -> None:
        self.value, self._subject, self._answers = value, subject, answers
        self._source = current_source().decode()
        self._text = f"{subject} at {self._source}"
        self._case = current_case.get()
        (symbol,) = known_elements(value) or [None]
        if self._case and isinstance(symbol, tuple):
            self._text = self._case.by_symbol.setdefault(symbol, self._text)

    @property
    def is_answered(self) -> bool:
        case = self._case
        return case is not None and (self._text in case.answers or self._text in case.given)

    @property
    def follows_others(self) -> bool:
        """Whether some rank has been assumed already."""
        return self._case is not None and bool(self._case.answers)

    def offer(self) -> None:
        """Says that the conversion, which is failing, might succeed with an answer to this question."""
        if self._case:
            self._case.last_resorts[self._text] = list(self._answers)

    @contextmanager
    def answered(self, answer: bool) -> Iterator[None]:
        """Surrounds the copy of a loop's body that runs when a varying question has this answer."""
        assert self._case
        self._case.in_this_copy[self._text] = int(answer)
        try:
            yield
        finally:
            del self._case.in_this_copy[self._text]

    def assume(self) -> int:
        """The answer to convert for. The graph checks it on every run that comes this way."""
        answer = next(iter(self._answers))
        if case := self._case:
            answer = case.answers.setdefault(self._text, case.given.get(self._text, answer))
            if answer != VARYING:
                case.alternatives[self._text] = [other for other in self._answers if other != answer]
            elif (answer := case.in_this_copy.get(self._text, VARYING)) == VARYING:
                raise VaryingAnswerError(self)
        words = self._answers[answer] if isinstance(self._answers, Mapping) else answer
        reason = (
            f"the graph was converted for the case that {self._subject} is {words}, and this feed is another "
            "case; mg.compile(path) and InferenceSession convert the model again for each"
        )
        if self._case:
            self._case.checks[reason, self._source] = self._text
        primitive("assume", [self.value.astype("int64").reshape(1), [answer]], reason=reason)
        return answer


def assume(value: int | Tensor, subject: str, answers: Sequence[int] | Mapping[int, str]) -> int:
    """A one-element tensor's value, if it is known; else the answer that a `Question` takes."""
    if not isinstance(value, Tensor):
        return int(value)
    known = constant_value(value)
    return Question(value, subject, answers).assume() if known is None else int(known.item())


def unit_axes(x: Tensor) -> list[int]:
    """The axes of extent 1. Another case is converted for a symbolic extent that turns out to be 1."""
    words = {0: "not 1", 1: "1"}
    return [axis for axis, n in enumerate(extents(x)) if assume(n == 1, f"the extent of axis {axis}", words)]


def extent(x: Tensor, axis: int) -> int | Tensor:
    """A number, or else an int64 of rank 0."""
    size = x.shape[axis]
    if isinstance(size, int):
        return size
    return primitive("shape", [x], start=axis % x.ndim, end=axis % x.ndim + 1).reshape(())


def extents(x: Tensor) -> list[int | Tensor]:
    return [extent(x, axis) for axis in range(x.ndim)]


def slice_axes(
    x: Operand, starts: Shape, ends: Shape, axes: Sequence[int], steps: Shape | None = None
) -> Tensor:
    """Python's `x[start:end:step]` on each of the axes."""
    return build("slice", x, axes, starts, ends, [1] * len(axes) if steps is None else steps)


def expand(x: Operand, shape: Shape) -> Tensor:
    """Broadcasts x and the shape against each other."""
    return build("expand", x, shape)


def pad(x: Operand, before: Shape, after: Shape, mode: str = "constant", value: Operand = 0) -> Tensor:
    """One entry per axis; a negative one crops."""
    return build("pad_or_crop", x, before, after, mode, value, name="pad")


def window(
    strides: Axes | None, dilations: Axes | None, pads: Pads, ceil_mode: bool = False
) -> tuple[object, ...]:
    """The native builder's `Window`."""
    padding = 0
    if isinstance(pads, str):
        if pads not in _PADDINGS:
            raise refusal(Error, f"there is no padding {pads!r}")
        padding, pads = _PADDINGS[pads], None
    return *(() if values is None else values for values in (strides, dilations, pads)), padding, ceil_mode


def conv(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    strides: Axes | None = None,
    dilations: Axes | None = None,
    pads: Pads = None,
    groups: int = 1,
) -> Tensor:
    return build("conv", x, weight, bias, window(strides, dilations, pads), groups)


def conv_transpose(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    strides: Axes | None = None,
    dilations: Axes | None = None,
    pads: Pads = None,
    output_padding: Axes | None = None,
    groups: int = 1,
    output_shape: Shape | None = None,
) -> Tensor:
    """With ONNX's meaning. `output_shape` lists only the spatial extents."""
    extra = () if output_padding is None else output_padding
    target = () if output_shape is None else output_shape
    return build("conv_transpose", x, weight, bias, window(strides, dilations, pads), extra, groups, target)


def max_pool(
    x: Operand,
    size: Axes,
    *,
    strides: Axes | None = None,
    dilations: Axes | None = None,
    pads: Pads = None,
    ceil_mode: bool = False,
) -> Tensor:
    return build("max_pool", x, size, window(strides, dilations, pads, ceil_mode))


def max_pool_indices(
    x: Operand,
    size: Axes,
    *,
    strides: Axes | None = None,
    dilations: Axes | None = None,
    pads: Pads = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Where each maximum is in the flattened spatial axes."""
    return build("max_pool_indices", x, size, window(strides, dilations, pads, ceil_mode))


def avg_pool(
    x: Operand,
    size: Axes,
    *,
    strides: Axes | None = None,
    dilations: Axes | None = None,
    pads: Pads = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    divisor: int | None = None,
) -> Tensor:
    return build("avg_pool", x, size, window(strides, dilations, pads, ceil_mode), count_include_pad, divisor)


def gather_elements(x: Operand, indices: Operand, axis: int) -> Tensor:
    return build("gather_elements", x, indices, axis)


def scatter_elements(
    x: Operand, indices: Operand, updates: Operand, axis: int, reduction: str = "none"
) -> Tensor:
    return build("scatter_elements", x, indices, updates, axis, reduction)


def trunc_divide(x: Operand, y: Operand) -> Tensor:
    return build("trunc_divide", x, y)


def fmod(x: Operand, y: Operand) -> Tensor:
    return build("fmod", x, y)


def vector_norm(x: Operand, axes: Axes | None, keepdims: bool) -> Tensor:
    """The Euclidean length, also where the squares would overflow or vanish."""
    return build("vector_norm", x, axes, keepdims)


def bitcast(x: Operand, dtype: DTypeLike) -> Tensor:
    return build("bitcast", x, dtype)


def random_uniform(graph: Graph, shape: Shape, dtype: DTypeLike, seed: int | None = None) -> Tensor:
    """In [0, 1). Without a seed, the values are new on every run."""
    return build("random_uniform", None, shape, dtype, seed, graph=graph)


def random_normal(graph: Graph, shape: Shape, dtype: DTypeLike, seed: int | None = None) -> Tensor:
    return build("random_normal", None, shape, dtype, seed, graph=graph)


def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    zero_masked_rows: bool = True,
) -> Tensor:
    """Attention in which consecutive query heads may share a key head."""
    return build("attention", query, key, value, mask, scale, causal, True, zero_masked_rows)


def linear(x: Operand, weight: Operand, bias: Operand | None = None, *, transposed: bool) -> Tensor:
    """With a weight of [in, out], or [out, in] when transposed."""
    return build("linear", x, weight, bias, transposed)


def weighted_gather(x: Tensor, indices: Tensor, weights: Tensor, axis: int, *, skip_zeros: bool) -> Tensor:
    """The sum over t of `take(x, indices[t], axis) * weights[t]`."""
    return primitive("weighted_gather", [x, indices, weights], axis=axis, skip_zeros=skip_zeros)
