"""Products, norms and attention."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import Extent, larger, positions, repeat, smaller, static_extent, widen

from .._registry import Node, Scalar, converts

_MOST_ROWS_IN_A_TILE = 128


@converts("matmul", "mm", "bmm", "mv", "dot", "_int_mm")
def matmul(node: Node, x: Tensor, y: Tensor, out_dtype: object = None) -> Tensor:
    return node.cast(x) @ node.cast(y)


@converts()
def linear(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return mg.nn.linear(x, weight, bias)


@converts("_trilinear")
def trilinear(node: Node, *arguments: Any) -> Tensor:
    """What `nn.Bilinear` calls: three tensors, the axes that each lacks, and the axes to sum over."""
    tensors, lacking, summed = arguments[:3], arguments[3:6], arguments[6]
    letters = string.ascii_lowercase[: tensors[0].ndim + len(lacking[0])]
    *terms, result = (
        "".join(c for i, c in enumerate(letters) if i not in axes) for axes in (*lacking, summed)
    )
    return mg.einsum(f"{','.join(terms)}->{result}", *tensors)


def _is(factor: Scalar, value: int) -> bool:
    return not isinstance(factor, Tensor) and factor == value


@converts("addmm.default", "baddbmm.default", "addbmm")
def add_product(
    node: Node, bias: Tensor, x: Tensor, y: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    result = mg.sum(x @ y, axis=0) if node.name == "addbmm" else x @ y
    if not _is(alpha, 1):
        result = widen(result) * node.cast(alpha, widen(result).dtype)
    if _is(beta, 0):  # also where the bias holds NaN
        return result
    return result + (bias if _is(beta, 1) else widen(bias) * node.cast(beta, widen(bias).dtype))


@converts("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_product(
    node: Node,
    x: Tensor,
    weights: Tensor,
    offs: Tensor | None = None,
    bias: None = None,
    out_dtype: object = None,
) -> Tensor:
    """A mixture of experts: the rows up to each offset take that expert's weight.

    Each expert loops over tiles of a fixed size, so no shape depends on data, and an unused one is free.
    """
    if offs is None or bias is not None or (x.ndim, weights.ndim) != (2, 3):
        raise UnsupportedError("only groups of rows are supported, without a bias")
    rows, experts = _ops.extent(x, 0), static_extent(weights, 0, "the number of experts")
    tile = smaller(larger((rows + experts - 1) // experts, 1), _MOST_ROWS_IN_A_TILE)
    padded, ends = _ops.pad(x, [0, 0], [tile, 0]), offs.astype(mg.int64)

    def multiply(weight: Tensor, start: Extent, step: Tensor, result: Tensor) -> Tensor:
        """A tile may reach into the rows of later experts, which overwrite them."""
        corner: list[Extent] = [start + step * tile, 0]
        return mg.update_slice(
            result, mg.dynamic_slice(padded, corner, [tile, _ops.extent(x, 1)]) @ weight, corner
        )

    result = node.graph.full([rows + tile, _ops.extent(weights, 2)], 0, x.dtype)
    for expert in range(experts):
        start = ends[expert - 1] if expert else 0
        tiles = (ends[expert] - start + tile - 1) // tile
        result = repeat(node.graph, tiles, partial(multiply, weights[expert], start), result)
    return mg.where(positions(x, 0) < ends[-1], result[:rows], 0)


@converts("_weight_int8pack_mm")
def int8_weight_product(node: Node, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return mg.nn.linear(x, mg.nn.dequantize(weight, scales[:, None], format="i8", dtype=x.dtype))


@converts()
def layer_norm(
    node: Node,
    x: Tensor,
    normalized_shape: Sequence[Extent],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return mg.nn.layer_norm(x, [None] * len(normalized_shape), weight, bias, eps)


def _statistics(x: Tensor, axes: Sequence[int], eps: float, keepdims: bool) -> list[Tensor]:
    """The mean, and the reciprocal of the deviation."""
    x = widen(x)
    return [
        mg.mean(x, axis=axes, keepdims=keepdims),
        1 / mg.sqrt(mg.var(x, axis=axes, keepdims=keepdims) + eps),
    ]


@converts()
def native_layer_norm(
    node: Node,
    x: Tensor,
    normalized_shape: Sequence[Extent],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Tensor]:
    y = layer_norm(node, x, normalized_shape, weight, bias, eps)
    return [y, *_statistics(x, range(-len(normalized_shape), 0), eps, keepdims=True)]


@converts()
def rms_norm(
    node: Node,
    x: Tensor,
    normalized_shape: Sequence[Extent],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    return mg.nn.rms_norm(x, [None] * len(normalized_shape), weight, eps)


@converts()
def group_norm(
    node: Node,
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    return mg.nn.group_norm(x, groups, weight, bias, eps)


@converts()
def native_group_norm(
    node: Node,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Extent,
    channels: Extent,
    pixels: Extent,
    groups: int,
    eps: float,
) -> list[Tensor]:
    grouped = x.reshape([batch, groups, channels // groups * pixels])
    return [mg.nn.group_norm(x, groups, weight, bias, eps), *_statistics(grouped, [2], eps, keepdims=False)]


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    node: Node,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    nothing = node.graph.full([0], 0, x.dtype)
    return [mg.nn.batch_norm(x, mean, variance, weight, bias, eps=eps), nothing, nothing]


@converts()
def scaled_dot_product_attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Scalar | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if isinstance(scale, Tensor):
        query, scale = query * node.cast(scale), 1.0
    return mg.nn.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )


@converts("_native_multi_head_attention")
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> list[Tensor | None]:
    """The fast path of `nn.MultiheadAttention`. Its mask hides keys, and one of type 1 is [batch, keys]."""

    def projected(x: Tensor, part: int) -> Tensor:
        rows = slice(part * width, (part + 1) * width)
        y = mg.nn.linear(x, in_weight[rows], in_bias[rows])
        return mg.permute_dims(y.reshape([*_ops.extents(x)[:2], heads, width // heads]), (0, 2, 1, 3))

    q, k, v = map(projected, (query, key, value), range(3))
    seen = None if mask is None else ~mask.astype(mg.bool)
    if seen is not None and mask_type == 1:
        seen = seen[:, None, None]
    attended = _ops.attention(q, k, v, seen, zero_masked_rows=False)
    y = mg.nn.linear(
        mg.permute_dims(attended, (0, 2, 1, 3)).reshape(_ops.extents(query)), out_weight, out_bias
    )
    if not need_weights:
        return [y, None]
    scores = q @ k.mT * (width // heads) ** -0.5
    shares = mg.nn.softmax(scores if seen is None else mg.where(seen, scores, -mg.inf))
    return [y, mg.mean(shares, axis=1) if average_attn_weights else shares]


@converts("_transformer_encoder_layer_fwd")
def encoder_layer(
    node: Node,
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    *rest: Any,
) -> Tensor:
    """The fast path of `nn.TransformerEncoderLayer`."""
    norms, up, down = (rest[:2], rest[2:4]), rest[4:6], rest[6:8]
    mask, mask_type = (*rest[8:], None, None)[:2]

    def attend(x: Tensor) -> Any:
        weights = in_weight, in_bias, out_weight, out_bias
        return multi_head_attention(node, x, x, x, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = mg.nn.linear(x, *up)
        return mg.nn.linear(mg.nn.gelu(hidden) if use_gelu else mg.nn.relu(hidden), *down)

    for block, (scale, shift) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(mg.nn.layer_norm(x, width, scale, shift, eps))
        else:
            x = mg.nn.layer_norm(x + block(x), width, scale, shift, eps)
    return x
