"""Qwen2, whose later layers may have a sliding window, and Qwen3, which normalises queries and keys."""

from __future__ import annotations

from typing import Any, ClassVar

import mpsgraph as mg

from ..step import Step
from .llama import Llama


class Qwen2(Llama):
    DEFAULTS: ClassVar[dict[str, Any]] = {"max_position_embeddings": 32_768, "sliding_window": 4096}
    GGUF_INTERLEAVES = False

    def window(self, layer: int) -> int | None:
        config = self.config
        if not config.flag("use_sliding_window") or "sliding_window" not in config:
            return None
        is_late = layer >= config.count("max_window_layers", 28, least=0)
        return config.count("sliding_window") if self.is_sliding(layer, is_late) else None


class Qwen3(Qwen2):
    DEFAULTS: ClassVar[dict[str, Any]] = Qwen2.DEFAULTS | {"head_dim": 128}

    def position(self, step: Step, heads: mg.Tensor, layer: int, norm: str) -> mg.Tensor:
        return super().position(step, self.norm(step, heads, norm), layer, norm)
