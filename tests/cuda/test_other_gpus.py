"""Without a GPU: each family of kernels compiles for Ampere, Hopper and Blackwell."""

import re

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph import _core, nn


def layers(graph):
    """By the name of the step that each should take."""

    def x(*shape):
        return graph.placeholder(shape, mg.float16)

    def w(*shape):
        return np.full(shape, 0.5, np.float16)

    def packed(rows):
        codes = graph.constant(np.ones((72, 128), np.uint8))
        return nn.linear(x(rows, 256), nn.dequantize(codes, w(72, 8), 8, format="u4", dtype=mg.float16))

    image = mg.permute_dims(x(2, 9, 9, 64), (0, 3, 1, 2))
    return {
        "linear": [nn.gelu(x(300, 72) @ w(72, 40))],
        "convolution": [nn.silu(nn.conv2d(image, w(24, 64, 3, 3)))],
        "transposed_convolution": [nn.conv_transpose2d(image, w(64, 8, 2, 2), stride=2)],
        "grouped_convolution": [nn.conv2d(image, w(64, 4, 3, 3), groups=16)],
        "depthwise_convolution": [nn.conv2d(image, w(64, 1, 3, 3), groups=64)],
        "group_norm": [nn.group_norm(image, 4)],
        "block_linear": [packed(rows) for rows in (1, 5, 70)],
        "attention": [nn.scaled_dot_product_attention(*(x(2, 4, 70, 40) for _ in "qkv"))],
        "attention_join": [
            nn.cached_attention(x(1, 4, 1, 256), x(1, 2, 512, 256), x(1, 2, 512, 256), ends=300)
        ],
        "recurrent": [nn.gru(x(5, 2, 8), w(72, 8), w(72, 24))[0]],
    }


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [80, 90, 120])
def test_every_family_compiles(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CACHE", str(tmp_path))
    graph = mg.Graph()
    results = layers(graph)
    graph.outputs = [tensor for tensors in results.values() for tensor in tensors]
    source = _core.compile_cuda_model(graph._native, architecture)
    assert set(re.findall(r"// step (\w+)", source)) >= results.keys()
    assert ("__cluster_dims__" in source) == (architecture == 90)
