"""ONNX Runtime's fused operators, apart from attention."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.shapes import (
    axis_of,
    choice,
    clamp,
    positions,
    product,
    widen,
)
from mpsgraph.onnx._converters.elementwise import ACTIVATIONS, activate
from mpsgraph.onnx._converters.linear import gemm
from mpsgraph.onnx._converters.normalization import layer_norm, rms_norm, statistics
from mpsgraph.onnx._converters.windows import conv, conv_options
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import MICROSOFT, converts


def standing_for(node: Node, op_type: str, opset: int) -> Node:
    """The node as a converter of ONNX's own operator must see it."""
    other = copy.copy(node)
    other.op_type, other.opset = op_type, opset
    return other


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def _wide_sum(x: Tensor, *others: Tensor | None) -> Tensor:
    """A sum that may overflow half precision, though its normalised form does not."""
    return functools.reduce(plus, others, widen(x))


@converts("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return mg.nn.gelu(plus(x, bias), approximate="tanh" if node.op_type == "FastGelu" else "none")


@converts("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: Node, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activate(x, "Swish", alpha=alpha)


@converts("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return mg.nn.gelu(_ops.linear(x, weight, bias, transposed=False), approximate="tanh")


@converts("BiasAdd", domain=MICROSOFT)
def bias_add(node: Node, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return mg.astype(_wide_sum(x, bias, skip), x.dtype)


@converts("BiasSoftmax", domain=MICROSOFT)
def bias_softmax(node: Node, x: Tensor, bias: Tensor, *, is_inner_broadcast: int, axis: int = 1) -> Tensor:
    """The axes from `axis` on are one. Each row of the bias serves a run of rows, or the rows take turns."""
    width = product(_ops.extents(x)[axis_of(axis, x.ndim) :])
    rows = mg.reshape(bias, [-1, 1, width] if is_inner_broadcast else [1, -1, width])
    shape = [_ops.extent(rows, 0), -1, width] if is_inner_broadcast else [-1, _ops.extent(rows, 1), width]
    return mg.reshape(mg.nn.softmax(mg.reshape(x, shape) + rows, axis=-1), _ops.extents(x))


# ONNX Runtime saves these between the parts of a model that it gave to different devices.
@converts("MemcpyFromHost", "MemcpyToHost", tensors_only=False)
def copy_between_devices(node: Node, x: Any) -> Any:
    return x


@converts("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    x, half = x + bias, _ops.extent(x, -1) // 2
    return x[..., :half] * mg.nn.gelu(x[..., half:])


@converts("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    node: Node,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    total = _wide_sum(x, bias, skip)
    y, *saved = layer_norm(
        node, total, widen(scale), None if shift is None else widen(shift), epsilon=epsilon
    )
    return mg.astype(y, x.dtype), *saved, mg.astype(total, x.dtype)


@converts("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    total = _wide_sum(x, bias, skip)
    y = mg.astype(rms_norm(node, total, widen(scale), epsilon=epsilon)[0], x.dtype)
    if node.output_count == 1:
        return (y,)
    return y, *statistics(total, -1, epsilon, mg.float32, centered=False), mg.astype(total, x.dtype)


@converts("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def group_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    skip: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    channels = -1 if channels_last else 1
    if skip is not None:
        skip = skip[:, None, None] if skip.ndim == 2 else mg.moveaxis(skip, channels, -1)
    total = _wide_sum(mg.moveaxis(x, channels, -1), skip, bias)
    y = mg.nn.group_norm(mg.moveaxis(total, -1, 1), groups, scale, shift, epsilon)
    y = mg.moveaxis(mg.nn.silu(y) if activation else y, 1, channels)
    return mg.astype(y, x.dtype), mg.astype(mg.moveaxis(total, -1, channels), x.dtype)


def mask_lengths(tokens: Tensor, mask: Tensor | None) -> Tensor:
    return mg.sum(mg.zeros_like(tokens) if mask is None else mask == 1, axis=1, dtype=mg.int32)


@converts("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    node: Node,
    tokens: Tensor,
    segments: Tensor | None = None,
    words: Tensor | None = None,
    place_table: Tensor | None = None,
    segment_table: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    mask: Tensor | None = None,
    places: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    if words is None or place_table is None:
        raise FormatError("it needs word and position embeddings")
    total = _wide_sum(
        mg.take(words, tokens, axis=0),
        mg.take(place_table, positions(tokens, 1) if places is None else places, axis=0),
        None if segments is None or segment_table is None else mg.take(segment_table, segments, axis=0),
    )
    y = mg.nn.layer_norm(total, total.shape[-1:], scale, shift, epsilon)
    return mg.astype(y, words.dtype), mask_lengths(tokens, mask), mg.astype(total, words.dtype)


def activated(x: Tensor, *, activation: str = "", activation_params: Sequence[float] = ()) -> Tensor:
    """Applies the activation that was fused into a convolution or a pooling, if any."""
    if not activation:
        return x
    if activation == "Clip":
        return clamp(x, *activation_params)
    names = choice(ACTIVATIONS, activation, "activation")[1]
    return activate(x, activation, **dict(zip(names, activation_params, strict=False)))


@converts("FusedConv", domain=MICROSOFT, options_of=conv_options)
def fused_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **options: Any,
) -> Tensor:
    y = plus(conv(node, x, weight, bias, **options), residual)
    return activated(y, activation=activation, activation_params=activation_params)


@converts("FusedGemm", domain=MICROSOFT, options_of=gemm)
def fused_gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Tensor:
    y = gemm(node, a, b, c, **options)
    if not activation:
        return y
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return activate(
        y, activation, **{name: given[name] for name in choice(ACTIVATIONS, activation, "activation")[1]}
    )


@converts("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, rows_first: int, transposed: int) -> Tensor:
        x = mg.moveaxis(x, 0, -2) if rows_first else x
        return mg.matrix_transpose(x) if transposed and x.ndim > 1 else x

    a, b = arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)
    # The product may fit in half precision only once it is scaled.
    return a @ b if alpha == 1 else mg.astype(widen(a) @ widen(b) * alpha, a.dtype)
