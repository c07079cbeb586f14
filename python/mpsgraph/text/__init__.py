"""Embedding, reranking and generating, with models from a hub repository, a folder or a GGUF file.

They need the extra `text`.
"""

from ._embedding.embedder import Embedder
from ._embedding.reranker import Reranker
from ._generating.generator import Completion, Generator

__all__ = ["Completion", "Embedder", "Generator", "Reranker"]
