"""A transformer and its tokenizer: built from safetensors for a known family, or else read from ONNX."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import mpsgraph as mg

from .._folder import ModelFolder
from .._tokenizer import load_tokenizer
from .encoders import FAMILIES, Layers, encode, family_of, first_position
from .packing import Ints, Sentences
from .pooling import pool
from .words import Words, reads_word_by_word

_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
_DEFAULT_LIMIT = 512
# Enough, for any text with words in it, to fill a token.
_CHARACTERS_PER_TOKEN = 64


class Backbone:
    """Its graph has the inputs that `Batch` describes, and the caller adds the output."""

    def __init__(self, folder: ModelFolder) -> None:
        self._folder, self.config = folder, folder.config()
        self._family = family_of(self.config)
        onnx = None if self._family and _has_safetensors(folder) else self._find_onnx()
        self.packs = not onnx
        self._load_tokenizer()

        self.graph = mg.Graph() if onnx is None else mg.load(onnx)
        self._declared = dict(self.graph.inputs)
        names = {"width": ["ids", "types", "starts", "ends"], "slots": ["pool_starts", "pool_ends"]}
        self.inputs = {
            name: self.graph.placeholder(("rows", axis), mg.int32, name)
            for axis in names
            for name in names[axis]
        }

    def hidden_states(self) -> mg.Tensor:
        """[rows, width, features]"""
        if self.packs:
            return self._encode()[0]
        return self._onnx_output(3, "a vector for each token")

    def logits(self) -> mg.Tensor:
        """A sequence classifier's [rows, slots, labels]."""
        architectures = self.config.items("architectures", str)
        if architectures and not any(name.endswith("ForSequenceClassification") for name in architectures):
            raise mg.UnsupportedError(
                f"{self._folder.name} is a {architectures[0]}, not a sequence classifier"
            )
        if not self.packs:
            return self._onnx_output(2, "scores for each text")[:, None, :]
        assert self._family
        hidden, layers = self._encode()
        first, activation, second = self._family.head
        return layers.linear(second, activation(layers.linear(first, pool("cls", hidden, self.inputs))))

    def complete(self, feeds: dict[str, Ints]) -> dict[str, Any]:
        """Adds the inputs that an ONNX file declares."""
        if self.packs:
            return feeds
        is_used = feeds["ends"] > 0
        known = {
            "input_ids": feeds["ids"],
            "token_type_ids": feeds["types"],
            "attention_mask": is_used,
            "position_ids": (np.arange(is_used.shape[1]) + first_position(self.config)) * is_used,
        }
        return feeds | {
            name: known[name].astype(tensor.dtype.name) for name, tensor in self._declared.items()
        }

    def tokenize(self, texts: Sequence[str], first: str | None = None, skipped: int = 0) -> Sentences:
        """With `first`, each sentence is the pair of that and a text."""
        if first is None:
            ids, lengths = self._token_ids(texts)
            types = np.zeros_like(ids)
        else:
            pairs = self._tokenizer.encode_batch_fast([(first, text) for text in texts])
            ids, lengths = _end_to_end(pair.ids for pair in pairs)
            types, _ = _end_to_end(pair.type_ids for pair in pairs)
            types = types * (self.config.count("type_vocab_size", 2, least=0) > 1)
        return Sentences(ids, types, lengths, np.full(len(texts), skipped, np.int32))

    def count_prompt(self, prompt: str) -> int:
        """How many tokens a text starts with on account of this prompt, the opening special one included."""
        is_special = self._tokenizer.encode(prompt).special_tokens_mask
        return len(is_special) - sum(is_special[-1:]) if prompt else 0

    def _token_ids(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        read = self._words.encode if self._words else self._whole_texts
        longest = self.limit * _CHARACTERS_PER_TOKEN
        if not self._truncates_right or max(map(len, texts)) <= longest:
            return read(texts)
        # The tokenizer would read all of a huge text before it truncates it.
        heads = [text[:longest].rpartition(" ")[0] if len(text) > longest else text for text in texts]
        ids, lengths = read(heads)
        enough = [heads[index] if lengths[index] >= self.limit else text for index, text in enumerate(texts)]
        return (ids, lengths) if enough == heads else read(enough)

    def _whole_texts(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        return _end_to_end(encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts))

    def _load_tokenizer(self) -> None:
        self._tokenizer = load_tokenizer(self._folder)
        from tokenizers import normalizers

        own = self._folder.config("tokenizer_config.json", optional=True)
        sentence = self._folder.config("sentence_bert_config.json", optional=True)
        positions = self.config.count("max_position_embeddings", _DEFAULT_LIMIT) - first_position(self.config)
        # A tokenizer with no limit stores a huge number.
        self.limit = sentence.count(
            "max_seq_length", int(min(own.number("model_max_length", positions), positions))
        )
        if "max_position_embeddings" in self.config:
            self.limit = min(self.limit, positions)
        if self.limit <= self._tokenizer.num_special_tokens_to_add(True):
            raise mg.FormatError(
                f"{self._folder.name} has a limit of {self.limit} tokens, which leaves none for text"
            )
        self._truncates_right = own.text("truncation_side", "right") != "left"
        self._tokenizer.enable_truncation(self.limit, direction="right" if self._truncates_right else "left")
        by_word = self._truncates_right and reads_word_by_word(self._tokenizer)
        if sentence.flag("do_lower_case"):
            steps = [normalizers.Lowercase(), self._tokenizer.normalizer]
            self._tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        self._words = Words(self._tokenizer, self.limit) if by_word else None

    def _encode(self) -> tuple[mg.Tensor, Layers]:
        assert self._family
        layers = Layers(self.graph, self._folder.weights(), self._folder.name, self._family.prefix)
        return encode(self._family, self.config, layers, self.inputs), layers

    def _find_onnx(self) -> str:
        folder = self._folder
        name = next((name for name in _ONNX_FILES if folder.has(name)), None)
        if not name and folder.repository:
            listed = folder.list_files()
            name = next((name for name in _ONNX_FILES if name in listed), None)
        if name:
            return folder.location(name)
        if self._family:
            raise mg.FormatError(f"{folder.name} has no model.safetensors, and no {' or '.join(_ONNX_FILES)}")
        raise mg.UnsupportedError(
            f"{folder.name} is a {self.config.text('model_type', 'model')} of a kind that needs an "
            f"ONNX file, but has no {' or '.join(_ONNX_FILES)}. "
            f"Safetensors are enough for plain {', '.join(FAMILIES)}"
        )

    def _onnx_output(self, rank: int, meaning: str) -> mg.Tensor:
        known = {"input_ids", "token_type_ids", "attention_mask", "position_ids"}
        if not {"input_ids", "attention_mask"} <= self._declared.keys() <= known:
            raise mg.UnsupportedError(
                f"the ONNX file of {self._folder.name} takes {', '.join(self._declared)}; an encoder takes "
                "input_ids and attention_mask, and perhaps token_type_ids and position_ids"
            )
        for output in self.graph.outputs.values():
            if output.ndim == rank:
                return mg.astype(output, mg.float32)
        raise mg.UnsupportedError(f"the ONNX file of {self._folder.name} has no output with {meaning}")


def _end_to_end(lists: Iterable[list[int]]) -> tuple[Ints, Ints]:
    """All the numbers, and how many each list has."""
    numbers, lengths = array("i"), []
    for each in lists:
        numbers.fromlist(each)
        lengths.append(len(each))
    return np.frombuffer(numbers, np.int32), np.array(lengths, np.int32)


def _has_safetensors(folder: ModelFolder) -> bool:
    if folder.has("model.safetensors") or folder.has("model.safetensors.index.json"):
        return True
    has_onnx = any(map(folder.has, _ONNX_FILES))
    if not folder.repository:
        return not has_onnx and any(name.endswith(".safetensors") for name in folder.list_files())
    try:
        return "model.safetensors" in folder.list_files()
    except mg.Error:
        # Without the hub, an ONNX file that was fetched earlier will do.
        if has_onnx:
            return False
        raise
