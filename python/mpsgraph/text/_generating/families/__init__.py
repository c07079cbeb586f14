"""The model families. Each is a class that says how it differs from Llama."""

from __future__ import annotations

import mpsgraph as mg

from ..._config import Config
from .gemma3 import Gemma3
from .llama import Llama
from .mistral import Mistral
from .qwen import Qwen2, Qwen3

# By `model_type` in config.json, or by `general.architecture` in GGUF.
_FAMILIES = {
    "llama": Llama,
    "mistral": Mistral,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "gemma3": Gemma3,
    "gemma3_text": Gemma3,
}


def family_of(config: Config) -> type[Llama]:
    name = config.text("model_type")
    if name not in _FAMILIES:
        raise mg.UnsupportedError(
            f"{config.origin}: the architecture is {name!r}; Generator knows {', '.join(_FAMILIES)}"
        )
    return _FAMILIES[name]
