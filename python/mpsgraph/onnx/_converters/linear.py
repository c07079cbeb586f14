"""Matrix products and determinants."""

from __future__ import annotations

import mpsgraph as mg
from mpsgraph import Tensor, _ops
from mpsgraph._frontend.shapes import (
    is_float,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts


@converts("MatMul")
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return mg.matmul(a, b)


@converts("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    dtype = a.dtype
    if transA and a.ndim > 1:
        a = mg.matrix_transpose(a)
    c = c if beta else None
    is_bias = c is not None and alpha == beta == 1 and all(extent == 1 for extent in c.shape[:-1])
    if alpha != 1 or (c is not None and not is_bias):
        # The product may fit in half precision only once it is scaled and summed.
        a = widen(a)
    if is_float(a):
        if c is not None and is_bias and b.ndim == 2:
            bias = mg.broadcast_to(mg.reshape(c, (-1,)), [_ops.extent(b, 0 if transB else 1)])
            return _ops.linear(a, b, bias, transposed=bool(transB))
        y = _ops.linear(a, b, transposed=bool(transB))
    else:
        y = mg.matmul(a, mg.matrix_transpose(b) if transB else b)
    y = _scaled(y, alpha)
    if c is not None:
        y = y + _scaled(c, beta)
    return mg.astype(y, dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if is_float(x):
        return widen(x) * factor
    return x * int(factor) if factor.is_integer() else mg.astype(x, mg.float64) * factor


@converts("Einsum")
def einsum(node: Node, first: Tensor, *rest: Tensor, equation: str) -> Tensor:
    return mg.einsum(equation, first, *rest)


@converts("Det")
def determinant(node: Node, x: Tensor) -> Tensor:
    return _ops.primitive("determinant", [x])
