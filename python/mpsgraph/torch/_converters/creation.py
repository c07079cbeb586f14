"""Filled tensors, ranges and random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import Extent, widen

from .._registry import Node, Scalar, converts

Sizes = Sequence[Extent]


@converts()
def full(node: Node, size: Sizes, value: Scalar) -> Tensor:
    return mg.broadcast_to(node.cast(value), size)


@converts("zeros", "ones", "empty", "empty_strided", "empty_permuted", "_efficientzerotensor")
def filled(node: Node, size: Sizes, layout: Any = None) -> Tensor:
    return full(node, size, node.name == "ones")


@converts("new_zeros", "new_ones", "new_empty", "new_empty_strided")
def new_filled(node: Node, x: Tensor, size: Sizes, strides: Any = None) -> Tensor:
    return full(node, size, node.name == "new_ones")


@converts()
def new_full(node: Node, x: Tensor, size: Sizes, value: Scalar) -> Tensor:
    return full(node, size, value)


@converts("full_like", "fill", "zeros_like", "ones_like", "empty_like", "zero")
def filled_like(node: Node, x: Tensor, value: Scalar | None = None) -> Tensor:
    return full(node, _ops.extents(x), node.name == "ones_like" if value is None else value)


@converts()
def scalar_tensor(node: Node, value: Scalar) -> Tensor:
    return node.cast(value)


@converts()
def arange(node: Node, start: Scalar, end: Scalar | None = None, step: Scalar = 1) -> Tensor:
    if end is None:
        start, end = 0, start
    (count,) = node.shape
    if isinstance(start, Tensor) or isinstance(step, Tensor) or not isinstance(count, int):
        return node.graph.arange(start, end, step)
    if isinstance(start, int) and isinstance(step, int):
        return node.graph.arange(start, start + count * step, step)
    # PyTorch computes in float64, which Metal lacks.
    first, stride = (start, step) if node.example.is_floating_point() else (int(start), int(step))
    return node.graph.constant((first + np.arange(count) * stride).astype(node.dtype.dtype))


@converts("prims::iota")
def iota(node: Node, length: Extent, *, start: Extent, step: Extent) -> Tensor:
    return node.graph.arange(length) * step + start


def _draw(node: Node, size: Sizes, generator: object = None, *, is_normal: bool = False) -> Tensor:
    if generator is not None:
        raise UnsupportedError("a graph cannot draw from a torch.Generator")
    dtype = node.dtype if node.example.is_floating_point() else mg.float32
    return (_ops.random_normal if is_normal else _ops.random_uniform)(node.graph, size, dtype)


@converts("rand", "randn", "rand_like", "randn_like")
def random(node: Node, size: Sizes | Tensor, *, generator: object = None) -> Tensor:
    sizes = _ops.extents(size) if isinstance(size, Tensor) else size
    return _draw(node, sizes, generator, is_normal=node.name.startswith("randn"))


@converts()
def uniform(node: Node, x: Tensor, low: float = 0, high: float = 1, *, generator: object = None) -> Tensor:
    return low + widen(_draw(node, _ops.extents(x), generator)) * (high - low)


@converts()
def normal_functional(
    node: Node, x: Tensor, mean: float = 0, std: float = 1, *, generator: object = None
) -> Tensor:
    return mean + widen(_draw(node, _ops.extents(x), generator, is_normal=True)) * std


@converts()
def randperm(node: Node, count: Extent, *, generator: object = None) -> Tensor:
    return mg.argsort(_draw(node, [count], generator))


@converts()
def native_dropout(node: Node, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is not False and p != 0:
        raise UnsupportedError("dropout is for training; call the model's eval()")
    return x, mg.ones_like(x, dtype=mg.bool)
