"""The graph of one step: some tokens of some sequences go through a model, and into its cache."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import mpsgraph as mg

from .checkpoint import Checkpoint
from .rotary import Rotary

PAGE_SIZE = 32


@dataclass(frozen=True)
class CacheLayout:
    pages: int
    pages_per_sequence: int
    dtype: mg.DType


class Step:
    """The layers that a model family is written in. Activations have one row for each token.

    The inputs are `tokens` and their `positions`, of [batch, length]; `slots`, the row of the cache for each
    token; and each sequence's `pages`. A token at position -1 is padding, and sees nothing.
    """

    def __init__(self, checkpoint: Checkpoint, layout: CacheLayout) -> None:
        self.graph = graph = mg.Graph()
        self._checkpoint, self._layout = checkpoint, layout
        self._tokens = graph.placeholder(("batch", "length"), mg.int64, "tokens")
        self._positions = graph.placeholder(("batch", "length"), mg.int64, "positions")
        self._slots = graph.placeholder(("batch", "length"), mg.int64, "slots").reshape((-1, 1))
        self._pages = graph.placeholder(("batch", layout.pages_per_sequence), mg.int64, "pages")
        self._batch, self._length = mg.unstack(mg.shape(self._tokens))
        self._ends = self._positions + 1
        self._angles: dict[Rotary, tuple[mg.Tensor, mg.Tensor]] = {}
        # The caches as this step leaves them, by the names of their inputs.
        self.caches: dict[str, mg.Tensor] = {}

    def embed(self, name: str, vocabulary: int, width: int) -> mg.Tensor:
        table = self._checkpoint.weight(f"{name}.weight", vocabulary, width).add_to(self.graph)
        return mg.nn.embedding(self._tokens.reshape((-1,)), table).astype(mg.float32)

    def linear(self, x: mg.Tensor, name: str, outputs: int) -> mg.Tensor:
        """With a bias if the checkpoint has one."""
        has_bias = f"{name}.bias" in self._checkpoint.weights
        bias = self._weight(f"{name}.bias", outputs) if has_bias else None
        return mg.nn.linear(x, self._weight(f"{name}.weight", outputs, _features(x)), bias)

    def norm(self, x: mg.Tensor, name: str, epsilon: float, offset: float = 0) -> mg.Tensor:
        """RMS norm, whose scale is the weight plus `offset`."""
        scale = self._weight(f"{name}.weight", _features(x))
        return mg.nn.rms_norm(x, (_features(x),), scale + offset if offset else scale, epsilon)

    def rotate(self, heads: mg.Tensor, rotary: Rotary, interleaved: bool) -> mg.Tensor:
        """Gives [tokens, heads, features] their positions."""
        if rotary not in self._angles:
            positions = self._positions.reshape((-1, 1, 1)).astype(mg.float32)
            angles = positions * rotary.frequencies.astype(np.float32)
            self._angles[rotary] = mg.cos(angles) * rotary.magnitude, mg.sin(angles) * rotary.magnitude
        turned = mg.nn.rotary_embedding(heads[:, :, None], *self._angles[rotary], interleaved=interleaved)
        return mg.squeeze(turned, 2)

    def attend(
        self, name: str, query: mg.Tensor, key: mg.Tensor, value: mg.Tensor, scale: float, window: int | None
    ) -> mg.Tensor:
        """Causal attention of [tokens, heads, features] over the cache, which the keys and values join."""
        heads, features = _features(query, 1), _features(query)
        mixed = mg.nn.cached_attention(
            mg.permute_dims(query.reshape((self._batch, self._length, heads, features)), (0, 2, 1, 3)),
            self._cached(f"{name}.keys", key),
            self._cached(f"{name}.values", value),
            starts=self._ends - window if window else 0,
            ends=self._ends,
            pages=self._pages,
            scale=scale,
        )
        return mg.permute_dims(mixed, (0, 2, 1, 3)).reshape((-1, heads * features))

    def last_tokens(self, x: mg.Tensor) -> mg.Tensor:
        """One row for each sequence. Padding comes first, so the last row is always a real token's."""
        return x.reshape((self._batch, self._length, _features(x)))[:, -1:].reshape((-1, _features(x)))

    def _cached(self, name: str, rows: mg.Tensor) -> mg.Tensor:
        pages, row = self._layout.pages, (_features(rows, 1), _features(rows))
        cache = self.graph.placeholder((pages * PAGE_SIZE, *row), self._layout.dtype, name)
        self.caches[name] = mg.scatter_nd(cache, self._slots, rows.astype(cache.dtype))
        return mg.permute_dims(self.caches[name].reshape((pages, PAGE_SIZE, *row)), (0, 2, 1, 3))

    def _weight(self, name: str, *shape: int) -> mg.Tensor:
        return self._checkpoint.weight(name, *shape).add_to(self.graph).astype(mg.float32)


def _features(x: mg.Tensor, axis: int = -1) -> int:
    extent = x.shape[axis]
    assert isinstance(extent, int)
    return extent
