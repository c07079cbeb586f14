"""The settings of one call, checked."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import mpsgraph as mg


class Settings:
    """The keyword arguments of `Generator.generate`."""

    def __init__(
        self,
        max_tokens: int = 256,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        seed: int | None = None,
        stop: str | Iterable[str] | None = (),
        ignore_eos: bool = False,
    ) -> None:
        self.max_tokens = checked_integer("max_tokens", max_tokens, 0)
        self.temperature = _checked_real("temperature", temperature, 1e6)
        self.top_k = checked_integer("top_k", top_k, 0)
        self.top_p = _checked_real("top_p", top_p, 1)
        self.min_p = _checked_real("min_p", min_p, 1)
        self.seed = None if seed is None else checked_integer("seed", seed, 0)
        stop = () if stop is None else stop
        self.stop = [stop] if isinstance(stop, str) or not isinstance(stop, Iterable) else list(stop)
        if not all(isinstance(text, str) and text for text in self.stop):
            raise mg.DTypeError("stop must be a string or a list of strings, none of them empty")
        self.ignore_eos = bool(ignore_eos)

    @classmethod
    def named(cls, given: Mapping[str, Any]) -> Settings:
        known = inspect.signature(cls).parameters
        for name in given.keys() - known.keys():
            raise mg.DTypeError(f"there is no setting {name!r}; the settings are {', '.join(known)}")
        return cls(**given)


def checked_integer(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise mg.DTypeError(f"{name} must be an integer, not {type(value).__name__}")
    if int(value) < least:
        raise mg.Error(f"{name} must be at least {least}, not {value}")
    return int(value)


def _checked_real(name: str, value: object, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise mg.DTypeError(f"{name} must be a number, not {type(value).__name__}")
    if value < 0 or not value <= most:
        raise mg.Error(f"{name} must be from 0 to {most:g}, not {value}")
    return float(value)
