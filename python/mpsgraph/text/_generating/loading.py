"""Opening a language model in any of its forms."""

from __future__ import annotations

import os

from .._config import Config
from .._folder import ModelFolder, find_model
from .._tokenizer import load_tokenizer
from .checkpoint import read_config, read_safetensors
from .families import family_of
from .families.llama import Llama
from .gguf.model import only_gguf_file, read_gguf
from .gguf.vocabulary import build_tokenizer, named_tokens
from .prompts import Vocabulary


def open_model(model: str | os.PathLike[str]) -> tuple[Llama, Vocabulary]:
    folder, file = find_model(model, ".gguf")
    if file or not folder.has("config.json"):
        checkpoint, metadata = read_gguf(folder, file or only_gguf_file(folder))
        family = family_of(checkpoint.config)
        template = metadata.text("tokenizer.chat_template", "")
        vocabulary = Vocabulary(checkpoint.name, build_tokenizer(metadata), template, named_tokens(metadata))
        return family(checkpoint), vocabulary
    config = read_config(folder)
    family = family_of(config)
    vocabulary = _read_vocabulary(folder)
    return family(read_safetensors(folder, config)), vocabulary


def _read_vocabulary(folder: ModelFolder) -> Vocabulary:
    settings = folder.config("tokenizer_config.json", optional=True)
    older = folder.config("special_tokens_map.json", optional=True)
    named = {}
    for source in (older, settings):
        for name, token in source.values.items():
            content = token.get("content") if isinstance(token, dict) else token
            if name.endswith("_token") and isinstance(content, str):
                named[name] = content
    tokenizer = load_tokenizer(folder) if folder.has("tokenizer.json") else None
    return Vocabulary(folder.name, tokenizer, _read_template(folder, settings), named)


def _read_template(folder: ModelFolder, settings: Config) -> str:
    if folder.has("chat_template.jinja"):
        return folder.text("chat_template.jinja")
    if "chat_template" not in settings:
        settings = folder.config("chat_template.json", optional=True)
    if not isinstance(settings.values.get("chat_template"), list):
        return settings.text("chat_template", "")
    by_name = {
        str(entry.get("name")): entry.get("template") for entry in settings.items("chat_template", dict)
    }
    return Config(by_name, f"{settings.origin}: chat_template").text("default", "")
