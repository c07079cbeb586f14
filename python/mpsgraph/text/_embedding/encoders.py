"""The BERT-like families, as graphs over packed sentences."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import mpsgraph as mg

from .._config import Config

Activation = Callable[[mg.Tensor], mg.Tensor]

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": mg.nn.gelu,
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], partial(mg.nn.gelu, approximate="tanh")),
    "relu": mg.nn.relu,
    "silu": mg.nn.silu,
    "swish": mg.nn.silu,
}


@dataclass(frozen=True)
class Family:
    """What a family calls its weights and settings. The defaults are BERT's."""

    prefix: str = "bert"  # of the encoder's weights, in a checkpoint that has a head
    layers: str = "encoder.layer"
    projections: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    merge: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    # The two layers of a sequence classifier, and what lies between them.
    head: tuple[str, Activation, str] = ("pooler.dense", mg.tanh, "classifier")
    depth_key: str = "num_hidden_layers"
    heads_key: str = "num_attention_heads"
    activation_key: str = "hidden_act"
    has_types: bool = True
    positions_follow_padding: bool = False
    has_relative_bias: bool = False


_ROBERTA = Family(
    "roberta", head=("classifier.dense", mg.tanh, "classifier.out_proj"), positions_follow_padding=True
)
FAMILIES = {
    "bert": Family(),
    **dict.fromkeys(["roberta", "xlm-roberta", "camembert"], _ROBERTA),
    "mpnet": replace(
        _ROBERTA,
        prefix="mpnet",
        projections=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        merge="attention.attn.o",
        attention_norm="attention.LayerNorm",
        has_types=False,
        has_relative_bias=True,
    ),
    "distilbert": Family(
        "distilbert",
        "transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        "attention.out_lin",
        "sa_layer_norm",
        "ffn.lin1",
        "ffn.lin2",
        "output_layer_norm",
        head=("pre_classifier", mg.nn.relu, "classifier"),
        depth_key="n_layers",
        heads_key="n_heads",
        activation_key="activation",
        has_types=False,
    ),
}


def family_of(config: Config) -> Family | None:
    """None also for a variant that only borrows a family's name."""
    is_plain = (
        config.text("position_embedding_type", "absolute") == "absolute"
        and not config.flag("is_decoder")
        and "auto_map" not in config
    )
    return FAMILIES.get(config.text("model_type", "")) if is_plain else None


def first_position(config: Config) -> int:
    family = FAMILIES.get(config.text("model_type", ""))
    return config.count("pad_token_id", 1, least=0) + 1 if family and family.positions_follow_padding else 0


class Layers:
    """Applies a checkpoint's layers by name, in float32."""

    def __init__(
        self, graph: mg.Graph, weights: Mapping[str, mg.TensorData], origin: str, prefix: str = ""
    ) -> None:
        self._graph, self._origin = graph, origin
        self._weights = {
            # The first BERT checkpoints have other names for a norm's parameters.
            name.removeprefix(f"{prefix}.").replace(".gamma", ".weight").replace(".beta", ".bias"): weight
            for name, weight in weights.items()
        }

    def stored(self, name: str) -> mg.Tensor:
        if name not in self._weights:
            raise mg.FormatError(f"the weights of {self._origin} lack {name}")
        weight = self._graph.constant(self._weights[name])
        if not mg.isdtype(weight.dtype, "real floating"):
            raise mg.UnsupportedError(
                f"{name} in {self._origin} is {weight.dtype}; the weights must be floats"
            )
        return weight

    def parameter(self, name: str) -> mg.Tensor:
        return mg.astype(self.stored(name), mg.float32)

    def rows(self, name: str, indices: mg.Tensor) -> mg.Tensor:
        return mg.astype(mg.nn.embedding(indices, self.stored(f"{name}.weight")), mg.float32)

    def linear(self, name: str, x: mg.Tensor) -> mg.Tensor:
        bias = self.parameter(f"{name}.bias") if f"{name}.bias" in self._weights else None
        return mg.nn.linear(x, self.parameter(f"{name}.weight"), bias)

    def norm(self, name: str, x: mg.Tensor, epsilon: float) -> mg.Tensor:
        weight, bias = self.parameter(f"{name}.weight"), self.parameter(f"{name}.bias")
        return mg.nn.layer_norm(x, weight.shape, weight, bias, epsilon)


