"""Tokenising by remembering each word's ids. A GPU embeds faster than the tokenizer reads."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mpsgraph._core import WordTable

if TYPE_CHECKING:
    from tokenizers import Tokenizer

ID_BYTES = 4
# About 100,000 words.
_MOST_BYTES = 11_000_000


def packed(ids: Sequence[int]) -> bytes:
    """As int32."""
    return array("i", ids).tobytes()


def reads_word_by_word(tokenizer: Tokenizer) -> bool:
    """Whether a text's tokens are those of the parts between its spaces, as with BERT's tokenizer."""
    from tokenizers import models, normalizers, pre_tokenizers

    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    return (
        isinstance(tokenizer.model, models.WordPiece)
        and isinstance(tokenizer.normalizer, normalizers.BertNormalizer | None)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and all(text.isascii() and text.split() == [text] for text in added)
        and tokenizer.encode("a").sequence_ids.count(0) == 1
    )


class Words:
    """For such a tokenizer, which keeps the first `limit` tokens. Threads may share one."""

    def __init__(self, tokenizer: Tokenizer, limit: int) -> None:
        self._tokenizer = tokenizer
        sample = tokenizer.encode("a")
        place = sample.sequence_ids.index(0)
        self._opening, self._closing = packed(sample.ids[:place]), packed(sample.ids[place + 1 :])
        self._room = limit * ID_BYTES - len(self._opening + self._closing)
        self._table = WordTable()

    def encode(self, texts: Sequence[str]) -> list[bytes]:
        if self._table.nbytes() > _MOST_BYTES:
            self._table = WordTable()
        table = self._table
        bodies, unknown = table.look_up(texts, self._room)
        if unknown:
            words = list(unknown)
            encodings = self._tokenizer.encode_batch_fast(words, add_special_tokens=False)
            for word, encoding in zip(words, encodings, strict=True):
                table.add(word, packed(encoding.ids))
            bodies, _ = table.look_up(texts, self._room)
        return [self._opening + body + self._closing for body in bodies]
