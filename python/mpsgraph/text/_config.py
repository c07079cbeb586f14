"""A model's settings, checked as they are read."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mpsgraph as mg

# Far above any model's sizes, and low enough that a damaged one allocates little.
_MAX_COUNT = 1 << 24


@dataclass(frozen=True)
class Config:
    """The values of a file such as `config.json`. A null counts as absent. `origin` is for messages."""

    values: Mapping[str, Any]
    origin: str

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        value: int = self._typed(key, default, (int,), "a whole number")
        if not least <= value <= _MAX_COUNT:
            raise self.invalid(key, f"from {least} to {_MAX_COUNT}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self._typed(key, default, (int, float), "a number")
        if not 0 < value < 2.0**127:
            raise self.invalid(key, "a positive number")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._typed(key, default, (bool,), "true or false"))

    def text(self, key: str, default: str | None = None) -> str:
        return str(self._typed(key, default, (str,), "a string"))

    def items(self, key: str, *kinds: type) -> list[Any]:
        """A list of items of these types, which is empty if absent. One item may stand for a list of it."""
        value = self.values.get(key)
        values = [] if value is None else value if isinstance(value, list) else [value]
        if not set(map(type, values)) <= set(kinds):
            raise self.invalid(key, f"a list of {kinds[0].__name__}")
        return values

    def section(self, key: str) -> Config:
        """A nested object, which is empty if absent."""
        return Config(self._typed(key, {}, (dict,), "an object"), f"{self.origin}: {key}")

    def with_defaults(self, **defaults: Any) -> Config:
        return Config(defaults | dict(self.values), self.origin)

    def invalid(self, key: str, wanted: str) -> mg.FormatError:
        return mg.FormatError(
            f"{self.origin}: {key} must be {wanted}, not {reprlib.repr(self.values.get(key))}"
        )

    def _typed(self, key: str, default: Any, kinds: tuple[type, ...], wanted: str) -> Any:
        if key not in self:
            if default is None:
                raise mg.FormatError(f"{self.origin} has no {key}")
            return default
        if type(self.values[key]) not in kinds:
            raise self.invalid(key, wanted)
        return self.values[key]
