"""`Embedder` and `Reranker`."""
