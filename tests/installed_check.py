"""Run by scripts/check-install: the copy of the package in the given folder runs a real model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import mpsgraph as mg

package = Path(mg.__file__).parent
assert package.parent.samefile(sys.argv[1]), package
assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
assert not list(package.rglob("*standin*"))

ids = np.array([[101, 7592, 2088, 102]])
feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
got = mg.compile("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx").run(feeds)["last_hidden_state"].numpy()
(expected,) = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).run(
    None, feeds
)
error = np.abs(got - expected).max() / np.abs(expected).max()
assert error < 1e-4, error
print(f"ran the model, within {error:.1e} of ONNX Runtime")

# In a process of its own, which finds the back end by its entry point alone.
COMPILE = """
import sys, torch
model, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
assert "mpsgraph" not in sys.modules
torch.testing.assert_close(torch.compile(model, backend="mpsgraph", fullgraph=True)(x), model(x))
print(sys.modules["mpsgraph"].__file__)
"""
used = subprocess.run([sys.executable, "-c", COMPILE], check=True, stdout=subprocess.PIPE, text=True).stdout
assert Path(used.strip()).parent.samefile(package), used
print("torch.compile found the back end")
