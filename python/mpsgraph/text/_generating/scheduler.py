"""Continuous batching: sequences join when there is room, decode together, and leave when they end.

There is no thread of its own. A caller that needs a token runs the next step for all, while others wait.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg

from .pages import PagePool
from .programs import CHUNK_LENGTHS, SPARE_PAGE, Launch, Programs, batch_size, next_chunk
from .sampling import Sampling, sampling_feeds, shared_sampler
from .step import PAGE_SIZE
from .text_stream import TextStream


@dataclass(eq=False)
class Request:
    """One sequence. Its `tokens` grow from the prompt up to `limit`. The cache has `computed` of them."""

    tokens: list[int]
    limit: int
    sampling: Sampling
    end_tokens: frozenset[int]
    text: TextStream
    finish_reason: str | None = None
    is_cancelled: bool = False
    pages: list[int] = field(default_factory=list)
    computed: int = 0
    reused: int = 0
    prompt_length: int = field(init=False)

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)

    def append(self, token: int) -> None:
        self.tokens.append(token)
        is_stopped = token in self.end_tokens or self.text.add(token)
        if is_stopped or len(self.tokens) == self.limit:
            self.finish_reason = "stop" if self.text.finish() or is_stopped else "length"


class Scheduler:
    def __init__(self, programs: Programs, max_sequences: int) -> None:
        self._programs, self._max_sequences = programs, max_sequences
        self._pool = PagePool(range(SPARE_PAGE + 1, programs.layout.pages))
        self._waiting: deque[Request] = deque()
        self._running: list[Request] = []
        # The decoding step that a GPU was given before the last one's tokens were read, and its sequences.
        self._ahead: tuple[Launch, list[Request]] | None = None
        self._prefilled = 0  # tokens, since the last decoding step
        self._turns = threading.Condition()
        self._is_busy = self._is_closed = False

    def submit(self, requests: Iterable[Request]) -> None:
        self._waiting.extend(requests)

    def run_until(self, is_done: Callable[[], object]) -> None:
        while not is_done():
            with self._turn(unless=is_done) as is_mine:
                if is_mine:
                    self._check_open()
                    self._step()

    def cancel(self, requests: Iterable[Request]) -> None:
        """This may run in a finaliser, so it never waits: during a step, the next one frees the pages."""
        for request in requests:
            request.is_cancelled = True
        with self._turn(unless=lambda: self._is_busy) as is_mine:
            if is_mine:
                self._retire()

    def pages(self) -> tuple[int, int]:
        """How many are in use, and how many there are."""
        with self._turn():
            self._retire()
            return self._pool.in_use, self._pool.size

    def logits(self, tokens: list[int], vocabulary: int) -> NDArray[np.float32]:
        rows = np.empty((len(tokens), vocabulary), np.float32)
        with self._turn():
            self._check_open()
            self._retire()
            while not (granted := self._pool.acquire((), len(tokens))):
                self._step()
            try:
                done = 0
                while done < len(tokens):
                    count, padded = next_chunk(len(tokens) - done)
                    feeds = self._programs.chunk_feeds(tokens[done : done + count], done, granted[0], padded)
                    rows[done : done + count] = self._programs.launch(None, feeds).wait().numpy()[-count:]
                    done += count
            finally:
                self._pool.release(granted[0])
        return rows

    def warm_up(self, sampling: Sampling, context: int) -> None:
        """Runs each shape of step once, on the spare page."""
        programs, spare = self._programs, [SPARE_PAGE]
        lengths = {next_chunk(count)[1] for count in range(1, min(context, CHUNK_LENGTHS[-1]) + 1)}
        batches = {batch_size(count) for count in range(1, self._max_sequences + 1)}
        steps = [programs.chunk_feeds([0], 0, spare, length) for length in sorted(lengths)]
        steps += [programs.decoding_feeds([0] * n, [0] * n, [spare] * n) for n in sorted(batches)]
        with self._turn():
            self._check_open()
            for feeds in steps:
                if sampling.sampler.draws:
                    batch = len(feeds["pages"])
                    feeds |= sampling_feeds([sampling] * batch, [0] * batch)
                programs.launch(sampling.sampler, feeds).wait()

    def close(self) -> None:
        with self._turn():
            self._is_closed, self._ahead = True, None
            self._programs.close()

    @contextmanager
    def _turn(self, unless: Callable[[], object] = bool) -> Iterator[bool]:
        """Waits until nobody else is at work, or until there is no need to. Says which."""
        is_mine = False
        try:
            with self._turns:
                self._turns.wait_for(lambda: not self._is_busy or unless())
                if not self._is_busy and not unless():
                    self._is_busy = is_mine = True
            yield is_mine
        finally:
            if is_mine:
                with self._turns:
                    self._is_busy = False
                    self._turns.notify_all()

    def _check_open(self) -> None:
        if self._is_closed:
            raise mg.Error("the generator is closed")

    def _step(self) -> None:
        """A failed step changes no sequence, so it can be run again."""
        self._retire()
        reading = next((request for request in self._running if _is_reading(request)), None) or self._admit()
        decoding = [request for request in self._running if not _is_reading(request)]
        # Long prompts take turns with the sequences that are under way.
        if reading and not (decoding and self._prefilled >= CHUNK_LENGTHS[-1]):
            self._prefill(reading)
        elif decoding:
            self._prefilled = 0
            self._decode(decoding)
        self._retire()

    def _admit(self) -> Request | None:
        """A sequence gets all the pages that it may need at once, so one that has started can always end."""
        while self._waiting and self._waiting[0].is_cancelled:
            self._waiting.popleft()
        if not self._waiting or len(self._running) == self._max_sequences:
            return None
        request = self._waiting[0]
        # The prompt's last token is always computed, for its logits. The completion's last never is.
        if not (granted := self._pool.acquire(request.tokens[:-1], request.limit - 1)):
            return None
        request.pages, request.computed = granted
        request.reused = request.computed
        self._running.append(self._waiting.popleft())
        return request

    def _retire(self) -> None:
        for request in [
            request for request in self._running if request.finish_reason or request.is_cancelled
        ]:
            self._running.remove(request)
            self._pool.remember(request.pages, request.tokens[: request.computed])
            self._pool.release(request.pages)

    def _prefill(self, request: Request) -> None:
        start = request.computed
        count, padded = next_chunk(request.prompt_length - start)
        feeds = self._programs.chunk_feeds(
            request.tokens[start : start + count], start, request.pages, padded
        )
        if request.sampling.sampler.draws:
            feeds |= sampling_feeds([request.sampling], [0])
        token = self._programs.launch(request.sampling.sampler, feeds).wait().item()
        request.computed += count
        if request.computed == request.prompt_length:
            request.append(token)
        self._prefilled += padded
        self._pool.remember(request.pages, request.tokens[: request.computed // PAGE_SIZE * PAGE_SIZE])

    def _decode(self, decoding: list[Request]) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead and any(request in decoding for request in ahead[1]):
            launch, batch = ahead
        else:
            launch, batch = self._launch(decoding, None), decoding
        following = None
        if launch.commands and batch == decoding and all(len(r.tokens) + 1 < r.limit for r in batch):
            following = self._launch(batch, launch.result), batch
        # The result also has rows for padding, and perhaps for sequences that have ended since.
        for request, (token,) in zip(batch, launch.wait().tolist(), strict=False):
            if request in decoding:
                request.computed += 1
                request.append(token)
        self._ahead = following

    def _launch(self, batch: list[Request], unread: mg.TensorData | None) -> Launch:
        """Decodes each sequence's last token, or else the `unread` one that will follow it."""
        positions = [request.computed + (unread is not None) for request in batch]
        tokens = [request.tokens[-1] for request in batch] if unread is None else unread
        feeds = self._programs.decoding_feeds(tokens, positions, [request.pages for request in batch])
        samplings = [request.sampling for request in batch]
        sampler = shared_sampler(samplings)
        if sampler.draws:
            padding = len(feeds["pages"]) - len(batch)
            indices = [at + 1 - request.prompt_length for at, request in zip(positions, batch, strict=True)]
            feeds |= sampling_feeds(samplings + samplings[:1] * padding, indices + [0] * padding)
        return self._programs.launch(sampler, feeds)


def _is_reading(request: Request) -> bool:
    return request.computed < request.prompt_length
