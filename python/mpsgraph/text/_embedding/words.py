"""Tokenising word by word, because a GPU embeds faster than the tokenizer reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mpsgraph._core import WordPieces

from .packing import Ints

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# About 50,000 words.
_MOST_BYTES = 16_000_000
_ENTRY_BYTES, _ID_BYTES = 180, 40


def reads_word_by_word(tokenizer: Tokenizer) -> bool:
    """Whether a text's tokens are those of the parts between its spaces, as with BERT's tokenizer."""
    from tokenizers import models, normalizers, pre_tokenizers

    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    return (
        isinstance(tokenizer.model, models.WordPiece)
        and isinstance(tokenizer.normalizer, normalizers.BertNormalizer | None)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and all(text.isascii() and text.isprintable() and text.split() == [text] for text in added)
        and tokenizer.encode("a").sequence_ids.count(0) == 1
    )


class Words:
    """For such a tokenizer, which keeps the first `limit` tokens. Threads may share one.

    Plain ASCII words are split into pieces natively. The tokenizer reads the others, which are remembered.
    """

    def __init__(self, tokenizer: Tokenizer, limit: int) -> None:
        self._tokenizer = tokenizer
        sample = tokenizer.encode("a")
        place = sample.sequence_ids.index(0)
        self._opening, self._closing = sample.ids[:place], sample.ids[place + 1 :]
        self._room = limit - len(self._opening + self._closing)
        pieces = tokenizer.get_vocab(with_added_tokens=False)
        prefix = tokenizer.model.continuing_subword_prefix
        self._pieces = WordPieces(
            pieces,
            {piece.removeprefix(prefix): id for piece, id in pieces.items() if piece.startswith(prefix)},
            {token.content.lower(): id for id, token in tokenizer.get_added_tokens_decoder().items()},
            tokenizer.model.max_input_chars_per_word,
            tokenizer.normalizer is not None and tokenizer.normalizer.normalize_str("A") == "a",
        )
        self.forget()

    def forget(self) -> None:
        self._known: dict[str, list[int]] = {}
        self._nbytes = 0

    def encode(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """The ids, end to end, and how many each text has."""
        ids, lengths = self._pieces.encode(texts, self._opening, self._room, self._closing, self._look_up)
        return np.frombuffer(ids, np.int32), np.frombuffer(lengths, np.int32)

    def _look_up(self, words: list[str]) -> list[list[int]]:
        if self._nbytes > _MOST_BYTES:
            self.forget()
        known = self._known
        if new := [word for word in words if word not in known]:
            ids = [each.ids for each in self._tokenizer.encode_batch_fast(new, add_special_tokens=False)]
            known.update(zip(new, ids, strict=True))
            self._nbytes += _ENTRY_BYTES * len(new) + 2 * sum(map(len, new)) + _ID_BYTES * sum(map(len, ids))
        return [known[word] for word in words]
