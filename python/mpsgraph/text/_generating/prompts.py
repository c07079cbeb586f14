"""From text, chat messages or token ids to a checked list of ids."""

from __future__ import annotations

import copy
import re
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg

from .chat_template import ChatTemplate

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Sequence[int] | NDArray[np.integer[Any]]

# No text holds these, by design or by chance. Digits survive filters such as `tojson` and `upper`.
_BREAK, _STAND_IN = (str(secrets.randbits(128)) for _ in range(2))
# No tokenizer averages more on real text, so longer text is measured against the longest token.
_USUAL_CHARACTERS_PER_TOKEN = 8


class Vocabulary:
    """A model's tokenizer and chat template, either of which it may lack."""

    def __init__(
        self, name: str, tokenizer: Tokenizer | None, template: str, named_tokens: Mapping[str, str]
    ) -> None:
        self._name, self._given_tokenizer, self._named_tokens = name, tokenizer, named_tokens
        self.template = template

    def end_tokens(self) -> list[int]:
        end = self._given_tokenizer and self._named_tokens.get("eos_token")
        return [index] if end and (index := self._tokenizer.token_to_id(end)) is not None else []

    def decode(self, tokens: list[int]) -> str:
        """Without special tokens. A model with no tokenizer has no text."""
        return str(self._given_tokenizer.decode(tokens)) if self._given_tokenizer else ""

    def encode(self, prompt: Prompt, context: int, size: int, variables: Mapping[str, Any]) -> list[int]:
        """`size` is the number of ids that the model has, and `variables` are for the chat template."""
        if isinstance(prompt, str):
            self._check_characters(len(prompt), context)
            prompt = _encode(self._tokenizer, prompt, add_special_tokens=True)
        elif is_chat(prompt):
            prompt = self._encode_chat(prompt, context, variables)
        elif (
            isinstance(prompt, bytes | Mapping)
            or not hasattr(prompt, "__len__")
            or not getattr(prompt, "ndim", 1)
        ):
            raise mg.DTypeError(
                f"a prompt is a string, or a list of chat messages or token ids, not {type(prompt).__name__}"
            )
        if len(prompt) > context:
            raise _too_long(f"{len(prompt)} tokens", context)
        if len(prompt) == 0:
            raise mg.ShapeError("the prompt is empty")
        ids = prompt.tolist() if hasattr(prompt, "tolist") else prompt
        for token in ids:
            if isinstance(token, bool) or not isinstance(token, int | np.integer):
                raise mg.DTypeError(f"a token id is an integer, not {type(token).__name__}")
            if not 0 <= token < size:
                raise mg.BoundsError(f"the token id {token} is outside the model's {size} tokens")
        return [int(token) for token in ids]  # type: ignore[arg-type]

    def _encode_chat(self, messages: Any, context: int, variables: Mapping[str, Any]) -> list[int]:
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None, **self._named_tokens}
        messages = [self._protected_message(message) for message in messages]
        given = {name: _protected(value, self._controls) for name, value in variables.items()}
        parts, length = [], 0
        for part in self._chat_template.render({**defaults, **given, "messages": messages}):
            parts.append(part)
            length += len(part) - part.count(_BREAK) * len(_BREAK)
            self._check_characters(length, context)
        text = "".join(parts)
        if _BREAK not in text:
            return _encode(self._tokenizer, text)
        # What is still a whole control token came from the template. It goes round the tokenizer.
        controls = (self._tokenizer.token_to_id(token) or 0 for token in self._controls.findall(text))
        plain = _encode(self._plain_tokenizer, self._controls.sub(_STAND_IN, text).replace(_BREAK, ""))
        stand_in = self._plain_tokenizer.token_to_id(_STAND_IN)
        return [next(controls) if token == stand_in else token for token in plain]

    def _protected_message(self, message: object) -> Any:
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise mg.DTypeError('a chat message is a dict such as {"role": "user", "content": "Hello"}')
        content = message.get("content")
        if isinstance(content, list) and all(_is_text_part(part) for part in content):
            content = "".join(part["text"] for part in content)
        if not isinstance(content, str) and not (content is None and "tool_calls" in message):
            raise mg.DTypeError(f"a message's content must be text, not {type(content).__name__}")
        # Templates look for tags such as </think> in what the model said earlier.
        controls = self._special_tokens if message["role"] == "assistant" else self._controls
        return _protected({**message, "content": content or ""}, controls)

    def _check_characters(self, count: int, context: int) -> None:
        if count > context * _USUAL_CHARACTERS_PER_TOKEN and count > context * self._longest_token:
            raise _too_long(f"at least {count} characters", context)

    @property
    def _tokenizer(self) -> Tokenizer:
        if self._given_tokenizer is None:
            raise mg.FormatError(
                f"{self._name} has no tokenizer (tokenizer.json), so a prompt must be token ids"
            )
        return self._given_tokenizer

    @cached_property
    def _chat_template(self) -> ChatTemplate:
        if not self.template:
            raise mg.UnsupportedError(f"{self._name} has no chat template; give the prompt as a string")
        return ChatTemplate(self.template, self._name)

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, self._tokenizer.get_vocab()), default=1)

    @cached_property
    def _special_tokens(self) -> re.Pattern[str]:
        added = self._tokenizer.get_added_tokens_decoder().values()
        return _any_of([token.content for token in added if token.special])

    @cached_property
    def _control_texts(self) -> list[str]:
        """The special tokens, and the tags that the template uses, which some models do not call special."""
        return [
            token.content
            for token in self._tokenizer.get_added_tokens_decoder().values()
            if token.special or (token.content.startswith(("<", "[")) and token.content in self.template)
        ]

    @cached_property
    def _controls(self) -> re.Pattern[str]:
        return _any_of(self._control_texts)

    @cached_property
    def _plain_tokenizer(self) -> Tokenizer:
        """One that reads control tokens as text."""
        from tokenizers import AddedToken

        tokenizer = copy.deepcopy(self._tokenizer)
        tokenizer.add_special_tokens(self._control_texts)
        tokenizer.add_tokens([AddedToken(_STAND_IN, normalized=False)])
        tokenizer.encode_special_tokens = True
        return tokenizer


def is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def _any_of(texts: list[str]) -> re.Pattern[str]:
    """The longest match wins, as in the tokenizer. A token of one character cannot be told from text."""
    options = sorted((text for text in texts if len(text) > 1), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, options)) or "(?!)")


def _protected(value: Any, controls: re.Pattern[str]) -> Any:
    """The value, with a break inside each control token in its strings."""
    if isinstance(value, str):
        return re.sub(f"(?={controls.pattern}).", lambda first: first[0] + _BREAK, value, flags=re.DOTALL)
    if isinstance(value, Mapping):
        return {_protected(key, controls): _protected(item, controls) for key, item in value.items()}
    return [_protected(item, controls) for item in value] if isinstance(value, list | tuple) else value


def _encode(tokenizer: Tokenizer, text: str, add_special_tokens: bool = False) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise mg.FormatError(f"the prompt is not valid Unicode: it holds {text[error.start]!r}") from None
    return list(tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


def _too_long(size: str, context: int) -> mg.Error:
    return mg.ShapeError(
        f"the prompt has {size}, but the context is {context} tokens; see the option `context`"
    )
