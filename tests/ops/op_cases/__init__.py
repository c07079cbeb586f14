"""The one list of op cases, which every device must pass."""

from . import arithmetic, cached_attention, composed_layers, layers, layout, primitives, signals
from .case import Case

CASES: list[Case] = [
    *arithmetic.CASES,
    *layout.CASES,
    *layers.CASES,
    *cached_attention.CASES,
    *composed_layers.CASES,
    *primitives.CASES,
    *signals.CASES,
]
