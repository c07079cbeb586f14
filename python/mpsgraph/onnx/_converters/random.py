"""Random operators. With a seed, a node gives the same values on every run; without one, fresh values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import (
    Extent,
    known_scalar,
    scalar,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts
from mpsgraph.onnx._tensors import dtype_of


def _seed(seed: float | None) -> int | None:
    return None if seed is None else int(np.float32(seed).view(np.uint32))


def _uniform(like: Tensor, seed: float | None) -> Tensor:
    return _ops.random_uniform(like.graph, _ops.extents(like), mg.float32, _seed(seed))


def _shape_and_dtype(
    like: Tensor | None, shape: Sequence[int], dtype: int | None
) -> tuple[Sequence[Extent], mg.DType]:
    if like is None:
        return shape, dtype_of(dtype or TensorProto.FLOAT)
    return _ops.extents(like), dtype_of(dtype) if dtype else like.dtype


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(
    node: Node,
    like: Tensor | None = None,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Sequence[int] = (),
) -> Tensor:
    return low + (high - low) * _ops.random_uniform(
        node.graph, *_shape_and_dtype(like, shape, dtype), _seed(seed)
    )


@converts("RandomNormal", "RandomNormalLike")
def random_normal(
    node: Node,
    like: Tensor | None = None,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Sequence[int] = (),
) -> Tensor:
    return mean + scale * _ops.random_normal(node.graph, *_shape_and_dtype(like, shape, dtype), _seed(seed))


@converts("Bernoulli")
def bernoulli(
    node: Node, probability: Tensor, *, dtype: int | None = None, seed: float | None = None
) -> Tensor:
    return mg.astype(
        _uniform(probability, seed) < probability, dtype_of(dtype) if dtype else probability.dtype
    )


@converts("Multinomial")
def multinomial(
    node: Node,
    logits: Tensor,
    *,
    dtype: int = TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Tensor:
    bounds = mg.cumulative_sum(mg.nn.softmax(widen(logits), axis=1), axis=1)[:, None]
    draws = _ops.random_uniform(node.graph, [_ops.extent(logits, 0), sample_size, 1], mg.float32, _seed(seed))
    return mg.astype(mg.sum(bounds[..., :-1] <= draws * bounds[..., -1:], axis=-1), dtype_of(dtype))


@converts("Dropout")
def dropout(
    node: Node,
    x: Tensor,
    given_ratio: Tensor | None = None,
    training: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    if training is None or known_scalar(training) is False:
        return x, node.graph.full(_ops.extents(x), 1, mg.bool if node.opset >= 10 else x.dtype)
    dropped = mg.where(
        scalar(training), node.graph.constant(ratio) if given_ratio is None else scalar(given_ratio), 0
    )
    kept = _ops.random_uniform(node.graph, _ops.extents(x), mg.float32, seed and seed % 2**63) >= dropped
    return mg.astype(mg.where(kept, widen(x) / (1 - widen(dropped)), 0), x.dtype), kept
