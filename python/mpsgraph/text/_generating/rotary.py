"""The frequencies of rotary position embeddings, and the scalings that lengthen a model's context."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg

from .._config import Config


@dataclass(frozen=True, eq=False)
class Rotary:
    """Each pair of features turns by its frequency for each position, and is multiplied by `magnitude`."""

    frequencies: NDArray[np.float64]
    magnitude: float = 1.0
    # The context that the scaling was made for, which may be more than the model's settings give.
    context: int = 0


def rotary_of(settings: Config, features: int, trained_context: int) -> Rotary:
    """`settings` has `rope_theta` and the keys of a scaling, as transformers names them."""
    base = settings.number("rope_theta", 10_000)
    frequencies = base ** -(np.arange(0, features, 2) / features)
    kind = settings.text("rope_type", settings.text("type", "default"))
    original = settings.count("original_max_position_embeddings", trained_context)
    # A dynamic scaling starts only past the trained context.
    if kind in ("default", "dynamic"):
        return Rotary(frequencies)
    if kind not in ("linear", "llama3", "yarn"):
        raise mg.UnsupportedError(
            f"{settings.origin}: the rotary scaling is {kind!r}, not linear, dynamic, llama3 or yarn"
        )
    factor = settings.number("factor", trained_context / original if kind == "yarn" else None)
    if kind == "linear":
        return Rotary(frequencies / factor)

    def blended(stretch: NDArray[np.float64]) -> NDArray[np.float64]:
        """Slow pairs are stretched by the whole factor, and fast ones not at all."""
        return frequencies * (1 + np.clip(stretch, 0, 1) * (1 / factor - 1))

    if kind == "llama3":
        low, high = settings.number("low_freq_factor"), settings.number("high_freq_factor")
        turns = frequencies * original / (2 * math.pi)
        return Rotary(blended((high - turns) / max(high - low, 1e-9)))
    first, last = _yarn_ramp(settings, features, base, original)
    stretch = (np.arange(features // 2) - first) / (last - first or 0.001)
    return Rotary(blended(stretch), _yarn_magnitude(settings, factor), int(original * factor))


def _yarn_ramp(settings: Config, features: int, base: float, original: int) -> tuple[float, float]:
    """The pairs between which the stretch goes from none to all."""
    if base <= 1:
        raise settings.invalid("rope_theta", "above 1")

    def pair_with(turns: float) -> float:
        return features * math.log(original / (turns * 2 * math.pi)) / (2 * math.log(base))

    first, last = pair_with(settings.number("beta_fast", 32)), pair_with(settings.number("beta_slow", 1))
    if settings.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    return max(first, 0), min(last, features - 1)


def _yarn_magnitude(settings: Config, factor: float) -> float:
    def growth(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    if settings.values.get("mscale") and settings.values.get("mscale_all_dim"):
        default = growth(settings.number("mscale")) / growth(settings.number("mscale_all_dim"))
    else:
        default = growth(1)
    return settings.number("attention_factor", default)
