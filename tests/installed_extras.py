"""Run by scripts/check-install: an extra brings all that its feature needs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import mpsgraph as mg

X = np.array([[1, -2]], np.float32)


def rectifier():
    graph = mg.Graph()
    graph.outputs = {"y": mg.nn.relu(graph.placeholder((1, 2), mg.float32, name="x"))}
    return graph


def hub():
    assert len(mg.load("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx").inputs) == 3


def text():
    from mpsgraph.text import Embedder, Generator

    assert Embedder("sentence-transformers/all-MiniLM-L6-v2").encode("Hello").shape == (384,)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    assert "Paris" in Generator("HuggingFaceTB/SmolLM2-135M-Instruct").generate(chat, max_tokens=16).text


def coreml():
    import mpsgraph.coreml

    mpsgraph.coreml.export(rectifier(), "rectifier.mlpackage")
    assert mg.compile("rectifier.mlpackage")(X)["y"].numpy().tolist() == [[1, 0]]


def torch():
    import torch

    assert torch.compile(torch.nn.ReLU(), backend="mpsgraph")(torch.from_numpy(X)).tolist() == [[1, 0]]


def cuda():
    """NVRTC needs no GPU."""
    assert mg._core.compile_cuda_model(rectifier()._native, 80)


def bench():
    script = Path(__file__).parents[1] / "bench/compare.py"
    subprocess.run(
        [sys.executable, script, "--rows", "lstm", "--seconds", "1"],
        check=True,
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
    )


{check.__name__: check for check in (hub, text, coreml, torch, cuda, bench)}[sys.argv[1]]()
print(f"the extra {sys.argv[1]} works")
