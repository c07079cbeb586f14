"""Normalisation."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from .. import _core
from .._array.dtypes import finfo
from .._core import Error, ShapeError
from .._graph import build
from .._tensor import Operand, Tensor, is_true, refusal
from ._checks import as_tensor, with_shape

__all__ = ["batch_norm", "group_norm", "layer_norm", "rms_norm"]


def _normalized(
    name: str, input: Operand, normalized_shape: int | Sequence[int | str | None]
) -> tuple[Tensor, int]:
    """The input, checked to end in the shape, and the number of those axes."""
    x = as_tensor(name, input)
    sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [operator.index(normalized_shape)]
    wanted: list[int | None] = [None] * x.ndim
    for axis, size in zip(reversed(range(x.ndim)), reversed(sizes), strict=False):
        if isinstance(size, int):
            if isinstance(x.shape[axis], int) and size != x.shape[axis]:
                raise refusal(ShapeError, f"{name}: the shape of {x!r} does not end in {tuple(sizes)}")
            wanted[axis] = size
    return with_shape(name, "the input", x, wanted), len(sizes)


def layer_norm(
    input: Operand,
    normalized_shape: int | Sequence[int | str | None],
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises the trailing axes to mean 0 and variance 1, then scales and shifts."""
    return build("layer_norm", *_normalized("layer_norm", input, normalized_shape), weight, bias, eps)


def rms_norm(
    input: Operand,
    normalized_shape: int | Sequence[int | str | None],
    weight: Operand | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divides by the root mean square of the trailing axes, then scales."""
    x, count = _normalized("rms_norm", input, normalized_shape)
    if eps is None:
        eps = finfo(x.dtype if x.dtype == _core.float64 else _core.float32).eps
    return build("rms_norm", x, count, weight, eps)


def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each group of channels of each sample, then scales and shifts each channel."""
    return build("group_norm", input, num_groups, weight, bias, eps)


def batch_norm(
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel by the running statistics, or when training by the batch's own."""
    if is_true(training):
        running_mean = running_var = None
    elif running_mean is None or running_var is None:
        raise refusal(Error, "batch_norm: running_mean and running_var are required unless training")
    return build("batch_norm", input, running_mean, running_var, weight, bias, eps)
