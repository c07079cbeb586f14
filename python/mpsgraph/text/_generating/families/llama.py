"""Llama, which the other families derive from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

import mpsgraph as mg

from ..._config import Config
from ..checkpoint import Checkpoint
from ..rotary import Rotary, rotary_of
from ..step import Step

_ACTIVATIONS: dict[str, Callable[[mg.Tensor], mg.Tensor]] = {
    "silu": mg.nn.silu,
    "gelu": mg.nn.gelu,
    "gelu_pytorch_tanh": partial(mg.nn.gelu, approximate="tanh"),
}


class Llama:
    # What transformers assumes for settings that a config.json leaves out.
    DEFAULTS: ClassVar[dict[str, Any]] = {"max_position_embeddings": 2048}
    ACTIVATION_KEY = "hidden_act"
    # llama.cpp's converter reorders the rows of queries and keys, so that each rotated pair are neighbours.
    GGUF_INTERLEAVES = True
    FITS_FLOAT16 = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.config = config = checkpoint.config.with_defaults(**self.DEFAULTS)
        self.vocabulary = config.count("vocab_size")
        self.width = config.count("hidden_size")
        self.hidden_width = config.count("intermediate_size")
        self.layers = config.count("num_hidden_layers")
        self.heads = config.count("num_attention_heads")
        self.key_heads = config.count("num_key_value_heads", self.heads)
        self.head_size = config.count("head_dim", self.width // self.heads)
        self.epsilon = config.number("rms_norm_eps", 1e-6)
        self.scale: float = self.head_size**-0.5
        if self.heads % self.key_heads:
            raise config.invalid("num_key_value_heads", f"a divisor of the {self.heads} heads")
        if f"model.layers.{self.layers}.input_layernorm.weight" in checkpoint.weights:
            raise mg.FormatError(f"{checkpoint.name} has weights for more than its {self.layers} layers")
        if (activation := config.text(self.ACTIVATION_KEY, "silu")) not in _ACTIVATIONS:
            raise mg.UnsupportedError(f"{config.origin}: the activation {activation!r} is not supported")
        self.activation = _ACTIVATIONS[activation]
        self.rotary = self.read_rotary(config.section("rope_parameters"))
        self.context = max(config.count("max_position_embeddings"), self.rotary.context)

    def read_rotary(self, parameters: Config) -> Rotary:
        """Before version 5, transformers kept the `parameters` in `rope_theta` and `rope_scaling`."""
        config = self.config
        older = {"rope_theta": config.values.get("rope_theta"), **config.section("rope_scaling").values}
        features = config.count("rotary_dim", self.head_size)
        if features % 2 or features > self.head_size:
            raise config.invalid("head_dim", "even, and hold the features that are rotated")
        rotary = rotary_of(
            parameters.with_defaults(**older), features, config.count("max_position_embeddings")
        )
        if "rope_freqs.weight" not in self.checkpoint.weights:
            return rotary
        # GGUF has Llama 3's scaling as a divisor for each frequency.
        divisors = self.checkpoint.weight("rope_freqs.weight", features // 2).data
        return replace(rotary, frequencies=rotary.frequencies / np.asarray(divisors, np.float64))

    def window(self, layer: int) -> int | None:
        """How many of the latest tokens a layer sees, if not all."""
        return None

    def hidden_states(self, step: Step) -> mg.Tensor:
        x = self.embed(step)
        for layer in range(self.layers):
            x = self.layer(step, x, layer, f"model.layers.{layer}")
        return x

    def logits(self, step: Step, x: mg.Tensor) -> mg.Tensor:
        is_tied = self.config.flag("tie_word_embeddings", "lm_head.weight" not in self.checkpoint.weights)
        head = "model.embed_tokens" if is_tied else "lm_head"
        return step.linear(self.norm(step, x, "model.norm"), head, self.vocabulary)

    def embed(self, step: Step) -> mg.Tensor:
        return step.embed("model.embed_tokens", self.vocabulary, self.width)

    def layer(self, step: Step, x: mg.Tensor, layer: int, name: str) -> mg.Tensor:
        x = x + self.attention(
            step, self.norm(step, x, f"{name}.input_layernorm"), layer, f"{name}.self_attn"
        )
        return x + self.mlp(step, self.norm(step, x, f"{name}.post_attention_layernorm"), f"{name}.mlp")

    def norm(self, step: Step, x: mg.Tensor, name: str) -> mg.Tensor:
        return step.norm(x, name, self.epsilon)

    def attention(self, step: Step, x: mg.Tensor, layer: int, name: str) -> mg.Tensor:
        def project(part: str, heads: int) -> mg.Tensor:
            features = step.linear(x, f"{name}.{part}_proj", heads * self.head_size)
            return features.reshape((-1, heads, self.head_size))

        query, key, value = (
            project("q", self.heads),
            project("k", self.key_heads),
            project("v", self.key_heads),
        )
        query = self.position(step, query, layer, f"{name}.q_norm")
        key = self.position(step, key, layer, f"{name}.k_norm")
        mixed = step.attend(name, query, key, value, self.scale, self.window(layer))
        return step.linear(mixed, f"{name}.o_proj", self.width)

    def position(self, step: Step, heads: mg.Tensor, layer: int, norm: str) -> mg.Tensor:
        """Prepares queries or keys. Some families apply a `norm` to them first."""
        return step.rotate(heads, self.rotary, self.checkpoint.is_gguf and self.GGUF_INTERLEAVES)

    def mlp(self, step: Step, x: mg.Tensor, name: str) -> mg.Tensor:
        gate = step.linear(x, f"{name}.gate_proj", self.hidden_width)
        up = step.linear(x, f"{name}.up_proj", self.hidden_width)
        return step.linear(self.activation(gate) * up, f"{name}.down_proj", self.width)

    def is_sliding(self, layer: int, default: bool) -> bool:
        """What `layer_types` says of a layer, if the settings have that."""
        kinds = self.config.items("layer_types", str)
        if kinds and len(kinds) != self.layers:
            raise self.config.invalid("layer_types", f"a list of {self.layers} names")
        return bool(kinds[layer] == "sliding_attention") if kinds else default
