import pytest


@pytest.fixture
def fresh_compiler():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield
