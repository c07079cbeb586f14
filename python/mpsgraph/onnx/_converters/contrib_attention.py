"""ONNX Runtime's attention operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import mpsgraph as mg
from mpsgraph import FormatError, Tensor, UnsupportedError, _ops
from mpsgraph._frontend.attention import merge_heads, rotate, split_heads
from mpsgraph._frontend.shapes import (
    Extent,
    along,
    as_vector,
    extent_tensor,
    item,
    positions,
    scalar,
    static_extent,
)
from mpsgraph.onnx._converters.attention import (
    after_past,
    attend_in_steps,
    bias_from,
    fitted,
    range_bias,
    summed,
)
from mpsgraph.onnx._converters.indexing import write_rows
from mpsgraph.onnx._converters.quantization import integer_matmul, per_column
from mpsgraph.onnx._converters.shape import cut
from mpsgraph.onnx._importer import Node
from mpsgraph.onnx._registry import MICROSOFT, converts


class _Cache(NamedTuple):
    """Keys and values, of which the first `length` rows are in use."""

    key: Tensor
    value: Tensor
    length: Extent
    is_buffer: bool = False


def _written(buffer: Tensor, new: Tensor, start: Extent) -> Tensor:
    """The buffer with new rows from `start` on. Rows run along the last axis but one."""
    count = _ops.extent(new, -2)
    rows = mg.broadcast_to(start + new.graph.arange(count), [_ops.extent(new, 0), count])
    return write_rows(buffer, new, rows, new.ndim - 2)


def _appended(
    key: Tensor, value: Tensor, past_key: Tensor | None, past_value: Tensor | None, past_length: Tensor | None
) -> _Cache:
    """With a past length, the past is a buffer that keeps its size, and the new rows are written into it."""
    if past_key is None or past_value is None or past_length is None:
        key, value = after_past(past_key, key), after_past(past_value, value)
        return _Cache(key, value, _ops.extent(key, 2))
    start = item(past_length)
    total = start + _ops.extent(key, 2)
    return _Cache(_written(past_key, key, start), _written(past_value, value, start), total, True)


def _followed_beams(cache: _Cache, beams: Tensor, new_rows: Extent) -> _Cache:
    """Takes each past row from the beam that wrote it. `beams` is [batch, beam width, capacity]."""
    own, width = positions(cache.key, 0), _ops.extent(beams, 1)
    written_by = mg.reshape(fitted(beams, cache.key), [-1, 1, _ops.extent(cache.key, 2), 1])
    is_past = positions(cache.key, 2) < cache.length - new_rows
    source = mg.where(is_past, own // width * width + written_by, own)
    key, value = (mg.take_along_axis(x, source, axis=0) for x in (cache.key, cache.value))
    return cache._replace(key=key, value=value)


def _padding_rule(mask: Tensor, query: Tensor, cache: _Cache, column: Tensor) -> Tensor:
    """Which keys a padding mask allows, in any of its forms."""
    batch, _, length, _ = _ops.extents(query)
    if mask.ndim == 1:
        # The end of each sequence, followed in one form by the start of each.
        has_starts = extent_tensor(mask.graph, _ops.extent(mask, 0)) == 2 * batch
        starts = mg.where(has_starts, mask[_ops.extent(mask, 0) - batch :], 0)
        return (column < along(mask[:batch], 0, 4)) & (column >= along(starts, 0, 4))
    if mask.ndim == 4:
        return (
            fitted(mg.take(mask, mask.graph.arange(length) + (cache.length - length), axis=2), cache.key) > 0
        )
    mask = mask[:, None, None] if mask.ndim == 2 else mask[:, None]
    return (fitted(mask, cache.key) if cache.is_buffer else mask) > 0


def _attend(
    query: Tensor,
    cache: _Cache,
    mask: Tensor | None,
    bias: Tensor | None,
    wants_scores: bool = False,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor | None]:
    """The result, and the scores before the softmax if they are wanted."""
    key, value, total, is_buffer = cache
    column = along(query.graph.arange(_ops.extent(key, 2)), 3, 4)
    biases = [] if bias is None else [fitted(bias, key) if is_buffer else bias]
    if mask is not None:
        penalty = max(mask_filter_value, float(mg.finfo(query.dtype).min))
        biases.append(bias_from(_padding_rule(mask, query, cache, column), query.dtype, penalty))
    is_square = not is_buffer and _ops.dims(key)[2] == _ops.dims(query)[2]
    ends = extent_tensor(query.graph, total)[None, None]
    if unidirectional:
        length = _ops.extent(query, 2)
        ends = ends - length + query.graph.arange(length) + 1
    if wants_scores:
        if unidirectional or is_buffer:
            biases.append(range_bias(key, 0, ends, query.dtype))
        steps = attend_in_steps(query, key, value, summed(biases), scale or None)
        return merge_heads(steps.result), mg.astype(steps.biased[..., :total], query.dtype)
    if is_buffer or (unidirectional and not is_square):
        y = mg.nn.cached_attention(query, key, value, ends=ends, mask=summed(biases), scale=scale or None)
    else:
        y = _ops.attention(
            query, key, value, summed(biases), scale=scale or None, causal=bool(unidirectional)
        )
    return merge_heads(y), None


def _attend_projected(
    projected: Tensor,
    widths: Sequence[int],
    mask: Tensor | None,
    past: Tensor | None,
    past_length: Tensor | None,
    bias: Tensor | None,
    options: dict[str, Any],
) -> tuple[Tensor, Tensor | None]:
    parts = cut(projected, widths or [_ops.extent(projected, -1) // 3] * 3, 2)
    query, key, value = (split_heads(part, options["num_heads"]) for part in parts)
    present: Tensor | None
    if past is not None and past_length is not None:
        start = item(past_length)
        present = _written(past, mg.stack([key, value]), start)
        cache = _Cache(present[0], present[1], start + _ops.extent(key, 2), True)
    else:
        past_key, past_value = (None, None) if past is None else (past[0], past[1])
        cache = _appended(key, value, past_key, past_value, None)
        present = mg.stack([cache.key, cache.value]) if key.shape[-1] == value.shape[-1] else None
    return _attend(query, cache, mask, bias, **options)[0], present


@converts("Attention", domain=MICROSOFT, options_of=_attend, only={"do_rotary": 0})
def attention(
    node: Node,
    x: Tensor,
    weight: Tensor,
    projection_bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    if not past_present_share_buffer:
        past_length = None
    elif past is not None and past_length is None:
        raise FormatError("past_present_share_buffer needs past_sequence_length")
    projected = _ops.linear(x, weight, projection_bias, transposed=False)
    return _attend_projected(projected, qkv_hidden_sizes, mask, past, past_length, bias, options)


@converts(
    "QAttention", domain=MICROSOFT, options_of=_attend, only={"do_rotary": 0, "past_present_share_buffer": 0}
)
def quantized_attention(
    node: Node,
    x: Tensor,
    weight: Tensor,
    projection_bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    sums = mg.astype(integer_matmul(node, x, weight, x_zero, weight_zero), mg.float32)
    projected = (
        mg.astype(sums * (scalar(x_scale) * per_column(weight_scale)), x_scale.dtype) + projection_bias
    )
    return _attend_projected(projected, (), mask, past, None, None, options)


@converts("MultiHeadAttention", domain=MICROSOFT, options_of=_attend)
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    projection_bias: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor | None, ...]:
    def unpacked(x: Tensor, count: int) -> list[Tensor]:
        batch, length, heads, _, features = _ops.extents(x)
        return [mg.reshape(x[:, :, :, index], [batch, length, heads * features]) for index in range(count)]

    if key is None and query.ndim == 3:
        parts = cut(query, [_ops.extent(query, 2) // 3] * 3, 2)
    elif key is None:
        parts = unpacked(query, 3)
    else:
        parts = [query, *unpacked(key, 2)] if value is None else [query, key, value]
    width = _ops.extent(parts[0], -1)
    for index, part in enumerate(parts):
        # A key or value of rank 4 was projected on an earlier step, bias included.
        if part.ndim == 3:
            if projection_bias is not None:
                part = part + projection_bias[index * width :][: _ops.extent(part, -1)]
            parts[index] = split_heads(part, options["num_heads"])
    present = cache = _appended(parts[1], parts[2], past_key, past_value, past_length)
    if beams is not None and cache.is_buffer:
        cache = _followed_beams(cache, beams, _ops.extent(parts[1], 2))
    y, scores = _attend(parts[0], cache, mask, bias, node.wants(3), **options)
    return y, present.key, present.value, scores


@converts("DecoderMaskedMultiHeadAttention", domain=MICROSOFT, options_of=_attend)
def decoder_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    beams: Tensor | None = None,
    projection_bias: Tensor | None = None,
    *,
    output_qk: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> tuple[Tensor | None, ...]:
    """MultiHeadAttention for one token, with its operands in another order."""
    if key is not None and key.ndim == 4:
        # Attending to an encoder, the past inputs are not read.
        past_key = past_value = None
    cache = past_key, past_value, past_length if past_present_share_buffer else None, beams
    return multi_head_attention(node, query, key, value, projection_bias, mask, bias, *cache, **options)


@converts("RelativePositionBias", domain=MICROSOFT)
def relative_position_bias(
    node: Node,
    table: Tensor,
    query_length: Tensor,
    key_length: Tensor,
    *,
    max_distance: int,
    is_bidirectional: int = 0,
) -> Tensor:
    """T5's bias: near distances have a bucket each, and far ones share buckets of growing width."""
    buckets = static_extent(table, 0, "the number of buckets")
    one_way = buckets // 2 if is_bidirectional else buckets
    near = one_way // 2
    ahead = node.graph.arange(item(key_length)) - node.graph.arange(item(query_length))[:, None]
    distance = mg.abs(ahead) if is_bidirectional else mg.maximum(-ahead, 0)
    # Tabulated here, so that no device's logarithm decides a distance on the edge of a bucket.
    far = np.log(np.arange(near, max_distance + 1) / near) / math.log(max_distance / near) * (one_way - near)
    bucket_of = np.concatenate(
        [np.arange(near), np.minimum(near + (far + 1e-9).astype(np.int64), one_way - 1)]
    )
    bucket = mg.take(node.graph.constant(bucket_of), mg.minimum(distance, max_distance), axis=0)
    if is_bidirectional:
        bucket = mg.where(ahead > 0, bucket + one_way, bucket)
    # The table's shape is [buckets, heads], but it is stored by columns.
    return mg.take(mg.reshape(table, (-1, buckets)), bucket, axis=1)[None]


