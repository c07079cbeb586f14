"""Turning tokens into text as they arrive."""

from __future__ import annotations

from collections.abc import Callable, Sequence

# What a decoder gives for the bytes of a character that is not yet whole.
_INCOMPLETE = "\ufffd"
_LONGEST_CHARACTER = 4


class TextStream:
    """Collects `pieces` of text. No piece ends inside a character, or holds any part of a stop string.

    A token's text may depend on the one before it, as a leading space does. So new tokens are decoded behind
    those of the last piece, and at first behind the end of `prompt`.
    """

    def __init__(
        self, decode: Callable[[list[int]], str], prompt: Sequence[int], stop: Sequence[str]
    ) -> None:
        self.pieces: list[str] = []
        self._decode, self._stop = decode, stop
        endings = (list(prompt[-count:]) for count in range(1, _LONGEST_CHARACTER + 1))
        self._move_past(next((ending for ending in endings if _INCOMPLETE not in decode(ending)), []))
        self._held = ""

    def add(self, token: int) -> bool:
        """Whether the text has reached a stop string."""
        self._new.append(token)
        text = self._new_text()
        if not text or text.endswith(_INCOMPLETE):
            return False
        self._move_past(self._new)
        return self._release(text, is_last=False)

    def finish(self) -> bool:
        """Releases what was held back, except for a character that was cut off."""
        return self._release(self._new_text().rstrip(_INCOMPLETE) if self._new else "", is_last=True)

    def _move_past(self, tokens: list[int]) -> None:
        self._before, self._before_length = tokens, len(self._decode(tokens))
        self._new: list[int] = []

    def _new_text(self) -> str:
        return self._decode(self._before + self._new)[self._before_length :]

    def _release(self, text: str, is_last: bool) -> bool:
        text = self._held + text
        stops = [found for stop in self._stop if (found := text.find(stop)) >= 0]
        end = min(stops) if stops else len(text) if is_last else self._start_of_possible_stop(text)
        self._held = "" if stops else text[end:]
        if end:
            self.pieces.append(text[:end])
        return bool(stops)

    def _start_of_possible_stop(self, text: str) -> int:
        starts = range(len(text)) if self._stop else ()
        return next((i for i in starts if any(stop.startswith(text[i:]) for stop in self._stop)), len(text))
