"""The Ray Data example, on a cluster of this machine alone."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mpsgraph.text import Embedder


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["examples", "tests/released/frozen"])
def test_embeddings_agree_with_onnx_runtime(tmp_path, folder):
    import onnxruntime
    import pyarrow as pa
    import pyarrow.parquet as pq
    from huggingface_hub import constants, hf_hub_download
    from tokenizers import Tokenizer

    Embedder("sentence-transformers/all-MiniLM-L6-v2", device="cpu")  # the actors have no network
    texts = [f"sentence {i} is about " + "cats and dogs " * (i % 7) for i in range(40)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet")
    example = Path(__file__).parents[1] / folder / "ray_embedding.py"
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))

    # Even with usage statistics off, Ray asks cloud metadata services who hosts it, unless this file says so.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    environment |= {"HOME": str(tmp_path), "HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
    environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [sys.executable, example, "in.parquet", "out", "--actors", "2", "--batch-size", "8"]
    if sys.platform == "linux":  # a network of loopback alone
        command = [
            "unshare",
            "--map-root-user",
            "--net",
            "sh",
            "-c",
            'ip link set lo up && "$@"',
            "-",
            *command,
        ]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(texts)
    tokenizer.no_padding()
    for row in rows:
        ids = np.array([tokenizer.encode(row["text"]).ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, feeds)[0][0].mean(0)
        np.testing.assert_allclose(np.ravel(row["embedding"]), mean / np.linalg.norm(mean), atol=1e-5)
