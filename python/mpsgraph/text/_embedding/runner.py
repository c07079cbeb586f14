"""Runs the sentences of all callers in shared batches, while the callers tokenise their next ones."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph._core import Started
from mpsgraph._queue import RunQueue

from .backbone import Backbone
from .packing import Sentences, make_batches

Item = TypeVar("Item")
Vectors = NDArray[np.float32]
Tokenize = Callable[[list[str]], Sentences]

# Callers wait while this many requests are unfinished.
_MOST_REQUESTS = 256
# A request starts at about one batch of texts, so that the first results come soon, and then doubles.
_TOKENS_PER_FIRST_TEXT = 64
_TOKENS_PER_TEXT = 4
_CPU_BATCH_TOKENS = 2048
_GPU_BATCH_TOKENS = 16384
_BATCHES_PER_TURN = 8
# A GPU works on these while the host fetches results, or waits for the GIL.
_BATCHES_AHEAD = 4


@dataclass(eq=False)
class _Request:
    sentences: Sentences
    result: Vectors | None = None


@dataclass
class _Line:
    """The requests that wait in one process."""

    waiting: deque[_Request] = field(default_factory=deque)
    room: threading.Semaphore = field(default_factory=partial(threading.Semaphore, _MOST_REQUESTS))
    lock: threading.Lock = field(default_factory=threading.Lock)
    queue: RunQueue[Vectors, Vectors] = field(default_factory=partial(RunQueue, 2))

    def take_with(self, request: _Request, tokens: int) -> list[_Request]:
        """The request, and those next in line up to about that many tokens."""
        with self.lock:
            taken = [request]
            while self.waiting and tokens > 0:
                other = self.waiting.popleft()
                tokens -= len(other.sentences.ids)
                if other is not request:
                    taken.append(other)
            return taken

    def leave(self, request: _Request, _: object) -> None:
        with self.lock, suppress(ValueError):
            self.waiting.remove(request)
        self.room.release()


class Runner:
    def __init__(self, backbone: Backbone, output: mg.Tensor, options: dict[str, Any]) -> None:
        """`output` is [rows, slots, features]."""
        self._backbone = backbone
        # Most slots are empty. With the used ones first, one plain copy fetches them while a GPU computes.
        output = mg.gather_nd(output, backbone.graph.placeholder(("results", 2), mg.int32, "picks"))
        # Batches come in a few sizes already.
        self.executable = backbone.graph.compile({"output": output}, **{"round_shapes": False, **options})
        self._batch_tokens = _CPU_BATCH_TOKENS if self.executable.device.name == "cpu" else _GPU_BATCH_TOKENS
        # By process, because a forked child has none of its parent's threads.
        self._lines: dict[int, _Line] = {}
        features = output.shape[-1]
        self.features = features if isinstance(features, int) else self._run(backbone.tokenize([""])).shape[1]

    def results(self, texts: Iterable[str], tokenize: Tokenize) -> Iterator[Vectors]:
        """The rows for the texts, some at a time and in order. At most two requests are unfinished."""
        pending: deque[Future[Vectors]] = deque()
        try:
            for part in self._parts(texts):
                pending.append(self._submit(part, tokenize))
                if len(pending) > 1:
                    yield pending[0].result()
                    pending.popleft()
            yield from (future.result() for future in pending)
        finally:
            for future in pending:
                future.cancel()

    async def results_async(self, texts: Iterable[str], tokenize: Tokenize) -> list[Vectors]:
        futures: list[asyncio.Future[Vectors]] = []
        try:
            for part in self._parts(texts):
                futures.append(asyncio.wrap_future(await asyncio.to_thread(self._submit, part, tokenize)))
                if len(futures) > 1:
                    await futures[-2]
            return [await future for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def _parts(self, texts: Iterable[str]) -> Iterator[list[str]]:
        source, size, done = iter(texts), self._batch_tokens // _TOKENS_PER_FIRST_TEXT, 0
        while part := list(islice(source, size)):
            for index, text in enumerate(part, done):
                if not (isinstance(text, str) and text.isascii()):  # most texts need no name made
                    check_text(text, f"text {index}")
            yield part
            done += len(part)
            size = min(2 * size, self._batch_tokens // _TOKENS_PER_TEXT)

    def _submit(self, texts: list[str], tokenize: Tokenize) -> Future[Vectors]:
        request = _Request(tokenize(texts))
        line = self._lines.get(os.getpid()) or self._lines.setdefault(os.getpid(), _Line())
        line.room.acquire()
        with line.lock:
            line.waiting.append(request)
        future = line.queue.submit(partial(self._serve, line, request), lambda result: result)
        future.add_done_callback(partial(line.leave, request))
        return future

    def _serve(self, line: _Line, request: _Request) -> Vectors:
        """A request whose turn comes takes the waiting ones along, so their own turns cost nothing."""
        if request.result is not None:
            return request.result
        requests = line.take_with(request, _BATCHES_PER_TURN * self._batch_tokens)
        try:
            vectors = self._run(Sentences.join([each.sentences for each in requests]))
        except mg.Error:
            if len(requests) == 1:
                raise
            # The fault may be another caller's.
            return self._run(request.sentences)
        ends = np.cumsum([len(each.sentences.lengths) for each in requests])
        parts = np.split(vectors, ends[:-1])
        for each, part in zip(requests, parts, strict=True):
            each.result = part
        return parts[0]

    def _run(self, sentences: Sentences) -> Vectors:
        vectors = None
        for members, started in _ahead(self._start_batches(sentences), _BATCHES_AHEAD):
            found = self.executable._finish(started)["output"][: len(members)].numpy()
            if vectors is None:
                vectors = np.empty((len(sentences.lengths), found.shape[1]), np.float32)
            vectors[members] = found
        assert vectors is not None
        return vectors

    def _start_batches(self, sentences: Sentences) -> Iterator[tuple[NDArray[np.intp], Started]]:
        backbone, inputs = self._backbone, self.executable.inputs
        for batch in make_batches(sentences, self._batch_tokens, packs=backbone.packs, widest=backbone.limit):
            feeds = {name: feed for name, feed in backbone.complete(batch.feeds).items() if name in inputs}
            # Not `submit`, whose two further threads would compete for the GIL.
            yield batch.sentences, self.executable._start(feeds, None, None)


def _ahead(items: Iterator[Item], count: int) -> Iterator[Item]:
    """The same items, each once `count` more have been made."""
    made = deque(islice(items, count))
    for item in items:
        made.append(item)
        yield made.popleft()
    yield from made


def check_text(text: object, name: str) -> None:
    if not isinstance(text, str):
        raise mg.DTypeError(f"{name} must be a string, not {type(text).__name__}")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise mg.Error(
                f"{name} has a lone surrogate at {error.start}, so it was decoded wrongly"
            ) from None


def check_texts(texts: object) -> None:
    if not isinstance(texts, Iterable) or isinstance(texts, str | bytes | dict | set):
        raise mg.DTypeError(
            f"texts must be strings in some order, such as a list, not {type(texts).__name__}"
        )
