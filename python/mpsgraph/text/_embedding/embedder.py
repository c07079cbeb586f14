"""Turning texts into vectors."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph._executable import checked_options

from .._folder import find_model
from .backbone import Backbone
from .modules import Modules
from .progress import with_progress
from .runner import Runner, Tokenize, Vectors, check_text, check_texts


class Embedder:
    """A sentence embedding model, from a repository on the Hugging Face Hub or a folder.

    The options are those of `mg.compile`. Threads and asyncio tasks may share one, and then share batches.
    """

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        checked_options(options)  # before what may be a long download
        folder, _ = find_model(model)
        settings = folder.config("config_sentence_transformers.json", optional=True)
        prompts = settings.section("prompts")
        self._prompts = {name: prompts.text(name, "") for name in prompts.values}
        self._default_prompt = self._prompts.get(settings.text("default_prompt_name", ""), "")
        self._modules = Modules.read(folder)
        self._backbone = backbone = Backbone(self._modules.transformer)
        output = self._modules.apply(backbone.graph, backbone.hidden_states(), backbone.inputs)
        self._runner = Runner(backbone, output, options)
        self._dimensions = min(settings.count("truncate_dim", self._runner.features), self._runner.features)

    @property
    def dimensions(self) -> int:
        """The length of a vector."""
        return self._dimensions

    @property
    def max_tokens(self) -> int:
        """A longer text is truncated to this many tokens."""
        return self._backbone.limit

    @property
    def device(self) -> mg.Device:
        """Where the model runs."""
        return self._runner.executable.device

    def encode(
        self,
        texts: Iterable[str] | str,
        *,
        normalize: bool | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        progress: bool | None = None,
    ) -> Vectors:
        """A float32 array with a row for each text, in order. A single string gives a single vector.

        - `normalize`: whether each vector has a length of 1. By default, as the model says.
        - `prompt`: the name of one of the model's prompts, or else the text to put before each text.
        - `dimensions`: keeps only so many leading numbers. Add `normalize=True` for a length of 1 after that.
        - `progress`: whether to show a bar. By default a terminal gets one once a second has passed.
        """
        tokenize, finish = self._prepare(normalize, prompt, dimensions)
        listed = _listed(texts)
        parts = with_progress(self._runner.results(listed, tokenize), len(listed), progress)
        vectors = self._join(map(finish, parts), len(listed), dimensions)
        return vectors[0] if isinstance(texts, str) else vectors

    async def encode_async(
        self,
        texts: Iterable[str] | str,
        *,
        normalize: bool | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
    ) -> Vectors:
        """The same as `encode`, without blocking the event loop."""
        tokenize, finish = self._prepare(normalize, prompt, dimensions)
        listed = _listed(texts)
        parts = await self._runner.results_async(listed, tokenize)
        vectors = self._join(map(finish, parts), len(listed), dimensions)
        return vectors[0] if isinstance(texts, str) else vectors

    def stream(
        self,
        texts: Iterable[str],
        *,
        normalize: bool | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        progress: bool | None = False,
    ) -> Iterator[Vectors]:
        """Yields a vector for each text, in order. It reads a bounded number of texts ahead."""
        tokenize, finish = self._prepare(normalize, prompt, dimensions)
        check_texts(texts)
        parts = with_progress(self._runner.results(texts, tokenize), operator.length_hint(texts), progress)
        return (vector for part in parts for vector in finish(part))

    def _prepare(
        self, normalize: bool | None, prompt: str | None, dimensions: int | None
    ) -> tuple[Tokenize, Callable[[Vectors], Vectors]]:
        if not isinstance(normalize, bool | np.bool_ | None):
            raise mg.DTypeError(f"normalize must be True, False or None, not {normalize!r}")
        if dimensions is not None:
            if isinstance(dimensions, bool) or not isinstance(dimensions, int | np.integer):
                raise mg.DTypeError(f"dimensions must be an integer, not {type(dimensions).__name__}")
            if not 1 <= dimensions <= self._runner.features:
                raise mg.ShapeError(f"dimensions must be from 1 to {self._runner.features}, not {dimensions}")
        if prompt is not None:
            check_text(prompt, "the prompt")
        prefix = self._default_prompt if prompt is None else self._prompts.get(prompt, prompt)
        skipped = (
            0 if self._modules.pooling.flag("include_prompt", True) else self._backbone.count_prompt(prefix)
        )
        return (
            lambda texts: self._backbone.tokenize([prefix + text for text in texts], skipped=skipped),
            partial(self._finish, normalize, dimensions or self._dimensions),
        )

    def _finish(self, normalize: bool | None, dimensions: int, vectors: Vectors) -> Vectors:
        if normalize is None and self._modules.normalizes:
            return _unit(vectors)[:, :dimensions]
        return _unit(vectors[:, :dimensions]) if normalize else vectors[:, :dimensions]

    def _join(self, parts: Iterable[Vectors], count: int, dimensions: int | None) -> Vectors:
        vectors, done = np.empty((count, dimensions or self._dimensions), np.float32), 0
        for part in parts:
            vectors[done : done + len(part)] = part
            done += len(part)
        return vectors


def _listed(texts: Iterable[str] | str) -> list[str]:
    if isinstance(texts, str):
        return [texts]
    check_texts(texts)
    return list(texts)


def _unit(vectors: Vectors) -> Vectors:
    """In place."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    vectors /= np.maximum(lengths, np.float32(1e-12))
    return vectors
