"""Reading word by word gives the ids that the tokenizer gives for whole texts."""

import random
from pydoc_data.topics import topics

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors
from tokenizers.implementations import BertWordPieceTokenizer

from mpsgraph.text._embedding import words

PIECES = [*"abA1.#[<中Σσ", "##a", "##b", "##B", "##1", "ab", "aba", "##ba", "a.", "##.", "##"]
PARTS = [
    *"ababAB1.#[<é中Σ?\t\n\r\v\0\x1c\x7f\xa0\u0301\u3000",
    *" " * 8,
    "[SEP]",
    "[sep]",
    "<x>",
    "<X>",
    "bAb",
]
PARTS += ["b" * 101, "a" * 100]


def bert(limit, **normalizing):
    vocabulary = {token: id for id, token in enumerate(["[UNK]", "[CLS]", "[SEP]", *PIECES])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**normalizing)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.add_special_tokens(["[SEP]"])
    tokenizer.add_tokens(["<x>", AddedToken("Bab", single_word=True, lstrip=True)])
    tokenizer.enable_truncation(limit)
    return tokenizer


def assert_read_alike(tokenizer, reader, texts):
    ids, lengths = reader.encode(texts)
    found = [each.tolist() for each in np.split(ids, np.cumsum(lengths)[:-1])]
    assert found == [tokenizer.encode(text).ids for text in texts]


@pytest.mark.parametrize("limit", [4, 60])
@pytest.mark.parametrize("normalizing", [{}, {"lowercase": False}, {"clean_text": False}, None])
def test_random_texts(limit, normalizing, monkeypatch):
    monkeypatch.setattr(words, "_MOST_BYTES", 30_000)
    tokenizer, draw = bert(limit, **normalizing or {}), random.Random(0)
    if normalizing is None:
        tokenizer.normalizer = None
    assert words.reads_word_by_word(tokenizer)
    reader = words.Words(tokenizer, limit)
    for _ in range(10):
        texts = ["".join(draw.choices(PARTS, k=draw.randrange(40))) for _ in range(100)]
        assert_read_alike(tokenizer, reader, texts)
        assert_read_alike(tokenizer, reader, texts)


@pytest.mark.parametrize("prefix", ["##", "@", ""])
def test_prose_and_every_ascii_character(prefix):
    lines = "\n".join(topics.values()).splitlines()
    trained = BertWordPieceTokenizer(wordpieces_prefix=prefix)
    trained.train_from_iterator(lines[::9], wordpieces_prefix=prefix, show_progress=False)
    tokenizer = Tokenizer.from_str(trained.to_str())
    assert words.reads_word_by_word(tokenizer)
    texts = lines[::4] + [f"an{chr(code)}other" for code in range(128)]
    assert_read_alike(tokenizer, words.Words(tokenizer, 1000), texts)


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
