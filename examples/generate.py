"""Streams text from a Llama-style language model, built with the graph API over mapped safetensors.

    pip install ".[hub]"
    python examples/generate.py "Why is the sky blue?"

The key-value cache has a fixed size and is updated in place. The position is data, not a shape, so every
decoding step runs the same compiled program. For other families, sampling and batches, use `mpsgraph.text`.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mpsgraph as mg

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM_PROMPT = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def model_file(model: str, name: str) -> Path:
    """A file of a local folder, or of a repository on the Hugging Face Hub."""
    if Path(model).is_dir():
        return Path(model) / name
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def chat_prompt(question: str) -> str:
    turns = {"system": SYSTEM_PROMPT, "user": question}
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns.items())
    return text + "<|im_start|>assistant\n"


def build(config: Mapping[str, Any], weights: Mapping[str, mg.TensorData], capacity: int) -> mg.Graph:
    """From some tokens, the position of the first and the caches, to the next token and the new caches."""
    g = mg.Graph()
    width, heads, key_heads = (
        config["hidden_size"],
        config["num_attention_heads"],
        config["num_key_value_heads"],
    )
    head_size = width // heads

    def linear(x: mg.Tensor, name: str) -> mg.Tensor:
        return mg.nn.linear(x, mg.astype(g.constant(weights[f"{name}.weight"]), x.dtype))

    def norm(x: mg.Tensor, name: str) -> mg.Tensor:
        scale = mg.astype(g.constant(weights[f"{name}.weight"]), x.dtype)
        return mg.nn.rms_norm(x, (width,), scale, config["rms_norm_eps"])

    def split_heads(x: mg.Tensor, count: int) -> mg.Tensor:
        return mg.permute_dims(mg.reshape(x, (1, -1, count, head_size)), (0, 2, 1, 3))

    tokens = g.placeholder(("length",), mg.int64, name="tokens")
    start = g.placeholder((), mg.int64, name="start")
    positions = (start + g.arange(mg.shape(tokens)[0]))[:, None]
    frequencies = config["rope_theta"] ** -(np.arange(0, head_size, 2) / head_size)
    angles = mg.astype(positions, mg.float32) * frequencies
    cosine, sine = mg.cos(angles), mg.sin(angles)

    def rotate(x: mg.Tensor) -> mg.Tensor:
        return mg.nn.rotary_embedding(x, cosine, sine)

    def cached(x: mg.Tensor, name: str) -> mg.Tensor:
        cache = g.placeholder((1, key_heads, capacity, head_size), mg.float32, name=name)
        outputs[name] = mg.update_slice(cache, x, [0, 0, start, 0])
        return outputs[name]

    outputs: dict[str, mg.Tensor] = {}
    x = mg.astype(mg.nn.embedding(tokens, g.constant(weights["model.embed_tokens.weight"])), mg.float32)
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        h = norm(x, f"{layer}.input_layernorm")
        query = rotate(split_heads(linear(h, f"{layer}.self_attn.q_proj"), heads))
        key = cached(rotate(split_heads(linear(h, f"{layer}.self_attn.k_proj"), key_heads)), f"key{index}")
        value = cached(split_heads(linear(h, f"{layer}.self_attn.v_proj"), key_heads), f"value{index}")
        h = mg.nn.cached_attention(query, key, value, ends=positions.mT + 1)
        x = x + linear(mg.reshape(mg.permute_dims(h, (0, 2, 1, 3)), (-1, width)), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        h = mg.nn.silu(linear(h, f"{layer}.mlp.gate_proj")) * linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(h, f"{layer}.mlp.down_proj")
    head = "model.embed_tokens" if config.get("tie_word_embeddings") else "lm_head"
    g.outputs = {"next": mg.argmax(linear(norm(x[-1:], "model.norm"), head), axis=-1), **outputs}
    return g


class LanguageModel:
    """Greedy decoding, for sequences of up to `capacity` tokens."""

    def __init__(self, model: str, capacity: int, **options: Any) -> None:
        self.config = json.loads(model_file(model, "config.json").read_text())
        if self.config.get("model_type") != "llama" or self.config.get("rope_scaling"):
            raise mg.UnsupportedError(f"{model} is not a Llama model with plain rotary embeddings")
        weights = mg.load_weights(model_file(model, "model.safetensors"))
        self.capacity = capacity
        self.executable = build(self.config, weights, capacity).compile(**options)
        self.caches = {
            name: mg.TensorData.zeros(spec.shape, spec.dtype, self.executable.device)
            for name, spec in self.executable.outputs.items()
            if name != "next"
        }

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        tokens, start = np.array(prompt, np.int64), 0
        while start + len(tokens) <= self.capacity:
            # Each cache is both a feed and the place for its result, so it is never copied.
            feeds = {"tokens": tokens, "start": np.array(start, np.int64), **self.caches}
            following = self.executable.run(feeds, out=self.caches)["next"].numpy()
            tokens, start = following, start + len(tokens)
            yield int(following[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=128, help="the most tokens to generate")
    parser.add_argument("--model", default=MODEL, help="a repository or a folder")
    parser.add_argument("--device", help="metal, cuda or cpu; by default the best one")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")
    try:
        from tokenizers import Tokenizer, decoders
    except ImportError:
        sys.exit('this example needs the hub extra: pip install ".[hub]"')

    tokenizer = Tokenizer.from_file(str(model_file(arguments.model, "tokenizer.json")))
    prompt = tokenizer.encode(chat_prompt(arguments.question)).ids
    model = LanguageModel(arguments.model, len(prompt) + arguments.tokens - 1, device=arguments.device)
    stream, times = decoders.DecodeStream(skip_special_tokens=True), []
    for token in model.generate(prompt):
        times.append(time.perf_counter())
        if token == model.config["eos_token_id"]:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()
    if len(times) > 2:
        rate = (len(times) - 2) / (times[-1] - times[1])
        print(f"{rate:.1f} tokens per second on {model.executable.device.name}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (mg.Error, OSError) as error:
        sys.exit(f"error: {error}")
