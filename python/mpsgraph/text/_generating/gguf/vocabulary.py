"""The tokenizer that a GGUF file describes, rebuilt with the `tokenizers` library."""

from __future__ import annotations

from typing import TYPE_CHECKING

import mpsgraph as mg
from mpsgraph._files import require_extra

from ..._config import Config

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
# A file names one end token, but a chat model ends its turn with another.
_END_OF_TURN = {"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>", "<end_of_turn>"}

_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_LEADER = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = _CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = rf"(?i:{_CONTRACTIONS})|{_LEADER}" + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_QWEN2 = _LLAMA3.replace("{1,3}", "")
_TEKKEN = (
    f"{_LEADER}{_UPPER}*{_LOWER}+|{_LEADER}{_UPPER}+{_LOWER}*|"
    + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _SPACES
)
# The file only names the rule that cuts text into words. Each is a list of patterns, applied in turn.
_WORD_RULES = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama3": [_LLAMA3],
    "llama-v3": [_LLAMA3],
    "llama-bpe": [_LLAMA3],
    "falcon3": [_LLAMA3],
    "qwen2": [_QWEN2],
    "deepseek-r1-qwen": [_QWEN2],
    "tekken": [_TEKKEN],
}


def end_tokens(metadata: Config) -> list[int]:
    keys = [f"tokenizer.ggml.{kind}_token_id" for kind in ("eos", "eot", "eom")]
    named = [index for key in keys for index in metadata.items(key, int)]
    tokens = metadata.items("tokenizer.ggml.tokens", str)
    return [*named, *(index for index, token in enumerate(tokens) if token in _END_OF_TURN)]


def named_tokens(metadata: Config) -> dict[str, str]:
    """The special tokens that a chat template may refer to."""
    tokens = metadata.items("tokenizer.ggml.tokens", str)
    kinds = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
    return {
        name: tokens[index]
        for name, kind in kinds.items()
        for index in metadata.items(f"tokenizer.ggml.{kind}_token_id", int)
        if 0 <= index < len(tokens)
    }


def build_tokenizer(metadata: Config) -> Tokenizer | None:
    """None if the file has no vocabulary."""
    model = metadata.text("tokenizer.ggml.model", "none")
    if model in ("none", "no_vocab"):
        return None
    if model not in ("gpt2", "llama"):
        raise mg.UnsupportedError(
            f"{metadata.origin} has a tokenizer of the kind {model!r}, not gpt2 or llama"
        )
    require_extra("text", "tokenizers", "reading text")
    from tokenizers import AddedToken, processors

    tokens = metadata.items("tokenizer.ggml.tokens", str)
    kinds = metadata.items("tokenizer.ggml.token_type", int) or [_NORMAL] * len(tokens)
    if len(kinds) != len(tokens):
        raise metadata.invalid("tokenizer.ggml.token_type", f"a list of {len(tokens)} numbers")
    try:
        if model == "gpt2":
            tokenizer, starts_with_bos = _byte_level(metadata, tokens)
        else:
            tokenizer, starts_with_bos = _sentencepiece(metadata, tokens, kinds), True
    except mg.Error:
        raise
    except Exception as error:  # the library has no class of its own
        raise mg.FormatError(f"{metadata.origin} has a damaged tokenizer: {error}") from None
    tokenizer.add_tokens(
        [
            AddedToken(token, special=kind != _USER_DEFINED, normalized=False)
            for token, kind in zip(tokens, kinds, strict=True)
            if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        ]
    )
    bos = named_tokens(metadata).get("bos_token")
    if bos and metadata.flag("tokenizer.ggml.add_bos_token", starts_with_bos):
        first = {"id": "bos", "ids": [tokenizer.token_to_id(bos)], "tokens": [bos]}
        tokenizer.post_processor = processors.TemplateProcessing("bos $A", special_tokens=[first])
    return tokenizer


def _byte_level(metadata: Config, tokens: list[str]) -> tuple[Tokenizer, bool]:
    """The tokenizer, and whether such text starts with a special token where the file does not say."""
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

    rule = metadata.text("tokenizer.ggml.pre", "gpt-2")
    if rule not in _WORD_RULES:
        raise mg.UnsupportedError(
            f"{metadata.origin} cuts text into words by the rule {rule!r}, not {', '.join(_WORD_RULES)}"
        )
    patterns = _WORD_RULES[rule]
    # These come from tiktoken, which takes a word that is in the vocabulary whole.
    is_tiktoken = patterns[0] in (_LLAMA3, _TEKKEN)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    merges = [merge.partition(" ")[::2] for merge in metadata.items("tokenizer.ggml.merges", str)]
    if any(left + right not in vocabulary for left, right in merges):
        raise mg.FormatError(f"{metadata.origin} has a damaged tokenizer: a merge gives no token")
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=is_tiktoken))
    if patterns == [_QWEN2]:
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, is_tiktoken


def _sentencepiece(metadata: Config, tokens: list[str], kinds: list[int]) -> Tokenizer:
    """SentencePiece has no list of merges: it joins the neighbours that make the best-scored token."""
    from tokenizers import Tokenizer, decoders, models, normalizers

    scores = metadata.items("tokenizer.ggml.scores", float) or [0.0] * len(tokens)
    if len(scores) != len(tokens):
        raise metadata.invalid("tokenizer.ggml.scores", f"a list of {len(tokens)} numbers")
    vocabulary = {token: index for index, token in enumerate(tokens)}
    ranked = sorted((i for i, kind in enumerate(kinds) if kind == _NORMAL), key=lambda i: -scores[i])
    merges = [
        (token[:cut], token[cut:])
        for token in (tokens[index] for index in ranked)
        for cut in range(1, min(len(token), 256))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    unknown = tokens[kinds.index(_UNKNOWN)] if _UNKNOWN in kinds else None
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    )
    reading: list[normalizers.Normalizer] = [normalizers.Replace(" ", "▁")]
    writing = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if metadata.flag("tokenizer.ggml.add_space_prefix", True):
        reading.insert(0, normalizers.Prepend("▁"))
        writing.append(decoders.Strip(" ", 1, 0))
    tokenizer.normalizer = normalizers.Sequence(reading)
    tokenizer.decoder = decoders.Sequence(writing)
    return tokenizer