def columns_of(rows: mg.Tensor) -> mg.Tensor:
    return mg.arange(mg.shape(rows)[1], dtype=mg.int32)


def _positions(config: Config, inputs: Mapping[str, mg.Tensor]) -> mg.Tensor:
    ids, starts, is_used = inputs["ids"], inputs["starts"], inputs["ends"] > 0
    if not first_position(config):
        return mg.where(is_used, columns_of(ids) - starts, 0)
    # These families do not count a padding token, even one that the text spells out.
    padding = first_position(config) - 1
    counts = mg.astype(is_used & (ids != padding), mg.int32)
    counted = mg.cumulative_sum(counts, axis=1, dtype=mg.int32)
    return (counted - mg.take_along_axis(counted - counts, starts, axis=1)) * counts + padding


def _relative_bias(layers: Layers, ids: mg.Tensor) -> mg.Tensor:
    """[heads, queries, keys]. It depends only on distances, so it serves every sentence in a row."""
    # Of 16 buckets for each direction, 8 are exact, and the others grow evenly in ratio up to this.
    farthest = 128
    distances = np.arange(-farthest, farthest + 1)
    reach = np.abs(distances).astype(np.float32)
    far = 8 + (np.log(np.maximum(reach, 8) / 8) / np.float32(np.log(farthest / 8)) * 8).astype(np.int32)
    buckets = np.where(reach < 8, reach, np.minimum(far, 15)).astype(np.int32) + 16 * (distances > 0)
    by_distance = mg.take(layers.parameter("encoder.relative_attention_bias.weight"), buckets, axis=0)
    columns = columns_of(ids)
    return mg.take(
        by_distance.mT, mg.clip(columns - columns[:, None], -farthest, farthest) + farthest, axis=1
    )


def encode(family: Family, config: Config, layers: Layers, inputs: Mapping[str, mg.Tensor]) -> mg.Tensor:
    """A vector for each place of each row."""
    heads, epsilon = config.count(family.heads_key), config.number("layer_norm_eps", 1e-12)
    activation = _ACTIVATIONS.get(config.text(family.activation_key, "gelu"))
    if not activation:
        raise config.invalid(family.activation_key, f"one of {', '.join(_ACTIVATIONS)}")

    ids = inputs["ids"]
    x = layers.rows("embeddings.word_embeddings", ids)
    if family.has_types:
        x = x + layers.rows("embeddings.token_type_embeddings", inputs["types"])
    x = x + layers.rows("embeddings.position_embeddings", _positions(config, inputs))
    x = layers.norm("embeddings.LayerNorm", x, epsilon)
    features = x.shape[-1]
    if not isinstance(features, int) or features % heads:
        raise config.invalid(family.heads_key, f"a divisor of {features}")
    rows, width = mg.shape(ids)[0], mg.shape(ids)[1]
    bias = _relative_bias(layers, ids) if family.has_relative_bias else None

    for index in range(config.count(family.depth_key)):
        layer = f"{family.layers}.{index}."
        query, keys, values = (
            mg.moveaxis(
                mg.reshape(layers.linear(layer + name, x), (rows, width, heads, features // heads)), 2, 1
            )
            for name in family.projections
        )
        mixed = mg.nn.cached_attention(
            query, keys, values, starts=inputs["starts"], ends=inputs["ends"], mask=bias
        )
        mixed = mg.reshape(mg.moveaxis(mixed, 1, 2), (rows, width, features))
        x = layers.norm(
            layer + family.attention_norm, x + layers.linear(layer + family.merge, mixed), epsilon
        )
        expanded = activation(layers.linear(layer + family.expand, x))
        x = layers.norm(
            layer + family.output_norm, x + layers.linear(layer + family.contract, expanded), epsilon
        )
    return x
