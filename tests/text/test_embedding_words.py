"""Remembered words give the ids that the tokenizer gives for whole texts."""

import random

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from mpsgraph.text._embedding import words

PIECES = [*"ab.中Σσ", "##a", "##b", "ab"]
PARTS = [*"abAB.é中Σ?\t\n\0\x1c\xa0\u0301\u3000", " ", " ", " ", "[SEP]", "<x>", "b" * 101]


def bert(limit):
    vocabulary = {token: id for id, token in enumerate(["[UNK]", "[CLS]", "[SEP]", *PIECES])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.add_special_tokens(["[SEP]"])
    tokenizer.add_tokens(["<x>"])
    tokenizer.enable_truncation(limit)
    return tokenizer


@pytest.mark.parametrize("limit", [4, 20])
def test_random_texts(limit, monkeypatch):
    monkeypatch.setattr(words, "_MOST_BYTES", 30_000)
    tokenizer, draw = bert(limit), random.Random(0)
    assert words.reads_word_by_word(tokenizer)
    remembering = words.Words(tokenizer, limit)
    for _ in range(10):
        texts = ["".join(draw.choices(PARTS, k=draw.randrange(40))) for _ in range(30)]
        expected = [words.packed(tokenizer.encode(text).ids) for text in texts]
        assert remembering.encode(texts) == remembering.encode(texts) == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda tokenizer: tokenizer.add_tokens(["a b"]),
        lambda tokenizer: setattr(tokenizer, "normalizer", normalizers.Replace("a b", "b")),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", pre_tokenizers.Metaspace()),
    ],
)
def test_a_tokenizer_that_looks_across_spaces_reads_whole_texts(change):
    tokenizer = bert(20)
    change(tokenizer)
    assert not words.reads_word_by_word(tokenizer)
