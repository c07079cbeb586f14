"""ONNX's Attention and RotaryEmbedding, and the parts that ONNX Runtime's variants share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, _ops
from mpsgraph._frontend.attention import merge_heads, rotate, split_heads
from mpsgraph._frontend.shapes import (
    along,
    extent_tensor,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts


def after_past(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else mg.concat([past, x], axis=2)


def bias_from(allowed: Tensor, dtype: mg.DType, penalty: float = -math.inf) -> Tensor:
    return mg.where(allowed, allowed.graph.constant(0, dtype), penalty)


def range_bias(key: Tensor, starts: Tensor | int, ends: Tensor, dtype: mg.DType) -> Tensor:
    """What `cached_attention` does with its starts and ends, which are [batch, length], as a bias."""
    column = key.graph.arange(_ops.extent(key, 2))
    first = starts[..., None] if isinstance(starts, Tensor) else starts
    return bias_from((column >= first) & (column < ends[..., None]), dtype)[:, None]


def summed(biases: Sequence[Tensor]) -> Tensor | None:
    return sum(biases[1:], biases[0]) if biases else None


def fitted(x: Tensor, key: Tensor, fill: float = 0) -> Tensor:
    """A mask or bias, padded or cropped to one column for each key."""
    if _ops.dims(x)[-1] == _ops.dims(key)[2]:
        return x
    missing = _ops.extent(key, 2) - _ops.extent(x, -1)
    return _ops.pad(x, [0] * x.ndim, [*[0] * (x.ndim - 1), missing], "constant", fill)


class AttentionSteps(NamedTuple):
    """Attention's intermediate values. The first four are in the order of `qk_matmul_output_mode`."""

    scores: Tensor
    capped: Tensor
    biased: Tensor
    weights: Tensor
    result: Tensor


def attend_in_steps(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    scale: float | None,
    softcap: float = 0.0,
) -> AttentionSteps:
    """Attention for a node that wants its scores. Rows that a bias of -inf hides from all may hold NaN."""
    batch, heads, length, features = _ops.extents(query)
    key_heads = _ops.extent(key, 1)

    def product(rows: Tensor, matrices: Tensor) -> Tensor:
        """Query heads that share a key head become more rows against it, so the cache is not repeated."""
        shape = [batch, key_heads, heads // key_heads * length, _ops.extent(rows, 3)]
        return mg.reshape(
            mg.reshape(rows, shape) @ matrices, [batch, heads, length, _ops.extent(matrices, 3)]
        )

    scores = product(widen(query), mg.matrix_transpose(widen(key)))
    scores = scores * (extent_tensor(query.graph, features, scores.dtype) ** -0.5 if scale is None else scale)
    biased = capped = softcap * mg.tanh(scores / softcap) if softcap else scores
    if bias is not None:
        bias = bias[(None,) * (4 - bias.ndim)]
        visible = bias != -math.inf
        biased = mg.where(visible, capped + widen(bias), -math.inf)
        value = mg.where(mg.any(visible, axis=(1, 2))[:, None, :, None], value, 0)
    weights = mg.nn.softmax(biased, axis=-1)
    if bias is not None:
        weights = mg.where(mg.any(visible, axis=-1, keepdims=True), weights, 0)
    result = mg.astype(product(weights, widen(value)), query.dtype)
    return AttentionSteps(scores, capped, biased, weights, result)


@converts("RotaryEmbedding")
def rotary_embedding(
    node: Node,
    x: Tensor,
    cosine: Tensor,
    sine: Tensor,
    places: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = x if x.ndim == 4 else split_heads(x, num_heads)
    if places is not None:
        cosine, sine = mg.take(cosine, places, axis=0), mg.take(sine, places, axis=0)
    pairs = (rotary_embedding_dim or _ops.extent(heads, -1)) // 2
    y = rotate(heads, cosine[..., :pairs], sine[..., :pairs], interleaved)
    return y if x.ndim == 4 else merge_heads(y)


@converts("Attention")
def attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> tuple[Any, ...]:
    packed = query.ndim == 3
    if packed:
        query, key, value = (
            split_heads(query, q_num_heads),
            split_heads(key, kv_num_heads),
            split_heads(value, kv_num_heads),
        )
    key, value = after_past(past_key, key), after_past(past_value, value)
    if mask is not None:
        mask = bias_from(mask, query.dtype) if mask.dtype == mg.bool else mg.astype(mask, query.dtype)
        mask = fitted(mask, key, -math.inf)
    row = node.graph.arange(_ops.extent(query, 2))[None]
    ends = extent_tensor(node.graph, _ops.extent(key, 2))[None, None]
    if past_key is not None:
        row = row + _ops.extent(past_key, 2)
    elif key_lengths is not None:
        ends = along(key_lengths, 0, 2)
        row = row + ends - _ops.extent(query, 2)
    if is_causal or right_window_size >= 0:
        # A window beyond any length must not overflow.
        ends = mg.minimum(ends - 1 - row, 0 if is_causal else right_window_size) + row + 1
    starts = row - left_window_size if left_window_size >= 0 else 0

    has_offset = key_lengths is not None or (bool(is_causal) and past_key is not None)
    has_window = left_window_size >= 0 or right_window_size >= 0
    scores = None
    if node.wants(3):
        if not 0 <= qk_matmul_output_mode <= 3:
            raise FormatError(f"qk_matmul_output_mode must be 0 to 3, not {qk_matmul_output_mode}")
        biases = [] if mask is None else [mask]
        if is_causal or has_offset or has_window:
            biases.append(range_bias(key, starts, ends, query.dtype))
        steps = attend_in_steps(query, key, value, summed(biases), scale, softcap)
        y, scores = steps.result, mg.astype(steps[qk_matmul_output_mode], query.dtype)
    elif has_offset or has_window or softcap or value.dtype != query.dtype:
        y = mg.nn.cached_attention(
            query, key, value, starts=starts, ends=ends, mask=mask, scale=scale, softcap=abs(softcap)
        )
    else:
        y = _ops.attention(query, key, value, mask, scale=scale, causal=bool(is_causal))
    return merge_heads(y) if packed else y, key, value, scores
