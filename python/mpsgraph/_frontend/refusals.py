"""What an importer cannot convert. It goes on after each such node, so that one error lists them all."""

from __future__ import annotations

from mpsgraph import UnsupportedError


class Refused:
    """Stands for the results of a refused node, so that the walk can go on to find the others."""


class AlreadyRefusedError(Exception):
    """Unwinds from a node or a body that needs the results of a refused node."""


class Refusals:
    """The refused parts of one model, grouped by reason. It is true once it holds any."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, place: str, reason: str | UnsupportedError) -> None:
        self._places.setdefault(str(reason), {})[place] = None

    def raise_if_any(self, model: str) -> None:
        if self:
            lines = [f"  {', '.join(places)}: {reason}" for reason, places in self._places.items()]
            raise UnsupportedError("\n".join([f"{model} uses what mpsgraph does not support:", *lines]))
