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
    positions,
    widen,
)
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import converts


def after_past(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else mg.concat([past, x], axis=2)


def bias_from(allowed: Tensor, dtype: mg.DType, penalty: float = -math.inf) -> Tensor:
    return mg.where(allowed, allowed.graph.constant(0, dtype), penalty)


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
    sink: Tensor | float | None = None,
) -> AttentionSteps:
    """Attention with what the fused op lacks. Rows that a bias of -inf hides from all may hold NaN."""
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
    if sink is None:
        weights = mg.nn.softmax(biased, axis=-1)
    else:
        # A sink is one more logit, which takes its share of the softmax and has no value.
        logits = mg.concat([biased, mg.zeros_like(biased[..., :1]) + sink], axis=-1)
        weights = mg.nn.softmax(logits, axis=-1)[..., :-1]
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
    is_fusable = not softcap and not node.wants(3) and value.dtype == query.dtype
    packed = query.ndim == 3
    if packed:
        query, key, value = (
            split_heads(query, q_num_heads),
            split_heads(key, kv_num_heads),
            split_heads(value, kv_num_heads),
        )
    key, value = after_past(past_key, key), after_past(past_value, value)
    column, row = along(node.graph.arange(_ops.extent(key, 2)), 3, 4), positions(query, 2)
    biases, rules = [], []
    if mask is not None:
        mask = bias_from(mask, query.dtype) if mask.dtype == mg.bool else mg.astype(mask, query.dtype)
        biases.append(fitted(mask, key, -math.inf))
    if past_key is not None:
        row = row + _ops.extent(past_key, 2)
    elif key_lengths is not None:
        row = row + along(key_lengths, 0, 4) - _ops.extent(query, 2)
        rules.append(column < along(key_lengths, 0, 4))
    plainly_causal = is_fusable and bool(is_causal) and past_key is None and key_lengths is None
    if is_causal and not plainly_causal:
        rules.append(column <= row)
    if left_window_size >= 0:
        rules.append(column >= row - left_window_size)
    if right_window_size >= 0:
        rules.append(column <= row + right_window_size)
    biases += [bias_from(rule, query.dtype) for rule in rules]
    if is_fusable:
        y = _ops.attention(query, key, value, summed(biases), scale=scale, causal=plainly_causal)
        return merge_heads(y) if packed else y, key, value
    if not 0 <= qk_matmul_output_mode <= 3:
        raise FormatError(f"qk_matmul_output_mode must be 0 to 3, not {qk_matmul_output_mode}")
    steps = attend_in_steps(query, key, value, summed(biases), scale, softcap)
    y = merge_heads(steps.result) if packed else steps.result
    return y, key, value, mg.astype(steps[qk_matmul_output_mode], query.dtype)
