"""Scoring texts against a query."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph._executable import checked_options

from .._folder import find_model
from .backbone import Backbone
from .modules import read_activation
from .progress import with_progress
from .runner import Runner, Vectors, check_text, check_texts


class Reranker:
    """A cross-encoder, from a repository on the Hugging Face Hub or a folder.

    The options are those of `mg.compile`. Threads may share one, and then share batches.
    """

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        checked_options(options)  # before what may be a long download
        folder, _ = find_model(model)
        self._backbone = backbone = Backbone(folder)
        logits = backbone.logits()
        # sentence-transformers has kept it in three places; the newest comes first.
        places = [
            (folder.config("config_sentence_transformers.json", optional=True), "activation_fn"),
            (backbone.config.section("sentence_transformers"), "activation_fn"),
            (backbone.config, "sbert_ce_default_activation_function"),
        ]
        config, key = next((place for place in places if place[1] in place[0]), places[0])
        activation = read_activation(config, key, "Sigmoid" if logits.shape[-1] == 1 else "Identity")
        self._runner = Runner(backbone, activation(logits), options)

    @property
    def device(self) -> mg.Device:
        """Where the model runs."""
        return self._runner.executable.device

    def score(self, query: str, texts: Iterable[str], *, progress: bool | None = None) -> Vectors:
        """A float32 score for each text, in order; higher is more relevant.

        A model with several labels gives a row for each text. `progress` is as in `Embedder.encode`.
        """
        check_text(query, "the query")
        check_texts(texts)
        listed, labels = list(texts), self._runner.features
        parts = self._runner.results(listed, partial(self._backbone.tokenize, first=query))
        scores = np.concatenate(
            [np.empty((0, labels), np.float32), *with_progress(parts, len(listed), progress)]
        )
        return scores[:, 0] if labels == 1 else scores
