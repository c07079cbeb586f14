"""A model's compiled steps, and the cache that they share on the device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import mpsgraph as mg

from .families.llama import Llama
from .sampling import Sampler, choose
from .step import PAGE_SIZE, CacheLayout, Step

# A prompt is cut into chunks of these lengths, so that few programs serve every prompt.
CHUNK_LENGTHS = (16, 32, 64, 128, 256, 512)
# Padding writes its keys and values here, and no sequence reads them.
SPARE_PAGE = 0


@dataclass(frozen=True)
class Launch:
    """A step on its way through the device."""

    result: mg.TensorData
    commands: mg.CommandBuffer | None = None

    def wait(self) -> mg.TensorData:
        if self.commands:
            self.commands.wait()
        return self.result


def next_chunk(remaining: int) -> tuple[int, int]:
    """How many of a prompt's remaining tokens to take, and the length to pad them to."""
    if remaining == 1:
        return 1, 1  # the shape of a decoding step
    padded = next((length for length in CHUNK_LENGTHS if length >= remaining), CHUNK_LENGTHS[-1])
    if padded - remaining > max(CHUNK_LENGTHS[0], padded // 4):
        padded //= 2
    return min(remaining, padded), padded


def batch_size(sequences: int) -> int:
    """1, 2, 4 and 8, and then multiples of 4, 8, 16, ..., with two sizes to each doubling."""
    size = 1 << (sequences - 1).bit_length()
    return size * 3 // 4 if size > 8 and sequences <= size * 3 // 4 else size


class Programs:
    """There is one executable for each sampler, and one (under None) that gives every position's logits."""

    def __init__(self, model: Llama, layout: CacheLayout, options: Mapping[str, Any]) -> None:
        self._model, self.layout, self._options = model, layout, options
        self._executables: dict[Sampler | None, mg.Executable] = {}
        greedy = self._executable(Sampler())
        self.device = greedy.device
        self.is_asynchronous = self.device.name != "cpu"
        # Attention never reads a row before it is written.
        self._caches = {
            name: mg.TensorData.empty(info.shape, info.dtype, self.device)  # type: ignore[arg-type]
            for name, info in greedy.outputs.items()
            if name != "result"
        }

    def chunk_feeds(self, tokens: Sequence[int], start: int, pages: list[int], padded: int) -> dict[str, Any]:
        """For some tokens of one sequence, from the position `start` on."""
        table = self._page_table([pages], 1)
        real = np.arange(start, start + len(tokens))
        ids, positions, slots = (np.full((1, padded), fill, np.int64) for fill in (0, -1, SPARE_PAGE))
        ids[0, -len(tokens) :] = tokens
        positions[0, -len(tokens) :] = real
        slots[0, -len(tokens) :] = table[0, real // PAGE_SIZE] * PAGE_SIZE + real % PAGE_SIZE
        return {"tokens": ids, "positions": positions, "slots": slots, "pages": table}

    def decoding_feeds(
        self, tokens: list[int] | mg.TensorData, positions: list[int], pages: list[list[int]]
    ) -> dict[str, Any]:
        """For one token of each sequence. The tokens may be the result of a step that is still under way."""
        batch = batch_size(len(positions))
        slots = [
            own[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE
            for own, at in zip(pages, positions, strict=True)
        ]

        def column(values: list[int], fill: int) -> Any:
            return np.array(values + [fill] * (batch - len(values)), np.int64).reshape(batch, 1)

        return {
            "tokens": column(tokens, 0) if isinstance(tokens, list) else tokens,
            "positions": column(positions, -1),
            "slots": column(slots, SPARE_PAGE),
            "pages": self._page_table(pages, batch),
        }

    def launch(self, sampler: Sampler | None, feeds: dict[str, Any]) -> Launch:
        executable = self._executable(sampler)
        # Each cache is both a feed and the place for its result, so it is never copied.
        feeds = feeds | self._caches
        if not self.is_asynchronous:
            return Launch(executable.run(feeds, self._caches)["result"])
        commands = self.device.command_buffer()
        results = executable.encode(commands, feeds, self._caches)
        commands.commit()
        return Launch(results["result"], commands)

    def close(self) -> None:
        for executable in self._executables.values():
            executable.close()
        self._executables, self._caches = {}, {}

    def _page_table(self, pages: list[list[int]], batch: int) -> Any:
        table = np.full((batch, self.layout.pages_per_sequence), SPARE_PAGE, np.int64)
        for row, own in enumerate(pages):
            table[row, : len(own)] = own
        return table

    def _executable(self, sampler: Sampler | None) -> mg.Executable:
        if sampler not in self._executables:
            model, step = self._model, Step(self._model.checkpoint, self.layout)
            states = model.hidden_states(step)
            if sampler is None:
                result = model.logits(step, states)
            else:
                result = choose(model.logits(step, step.last_tokens(states)), sampler, model.vocabulary)
            self._executables[sampler] = step.graph.compile(
                {"result": result, **step.caches}, **self._options
            )
        return self._executables[sampler]
