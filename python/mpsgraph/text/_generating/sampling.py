"""Choosing the next token on the device.

A draw is the argmax of the logits plus Gumbel noise. The noise is a hash of the seed, the token's number in
the completion and each candidate, so a draw depends neither on the rest of the batch nor on the device.
"""

from __future__ import annotations

import hashlib
import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg

from .settings import Settings

# `top_k` is data. A program ranks one of these numbers of candidates, or else the whole vocabulary.
_RANKED_COUNTS = (64, 256, 1024)
# For top_p alone, nothing is sorted: the result is the first of a few draws that top_p would keep. They all
# miss with a chance under (1 - top_p) ** _TRIES, which from this top_p on is finer than the noise's 23 bits.
_TRIES = 16
_LEAST_TRIED_TOP_P = 0.65
# Below this, dividing logits by it could overflow, and the draw is the greedy one anyway.
_LEAST_TEMPERATURE = 1e-6


class Sampler(NamedTuple):
    """What a program must be able to do."""

    draws: bool = False
    has_min_p: bool = False
    tries: bool = False
    ranked: int = 0


class _Row(NamedTuple):
    """One sequence's settings, as a program takes them. Infinity turns top_p off, as a sum may pass 1."""

    sharpness: float
    noise_weight: float
    log_min_p: float
    top_k: int
    top_p: float = math.inf
    tried_top_p: float = math.inf


@dataclass(frozen=True)
class Sampling:
    sampler: Sampler
    seed: bytes
    row: _Row

    def key(self, index: int) -> int:
        """The 32 random bits for the completion's token of this number."""
        digest = hashlib.blake2b(self.seed + index.to_bytes(4, "little"), digest_size=4).digest()
        return int.from_bytes(digest, "little")


def sampling_for(settings: Settings, vocabulary: int) -> Sampling:
    top_k = min(settings.top_k or vocabulary, vocabulary)
    if settings.temperature < _LEAST_TEMPERATURE or top_k == 1 or settings.top_p == 0:
        return Sampling(Sampler(), b"", _Row(1, 0, -math.inf, vocabulary))
    row = _Row(1 / settings.temperature, 1, math.log(settings.min_p) if settings.min_p else -math.inf, top_k)
    sampler = Sampler(draws=True, has_min_p=settings.min_p > 0)
    if top_k == vocabulary and _LEAST_TRIED_TOP_P <= settings.top_p < 1:
        row, sampler = row._replace(tried_top_p=settings.top_p), sampler._replace(tries=True)
    elif top_k < vocabulary or settings.top_p < 1:
        ranked = min(count for count in (*_RANKED_COUNTS, vocabulary) if count >= top_k)
        sampler = sampler._replace(has_min_p=True, ranked=ranked)
        row = row._replace(top_p=settings.top_p) if settings.top_p < 1 else row
    seed = secrets.randbits(64) if settings.seed is None else settings.seed
    return Sampling(sampler, b"%x" % seed, row)


def shared_sampler(samplings: Sequence[Sampling]) -> Sampler:
    return Sampler(*map(max, zip(*(sampling.sampler for sampling in samplings), strict=True)))


def sampling_feeds(samplings: Sequence[Sampling], indices: Sequence[int]) -> dict[str, NDArray[Any]]:
    """The inputs of a sampler that draws, for the tokens of these numbers."""
    keys = [[sampling.key(index)] for sampling, index in zip(samplings, indices, strict=True)]
    return {
        "sampling": np.array([sampling.row for sampling in samplings], np.float32),
        "noise_keys": np.array(keys, np.uint32),
    }


def choose(logits: mg.Tensor, sampler: Sampler, vocabulary: int) -> mg.Tensor:
    """From [batch, vocabulary] to [batch, 1]. As in transformers, top_k comes before top_p and min_p."""
    if not sampler.draws:
        return mg.argmax(logits, axis=-1, keepdims=True)
    settings = logits.graph.placeholder(("batch", len(_Row._fields)), mg.float32, "sampling")
    keys = logits.graph.placeholder(("batch", 1), mg.uint32, "noise_keys")
    sharpness, noise_weight, log_min_p, top_k, top_p, tried_top_p = mg.unstack(settings[:, :, None], axis=1)
    scores = logits * sharpness
    noisy = scores + noise_weight * _gumbel_noise(keys, vocabulary)
    highest = mg.max(logits, axis=-1, keepdims=True) * sharpness
    if sampler.ranked:
        best = mg.top_k(logits, sampler.ranked).values * sharpness
        floor = mg.maximum(best[:, :1] + log_min_p, _lowest_kept(best, top_k, top_p, vocabulary))
        noisy = mg.where(scores < floor, -math.inf, noisy)
    elif sampler.has_min_p:
        noisy = mg.where(scores < highest + log_min_p, -math.inf, noisy)
    if not sampler.tries:
        return mg.argmax(noisy, axis=-1, keepdims=True)
    draws = mg.top_k(noisy, min(_TRIES, vocabulary)).indices
    weights = mg.exp(scores - highest)
    is_likelier = logits[:, None] > mg.take_along_axis(logits, draws)[:, :, None]
    before = mg.sum(mg.where(is_likelier, weights[:, None], 0), axis=-1)
    is_kept = before < tried_top_p * mg.sum(weights, axis=-1, keepdims=True)
    return mg.take_along_axis(draws, mg.argmax(is_kept.astype(mg.float32), axis=-1, keepdims=True))


def _lowest_kept(best: mg.Tensor, top_k: mg.Tensor, top_p: mg.Tensor, vocabulary: int) -> mg.Tensor:
    """The lowest of the sorted scores that passes both filters."""
    in_top_k = best.graph.arange(mg.shape(best)[1]).astype(mg.float32) < top_k
    weights = mg.where(in_top_k, mg.exp(best - best[:, :1]), 0)
    totals = mg.cumulative_sum(weights, axis=-1)
    is_kept = in_top_k & (totals - weights < top_p * totals[:, -1:])
    lowest = mg.min(mg.where(is_kept, best, best[:, :1]), axis=-1, keepdims=True)
    # A sequence with neither filter may share the batch.
    return mg.where((top_k >= vocabulary) & (top_p > 1), -math.inf, lowest)


def _gumbel_noise(keys: mg.Tensor, vocabulary: int) -> mg.Tensor:
    candidates = np.random.PCG64(0).random_raw(vocabulary).astype(np.uint32)
    bits = keys ^ candidates
    # The multipliers of MurmurHash3's finaliser.
    bits = bits * 0x85EBCA6B
    bits = (bits ^ (bits >> 15)) * 0xC2B2AE35
    # Float32 holds these 23 bits and a half exactly, so the result is neither 0 nor 1.
    uniform = ((bits >> 9).astype(mg.float32) + 0.5) * 2.0**-23
    return -mg.log(-mg.log(uniform))
