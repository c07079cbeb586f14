"""`Generator`, and the `Completion` that it returns."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph._memory import reporting_memory

from .loading import open_model
from .options import cache_layout, check_options, checked_context, resolve_options
from .programs import Programs
from .prompts import Prompt, is_chat
from .sampling import sampling_for
from .scheduler import Request, Scheduler
from .settings import Settings, checked_integer
from .step import PAGE_SIZE
from .text_stream import TextStream

_DEFAULT_SEQUENCES = 16
_MAX_SEQUENCES = 1024


@dataclass(frozen=True)
class Completion:
    """What followed a prompt.

    `tokens` are the new ones, with the end token or the stop string that `text` leaves out.
    `finish_reason` is "stop" after either of those, or "length" at `max_tokens` or the end of the context.
    Of the `prompt_tokens`, `cached_tokens` were in the cache already.
    """

    text: str
    tokens: list[int]
    finish_reason: str
    prompt_tokens: int = 0
    cached_tokens: int = 0


class CacheUsage(NamedTuple):
    """The tokens of the cache that unfinished sequences have reserved, and all that it has room for."""

    reserved: int
    capacity: int


class Generator:
    """Generates text with a Llama, Mistral, Qwen2, Qwen3 or Gemma 3 model.

    `model` is a repository on the hub, a folder or a GGUF file. A sequence has at most `context` tokens.
    Up to `max_sequences` are decoded together, from any threads, and share a cache of `cache_tokens`.

    The options are those of `mg.compile`, but `precision` and `activations` default to "auto": the
    checkpoint's own precision, and 8-bit activations with quantised weights, where those are faster.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        context: int | None = None,
        max_sequences: int | None = None,
        cache_tokens: int | None = None,
        **options: Any,
    ) -> None:
        device = check_options(options)
        sequences = _DEFAULT_SEQUENCES if max_sequences is None else max_sequences
        if (sequences := checked_integer("max_sequences", sequences, 1)) > _MAX_SEQUENCES:
            raise mg.Error(f"max_sequences must be at most {_MAX_SEQUENCES}, not {sequences}")
        network, self._vocabulary = open_model(model)
        self._device, self._size = device, network.vocabulary
        self._context = checked_context(network, context)
        self._end_tokens = frozenset(network.checkpoint.end_tokens + self._vocabulary.end_tokens())
        options, cache_dtype = resolve_options(network, device, options)
        layout = cache_layout(network, cache_dtype, self._context, sequences, cache_tokens)
        self._scheduler = Scheduler(Programs(network, layout, options), sequences)

    @property
    def device(self) -> mg.Device:
        """The device that it runs on."""
        return self._device

    @property
    def context(self) -> int:
        """The most tokens that a sequence may have."""
        return self._context

    @property
    def chat_template(self) -> str | None:
        """The model's template for chat messages, if it has one."""
        return self._vocabulary.template or None

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int = 256,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
        ignore_eos: bool = False,
    ) -> Completion:
        """Continues a string or a list of token ids, or answers a list of chat messages.

        At a `temperature` of 0 it takes the likeliest token each time. It ends at the model's end token
        unless `ignore_eos`, at any string of `stop`, or after `max_tokens`.
        """
        settings = Settings(max_tokens, temperature, top_k, top_p, min_p, seed, stop, ignore_eos)
        return self._complete([prompt], settings)[0]

    def generate_many(self, prompts: Iterable[Prompt], **settings: Any) -> list[Completion]:
        """What `generate` gives for each prompt, in order, but decoded in batches."""
        if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
            raise mg.DTypeError(f"generate_many takes a list of prompts, not {type(prompts).__name__}")
        return self._complete(prompts, Settings.named(settings))

    def stream(self, prompt: Prompt, **settings: Any) -> Iterator[str]:
        """Yields the text of `generate` in pieces. Closing or dropping the iterator cancels the rest."""
        return self._pieces(self._request(prompt, Settings.named(settings)))

    @reporting_memory
    def logits(self, ids: Prompt) -> NDArray[np.float32]:
        """The scores of each token that may follow, with one row for each position."""
        return self._scheduler.logits(self.tokenize(ids), self._size)

    def tokenize(self, prompt: Prompt, **variables: Any) -> list[int]:
        """A prompt's token ids. The chat template gets `variables`, such as `tools` or `enable_thinking`."""
        return self._vocabulary.encode(prompt, self._context, self._size, variables)

    def warmup(self, **settings: Any) -> None:
        """Compiles all that `generate` can need with these settings, so that no call waits for a compiler."""
        self._scheduler.warm_up(sampling_for(Settings.named(settings), self._size), self._context)

    def cache_usage(self) -> CacheUsage:
        """How much of the cache is taken."""
        return CacheUsage(*(pages * PAGE_SIZE for pages in self._scheduler.pages()))

    def close(self) -> None:
        """Frees the programs and the cache. Later calls raise. Leaving a `with` block closes it too."""
        self._scheduler.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise mg.UnsupportedError("a Generator cannot be pickled; make one in each process")

    def _request(self, prompt: Prompt, settings: Settings) -> Request:
        tokens = self.tokenize(prompt)
        # An answer starts afresh, while a continuation may start with a space.
        text = TextStream(self._vocabulary.decode, () if is_chat(prompt) else tokens, settings.stop)
        # The last token is never fed back, so it needs no room in the context.
        limit = min(len(tokens) + settings.max_tokens, self._context + 1)
        end_tokens = frozenset() if settings.ignore_eos else self._end_tokens
        finish_reason = None if settings.max_tokens else "length"
        return Request(tokens, limit, sampling_for(settings, self._size), end_tokens, text, finish_reason)

    def _complete(self, prompts: Iterable[Prompt], settings: Settings) -> list[Completion]:
        requests = [self._request(prompt, settings) for prompt in prompts]
        unfinished = deque(request for request in requests if not request.finish_reason)
        try:
            self._scheduler.submit(unfinished)
            while unfinished:
                self._scheduler.run_until(lambda: unfinished[0].finish_reason)
                unfinished.popleft()
        finally:
            self._scheduler.cancel(unfinished)
        return [_completion(request) for request in requests]

    def _pieces(self, request: Request) -> Iterator[str]:
        pieces, given = request.text.pieces, 0
        try:
            self._scheduler.submit([] if request.finish_reason else [request])
            while True:
                self._scheduler.run_until(lambda: len(pieces) > given or request.finish_reason)  # noqa: B023
                if len(pieces) == given:
                    return
                yield pieces[given]
                given += 1
        finally:
            self._scheduler.cancel([request])


def _completion(request: Request) -> Completion:
    assert request.finish_reason
    text, tokens = "".join(request.text.pieces), request.tokens[request.prompt_length :]
    return Completion(text, tokens, request.finish_reason, request.prompt_length, request.reused)
