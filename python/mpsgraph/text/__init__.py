"""Language models from a hub repository, a folder or a GGUF file. They need the extra `text`."""

from ._generating.generator import Completion, Generator

__all__ = ["Completion", "Generator"]
