"""Gemma 3: more norms than Llama, and five layers with a sliding window for each that sees everything."""

from __future__ import annotations

from typing import Any, ClassVar

import mpsgraph as mg

from ..._config import Config
from ..checkpoint import Checkpoint
from ..rotary import Rotary, rotary_of
from ..step import Step
from .llama import Llama


class Gemma3(Llama):
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "vocab_size": 262_208,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131_072,
        "rope_theta": 1_000_000,
        "sliding_window": 4096,
    }
    ACTIVATION_KEY = "hidden_activation"
    # Its residual stream passes 65,504.
    FITS_FLOAT16 = False

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        if config.flag("use_bidirectional_attention"):
            raise mg.UnsupportedError(f"{config.origin}: this Gemma is an encoder, and cannot generate")
        scalar = 256
        if checkpoint.is_gguf:
            # GGUF does not record it, and llama.cpp knows the one exception by its depth.
            scalar = self.width // self.heads if self.layers == 62 else self.head_size
        self.scale = config.number("query_pre_attn_scalar", scalar) ** -0.5
        local = config.section("rope_parameters").section("sliding_attention")
        local = local.with_defaults(rope_theta=config.number("rope_local_base_freq", 10_000))
        self.local_rotary = rotary_of(local, self.head_size, self.context)

    def read_rotary(self, parameters: Config) -> Rotary:
        return super().read_rotary(parameters.section("full_attention"))

    def window(self, layer: int) -> int | None:
        is_local = (layer + 1) % self.config.count("sliding_window_pattern", 6) != 0
        return self.config.count("sliding_window") if self.is_sliding(layer, is_local) else None

    def embed(self, step: Step) -> mg.Tensor:
        return super().embed(step) * float(self.width**0.5)

    def layer(self, step: Step, x: mg.Tensor, layer: int, name: str) -> mg.Tensor:
        mixed = self.attention(
            step, self.norm(step, x, f"{name}.input_layernorm"), layer, f"{name}.self_attn"
        )
        x = x + self.norm(step, mixed, f"{name}.post_attention_layernorm")
        change = self.mlp(step, self.norm(step, x, f"{name}.pre_feedforward_layernorm"), f"{name}.mlp")
        return x + self.norm(step, change, f"{name}.post_feedforward_layernorm")

    def norm(self, step: Step, x: mg.Tensor, name: str) -> mg.Tensor:
        return step.norm(x, name, self.epsilon, offset=0 if self.checkpoint.is_gguf else 1)

    def position(self, step: Step, heads: mg.Tensor, layer: int, norm: str) -> mg.Tensor:
        rotary = self.local_rotary if self.window(layer) else self.rotary
        return step.rotate(self.norm(step, heads, norm), rotary, interleaved=False)

    def logits(self, step: Step, x: mg.Tensor) -> mg.Tensor:
        logits = super().logits(step, x)
        if "final_logit_softcapping" not in self.config:
            return logits
        cap = self.config.number("final_logit_softcapping")
        return mg.tanh(logits / cap) * cap
