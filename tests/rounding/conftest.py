import pytest


@pytest.fixture(autouse=True)
def poisoned_padding(monkeypatch):
    """Padding holds NaN, and indices that are far out of range."""
    monkeypatch.setenv("MPSGRAPH_POISON_PADDING", "1")
