"""Without a GPU: the kernels for packed weights compile, and a few rows need no expanded weight."""

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import _core
from ops.packed_formats import CASES, sample


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CACHE", str(tmp_path))


def kernels_for(rows):
    """The graph is specialised for the CPU first, which takes no scales for halves."""
    g = mg.Graph()
    x, products = g.placeholder((rows, 512), mg.float32), []
    for name in CASES:
        parameters = () if name.endswith("f16") else (np.full((24, 2), 0.5, np.float16), 1, 2)
        weight = mg.nn.dequantize(g.constant(sample(name, (24, 512))[0]), *parameters, format=name)
        products.append(x @ weight.mT)
    g.outputs = products
    return _core.compile_cuda_model(g._native, 80)


def test_one_row_is_one_kernel_and_no_scratch_memory():
    source = kernels_for(1)
    assert source.count("// step") == source.count("// step block_linear") == len(CASES)
    assert "// arena: 0 bytes" in source


def test_many_rows_expand_the_weight_for_the_library():
    source = kernels_for(64)
    assert source.count("// step dequantize") == source.count("// step matmul") == len(CASES)
