"""A Llama-style decoder with random weights, on a cache that is updated in place, against transformers."""

import itertools
import json
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
CONFIG = {
    "vocab_size": 200,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "initializer_range": 0.2,
}
PROMPT = [5, 170, 33, 8, 91, 120, 64]
COUNT = 12


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A model's folder, and the greedy tokens that follow the prompt."""
    import torch
    import transformers

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG)).eval()
    folder = tmp_path_factory.mktemp("decoder")
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(CONFIG | {"model_type": "llama"}))
    tokens = list(PROMPT)
    with torch.no_grad():
        for _ in range(COUNT):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return str(folder), tokens[len(PROMPT) :]


@pytest.mark.parametrize("example", ["examples/generate.py", "tests/released/frozen/generate.py"])
def test_greedy_tokens_are_equal(checkpoint, example, device):
    folder, expected = checkpoint
    assert len(set(expected)) > COUNT / 2
    model = runpy.run_path(str(ROOT / example))["LanguageModel"](folder, len(PROMPT) + COUNT, device=device)
    assert list(itertools.islice(model.generate(PROMPT), COUNT)) == expected
    assert model.executable.cache_info().misses == 2
