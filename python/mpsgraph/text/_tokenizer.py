"""Loading a model's tokenizer."""

from __future__ import annotations

from typing import TYPE_CHECKING

import mpsgraph as mg
from mpsgraph._files import require_extra

from ._folder import ModelFolder

if TYPE_CHECKING:
    from tokenizers import Tokenizer


def load_tokenizer(folder: ModelFolder) -> Tokenizer:
    """The tokenizer in `tokenizer.json`, without the padding and truncation that it was saved with."""
    require_extra("text", "tokenizers", "reading text")
    from tokenizers import Tokenizer

    text = folder.text("tokenizer.json")
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # the library has no class of its own
        raise mg.FormatError(f"{folder.path / 'tokenizer.json'} is not a tokenizer: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
