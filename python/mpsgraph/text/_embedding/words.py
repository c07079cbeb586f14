"""Tokenising by remembering each word's ids. A GPU embeds faster than the tokenizer reads."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Tokenizer

ID_BYTES = 4
_MOST_WORDS = 100_000
_LONGEST_WORD = 40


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
        self._known: dict[str, bytes] = {}

    def encode(self, texts: Sequence[str]) -> list[bytes]:
        if len(self._known) > _MOST_WORDS:
            self._known = {}
        known, bodies, waiting = self._known, [], {}
        for index, text in enumerate(texts):
            words = text.split(" ")
            try:
                bodies.append(b"".join(map(known.__getitem__, words)))
            except KeyError:
                bodies.append(b"")
                waiting[index] = words
        if waiting:
            new = [*{word for words in waiting.values() for word in words if word not in known}]
            encodings = self._tokenizer.encode_batch_fast(new, add_special_tokens=False)
            found = {word: packed(encoding.ids) for word, encoding in zip(new, encodings, strict=True)}
            for index, words in waiting.items():
                bodies[index] = b"".join([found[word] if word in found else known[word] for word in words])
            known.update({word: ids for word, ids in found.items() if len(word) <= _LONGEST_WORD})
        return [self._opening + body[: self._room] + self._closing for body in bodies]
