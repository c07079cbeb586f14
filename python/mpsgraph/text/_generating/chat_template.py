"""A model's chat template, run in Jinja's sandbox with the helpers that transformers gives it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NoReturn

import mpsgraph as mg
from mpsgraph._files import require_extra

# These tags only mark the text that a model is trained on.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


class ChatTemplate:
    def __init__(self, source: str, origin: str) -> None:
        require_extra("text", "jinja2", "a chat template")
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _refuse, "strftime_now": _format_now}
        self._origin = origin
        source = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], source)
        try:
            self._template = environment.from_string(source)
        except Exception as error:  # Jinja's own, or Python's on the code that Jinja writes
            raise mg.FormatError(f"the chat template of {origin} is not valid: {error}") from None

    def render(self, variables: Mapping[str, Any]) -> Iterator[str]:
        """The text in parts, so that the caller can stop at a limit."""
        try:
            yield from self._template.generate(variables)
        except Exception as error:  # a template is a program, and may fail in any way
            raise mg.Error(f"the chat template of {self._origin} failed: {error}") from None


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