@converts("RotaryEmbedding", domain=MICROSOFT, only={"is_packed_batching": 0, "scale": 1.0})
def rotary_embedding(
    node: Node,
    x: Tensor,
    places: Tensor,
    cosine: Tensor,
    sine: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = x
    if x.ndim == 3:
        heads = split_heads(x, num_heads or _ops.extent(x, 2) // (2 * _ops.extent(cosine, 1)))
    if places.ndim < 2:
        places = (scalar(places) + node.graph.arange(_ops.extent(heads, 2)))[None]
    pairs = rotary_embedding_dim // 2 or None
    tables = [mg.take(table, places, axis=0)[..., :pairs] for table in (cosine, sine)]
    y = rotate(heads, tables[0], tables[1], interleaved)
    return y if x.ndim == 4 else merge_heads(y)


def _extended_cache(past: Tensor | None, new: Tensor, rows: Tensor, total: Extent) -> Tensor:
    """The past may be exactly as long as the tokens seen, or a longer buffer."""
    if past is None:
        return new
    missing = mg.maximum(extent_tensor(new.graph, total - _ops.extent(past, 2)), 0)
    return write_rows(mg.pad(past, [(0, 0), (0, 0), (0, missing), (0, 0)]), new, rows, 2)


@converts(
    "GroupQueryAttention",
    domain=MICROSOFT,
    only={"k_quant_type": "NONE", "kv_cache_bit_width": 0, "sliding_window_cache": 0, "v_quant_type": "NONE"},
)
def group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last_places: Tensor | None = None,
    total_length: Tensor | None = None,
    cosine: Tensor | None = None,
    sine: Tensor | None = None,
    places: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    if last_places is None or total_length is None:
        raise FormatError("it needs seqlens_k and total_sequence_length")
    if key_scale is not None or value_scale is not None:
        raise UnsupportedError("a quantised cache is not supported")
    if key is None or value is None:
        heads = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = cut(heads, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        query, key, value = (
            split_heads(query, num_heads),
            split_heads(key, kv_num_heads),
            split_heads(value, kv_num_heads),
        )
    if query_norm is not None:
        query = mg.nn.rms_norm(query, query.shape[-1:], query_norm, q_norm_epsilon or qk_norm_epsilon)
    if key_norm is not None:
        key = mg.nn.rms_norm(key, key.shape[-1:], key_norm, k_norm_epsilon or qk_norm_epsilon)
    length, total = _ops.extent(query, 2), item(total_length)
    seen = as_vector(last_places)[:, None] + 1
    # A first prompt is padded on the right, and starts at 0 whatever its length.
    new = length if query_lengths is None else as_vector(query_lengths)[:, None]
    rows = mg.maximum(seen - new, 0) + node.graph.arange(length)
    if do_rotary:
        if cosine is None or sine is None:
            raise FormatError("do_rotary needs cos_cache and sin_cache")
        tables = [mg.take(table, rows if places is None else places, axis=0) for table in (cosine, sine)]
        query, key = (rotate(x, tables[0], tables[1], rotary_interleaved) for x in (query, key))
    key, value = _extended_cache(past_key, key, rows, total), _extended_cache(past_value, value, rows, total)
    if sinks is None and smooth_softmax == 1:
        sinks = node.graph.constant(np.zeros(num_heads, np.float32))
    y = mg.nn.cached_attention(
        query,
        key,
        value,
        starts=rows - local_window_size + 1 if local_window_size >= 0 else 0,
        ends=rows + 1 if causal else seen,
        mask=None if bias is None else fitted(bias, key),
        sinks=sinks,
        scale=scale or None,
        softcap=abs(softcap),
    )
    return merge_heads(y), key, value
