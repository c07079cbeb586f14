"""Mistral: Llama, perhaps with a sliding window. In GGUF it goes by Llama's name."""

from __future__ import annotations

from typing import Any, ClassVar

from .llama import Llama


class Mistral(Llama):
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "max_position_embeddings": 131_072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    }

    def window(self, layer: int) -> int | None:
        return self.config.count("sliding_window") if "sliding_window" in self.config else None
