"""A GGUF model's settings and weights, translated into the names that transformers uses."""

from __future__ import annotations

import re
from typing import Any

import mpsgraph as mg

from ..._config import Config
from ..._folder import ModelFolder
from ..checkpoint import Checkpoint, Weight
from .header import read_header
from .vocabulary import end_tokens

_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
_SETTINGS = {
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "final_logit_softcapping": "final_logit_softcapping",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
    "rope.dimension_count": "rotary_dim",
}
_ROTARY_SCALING = {
    "type": "rope_type",
    "factor": "factor",
    "original_context_length": "original_max_position_embeddings",
    "yarn_beta_fast": "beta_fast",
    "yarn_beta_slow": "beta_slow",
}
_TENSORS = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LAYER_TENSORS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
# For layers with a norm on both sides of the attention and of the feed-forward network.
_FOUR_NORMS = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


def only_gguf_file(folder: ModelFolder) -> str:
    """The model of a folder that has no `config.json`."""
    found = sorted({_shards(name)[0] for name in folder.list_files() if name.endswith(".gguf")})
    if not found:
        raise mg.FormatError(f"{folder.name} has neither a config.json nor a GGUF file")
    if len(found) > 1:
        lines = [f"  {folder.name.rstrip('/')}/{name}" for name in found[:30]]
        raise mg.FormatError("\n".join([f"{folder.name} holds {len(found)} GGUF models; name one:", *lines]))
    return found[0]


def read_gguf(folder: ModelFolder, file: str) -> tuple[Checkpoint, Config]:
    """The model, and its metadata as the file has it."""
    first, *others = _shards(file)
    values, tensors = read_header(folder.file(first))
    for shard in others:
        tensors |= read_header(folder.file(shard))[1]
    metadata = Config(values, str(folder.path / file))
    names = _LAYER_TENSORS | (_FOUR_NORMS if "blk.0.post_ffw_norm.weight" in tensors else {})
    weights = {_renamed(name, names): tensor for name, tensor in tensors.items()}
    embedding = tensors.get("token_embd.weight")
    # The blocks of a quantised weight have float16 scales.
    dtype = embedding.data.dtype if embedding and not any(w.format for w in tensors.values()) else mg.float16
    config = Config(_settings(metadata, tensors), metadata.origin)
    return Checkpoint(metadata.origin, config, weights, dtype, end_tokens(metadata), is_gguf=True), metadata


def _shards(file: str) -> list[str]:
    """All the files of a model that `llama-gguf-split` has cut up."""
    if not (match := _SHARD.search(file)):
        return [file]
    numbers = range(1, max(int(match[1]), 1) + 1)
    return [f"{file[: match.start()]}-{number:05}-of-{match[1]}.gguf" for number in numbers]


def _renamed(name: str, layer_names: dict[str, str]) -> str:
    match name.split("."):
        case ["blk", layer, part, kind] if part in layer_names:
            return f"model.layers.{layer}.{layer_names[part]}.{kind}"
        case [part, kind] if part in _TENSORS:
            return f"{_TENSORS[part]}.{kind}"
    return name


def _settings(metadata: Config, tensors: dict[str, Weight]) -> dict[str, Any]:
    architecture = metadata.text("general.architecture")

    def translated(prefix: str, names: dict[str, str]) -> dict[str, Any]:
        # A zero stands for a feature that is off.
        return {ours: value for key, ours in names.items() if (value := metadata.values.get(prefix + key))}

    if metadata.values.get(f"{architecture}.expert_count"):
        raise mg.UnsupportedError(f"{metadata.origin} is a mixture of experts, which is not supported")
    scaling = translated(f"{architecture}.rope.scaling.", _ROTARY_SCALING)
    if "factor" not in scaling or scaling.setdefault("rope_type", "linear") == "none":
        scaling = {}
    if "rope_factors_long.weight" in tensors:
        scaling = {"rope_type": "longrope"}
    embedding = tensors.get("token_embd.weight")
    return translated(f"{architecture}.", _SETTINGS) | {
        "model_type": architecture,
        "vocab_size": embedding and embedding.shape[0],
        "rope_scaling": scaling,
    }
