"""Whole small models. MPSGraph's aborts come from fusing ops, which a case of one op cannot show."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import mpsgraph as mg
from mpsgraph import nn

from .checking import Array, Case, compare, noise

_WIDTH, _HEADS, _HEAD, _VOCABULARY = 128, 4, 32, 200


class Model(NamedTuple):
    function: Callable[..., mg.Tensor]
    feeds: list[Array]


class _Layers:
    """Layers with weights of their own, scaled so that activations stay near 1."""

    def __init__(self, dtype: Any) -> None:
        self._dtype = dtype
        self._seeds = itertools.count(1)

    def weight(self, *shape: int) -> Array:
        return (noise(shape, seed=next(self._seeds)) / math.sqrt(math.prod(shape[1:]))).astype(self._dtype)

    def linear(self, x: mg.Tensor, inputs: int = _WIDTH, outputs: int = _WIDTH) -> mg.Tensor:
        return nn.linear(x, self.weight(outputs, inputs), self.weight(outputs) / 8)

    def heads(self, x: mg.Tensor, batch: int, heads: int) -> mg.Tensor:
        projected = self.linear(x, outputs=heads * _HEAD)
        return mg.permute_dims(mg.reshape(projected, (batch, -1, heads, _HEAD)), (0, 2, 1, 3))

    def joined(self, heads: mg.Tensor, batch: int) -> mg.Tensor:
        return self.linear(mg.reshape(mg.permute_dims(heads, (0, 2, 1, 3)), (batch, -1, _WIDTH)))


def _encoder(dtype: Any) -> Model:
    def encode(ids: mg.Tensor, visible: mg.Tensor) -> mg.Tensor:
        layers = _Layers(dtype)
        x = nn.embedding(ids, noise((_VOCABULARY, _WIDTH), dtype))
        for _ in range(2):
            query, key, value = (layers.heads(x, 2, _HEADS) for _ in range(3))
            attended = nn.scaled_dot_product_attention(query, key, value, visible[:, None, None])
            x = nn.layer_norm(x + layers.joined(attended, 2), _WIDTH, layers.weight(_WIDTH))
            hidden = nn.gelu(layers.linear(x, outputs=2 * _WIDTH))
            x = nn.layer_norm(x + layers.linear(hidden, inputs=2 * _WIDTH), _WIDTH, layers.weight(_WIDTH))
        return x

    return Model(encode, [17 * np.arange(12).reshape(2, 6), np.arange(6) < np.array([[6], [4]])])


def _decoding_step(dtype: Any) -> Model:
    capacity, key_heads = 16, 2

    def step(token: mg.Tensor, place: mg.Tensor, keys: mg.Tensor, values: mg.Tensor) -> mg.Tensor:
        layers = _Layers(dtype)
        angles = place.astype(mg.float32) * np.logspace(0, -4, _HEAD // 2, dtype=np.float32)
        sin, cos = mg.sin(angles).astype(dtype), mg.cos(angles).astype(dtype)

        def rotated(x: mg.Tensor) -> mg.Tensor:
            low, high = x[..., : _HEAD // 2], x[..., _HEAD // 2 :]
            return mg.concat([low * cos - high * sin, high * cos + low * sin], axis=-1)

        x = nn.embedding(token, noise((_VOCABULARY, _WIDTH), dtype))
        normal = nn.rms_norm(x, _WIDTH, layers.weight(_WIDTH), 1e-5)
        keys = mg.update_slice(keys, rotated(layers.heads(normal, 1, key_heads)), [0, 0, place, 0])
        values = mg.update_slice(values, layers.heads(normal, 1, key_heads), [0, 0, place, 0])
        query, visible = rotated(layers.heads(normal, 1, _HEADS)), place >= np.arange(capacity)[None]
        x = x + layers.joined(
            nn.scaled_dot_product_attention(query, keys, values, visible, enable_gqa=True), 1
        )
        normal = nn.rms_norm(x, _WIDTH, layers.weight(_WIDTH), 1e-5)
        x = x + layers.linear(nn.silu(layers.linear(normal)) * layers.linear(normal))
        return layers.linear(x, outputs=_VOCABULARY)

    caches = [noise((1, key_heads, capacity, _HEAD), dtype, seed) for seed in (1, 2)]
    return Model(step, [np.array([[7]]), np.array(9), *caches])


def _residual_block(dtype: Any) -> Model:
    def classify(image: mg.Tensor) -> mg.Tensor:
        layers = _Layers(dtype)
        x = nn.max_pool2d(nn.relu(nn.conv2d(image, layers.weight(16, 3, 3, 3), padding=1)), 3, 2, 1)
        inner = nn.relu(nn.conv2d(x, layers.weight(32, 16, 3, 3), layers.weight(32), stride=2, padding=1))
        inner = nn.conv2d(inner, layers.weight(32, 32, 3, 3), layers.weight(32), padding=1)
        x = nn.relu(inner + nn.conv2d(x, layers.weight(32, 16, 1, 1), stride=2))
        return layers.linear(mg.mean(x, axis=(2, 3)), inputs=32, outputs=10)

    return Model(classify, [noise((2, 3, 12, 12), dtype)])


def _quantized_layer(dtype: Any) -> Model:
    """A gated layer of 4-bit weights on 12 rows, then a projection of the last row alone."""

    def project(x: mg.Tensor, seed: int) -> mg.Tensor:
        codes = x.graph.constant(noise((_WIDTH, _WIDTH // 2), np.uint8, seed))
        scales = (noise((_WIDTH, _WIDTH // 32), seed=seed) / 32).astype(dtype)
        return nn.linear(x, nn.dequantize(codes, scales, 8, format="u4", dtype=dtype))

    def layer(x: mg.Tensor) -> mg.Tensor:
        x = x + project(nn.silu(project(x, 1)) * project(x, 2), 3)
        return x + project(x[:, -1:], 4)

    return Model(layer, [noise((1, 12, _WIDTH), dtype)])


MODELS: dict[str, Callable[[], Model]] = {
    f"model/{name}/{np.dtype(dtype).name}": partial(make, dtype)
    for name, make in {
        "encoder": _encoder,
        "decoding_step": _decoding_step,
        "residual_block": _residual_block,
        "quantized_layer": _quantized_layer,
    }.items()
    for dtype in (np.float32, np.float16, ml_dtypes.bfloat16)
}


def _check(name: str, device: mg.Device) -> None:
    compare(*MODELS[name](), device)


def model_cases() -> dict[str, Case]:
    return {name: partial(_check, name) for name in MODELS}
