"""Each family beside transformers: with random weights, and SmolLM2 with its own."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from tiny_models import CONFIG, write_gguf

from mpsgraph.text import Generator

pytestmark = pytest.mark.slow
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {key: value for key, value in CONFIG.items() if key != "model_type"} | {"initializer_range": 0.15}
ORIGINAL = {"original_max_position_embeddings": 32}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}
GEMMA = {"num_hidden_layers": 6, "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 9}
CASES = {
    "llama": ("llama", {}),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "linear": ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "dynamic": ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}}),
    "llama3": ("llama", {"rope_scaling": LLAMA3, "head_dim": 32}),
    "yarn": ("qwen2", {"rope_scaling": {"rope_type": "yarn", "factor": 24.0, **ORIGINAL}}),
    "mistral": ("mistral", {"sliding_window": 11}),
    "mistral with no window": ("mistral", {"sliding_window": None, "head_dim": 24}),
    "qwen2": ("qwen2", {}),
    "qwen2 with a window": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma3": ("gemma3_text", GEMMA),
    "gemma3 scaled": (
        "gemma3_text",
        GEMMA
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 300.0}
        | {"query_pre_attn_scalar": 20, "final_logit_softcapping": 3.0, "sliding_window_pattern": 2},
    ),
}
IDS = np.random.default_rng(0).integers(3, 320, 45).tolist()


@pytest.fixture(autouse=True)
def torch():
    import torch

    # Its threads spin, which is very slow beside other test processes.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


def random_model(case):
    import transformers

    family, changes = CASES[case]
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(SIZES | changes)))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * parameter.new_empty(parameter.shape).normal_()
    return model


def check(torch, model, path, device="cpu", ids=IDS, count=12, tolerance=2e-4):
    with Generator(
        path, device=device, precision=None, activations=None, context=128, max_sequences=1
    ) as ours:
        tokens = ours.generate(ids, max_tokens=count, ignore_eos=True).tokens
        expected = model(torch.tensor([ids + tokens])).logits[0].numpy()
        np.testing.assert_allclose(ours.logits(ids + tokens), expected, atol=tolerance)
    assert tokens == expected[len(ids) - 1 : -1].argmax(-1).tolist()


@pytest.mark.parametrize("case", CASES)
def test_a_saved_model(torch, tmp_path, case):
    model = random_model(case)
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    check(torch, model, tmp_path)
    # As transformers 4 wrote it.
    family, changes = CASES[case]
    (tmp_path / "config.json").write_text(json.dumps(SIZES | changes | {"model_type": family}))
    check(torch, model, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["qwen2 with a window", "gemma3 scaled"])
def test_on_each_device(torch, tmp_path, case, device):
    model = random_model(case)
    model.save_pretrained(tmp_path)
    check(torch, model, tmp_path, device, IDS[:13], count=3)


@pytest.mark.parametrize("case", ["llama3", "yarn", "qwen3", "gemma3"])
def test_a_gguf_file(torch, tmp_path, case):
    model, (family, changes) = random_model(case), CASES[case]

    def describe(writer):
        import gguf

        if case == "llama3":
            plain = SIZES["rope_theta"] ** -(np.arange(0, 32, 2) / 32)
            writer.add_tensor(
                "rope_freqs.weight", np.float32(plain / model.model.rotary_emb.inv_freq.numpy())
            )
        if case == "yarn":
            writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
            writer.add_rope_scaling_factor(24.0)
            writer.add_rope_scaling_orig_ctx_len(32)
        if case == "gemma3":
            writer.add_sliding_window(9)

    weights = {name: parameter.numpy() for name, parameter in model.named_parameters()}
    write_gguf(tmp_path / "model.gguf", "F32", SIZES | changes | {"model_type": family}, weights, describe)
    check(torch, model, tmp_path / "model.gguf")


def test_the_text_model_of_a_gemma_that_also_sees(torch, tmp_path):
    import transformers

    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=SIZES | GEMMA, vision_config=vision)
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path)
    check(torch, model, tmp_path)


def test_smollm(torch):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    check(torch, model, SMOL, ids=ids, count=32, tolerance=1e-3)

    with Generator(SMOL, device="cpu", precision=None) as generator:
        answer = generator.generate(chat)
        assert generator.tokenize(chat) == ids
        assert "Paris" in answer.text and answer.text == tokenizer.decode(answer.tokens[:-1])
        assert (answer.tokens[-1], answer.finish_reason) == (tokenizer.eos_token_id, "stop")
        chat += [{"role": "assistant", "content": answer.text}, {"role": "user", "content": "And of Spain?"}]
        second = generator.generate(chat)
        assert "Madrid" in second.text and second.cached_tokens == len(ids) + len(answer.tokens) - 1


def test_the_manual(monkeypatch, capsys):
    monkeypatch.setenv("MPSGRAPH_DEVICE", "cpu")
    page = (Path(__file__).parents[2] / "docs/text.md").read_text()
    exec("".join(re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), {})
    assert "Paris" in capsys.readouterr().out
