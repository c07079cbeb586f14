"""A language model's settings and mapped weights, under the names that transformers gives them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import mpsgraph as mg

from .._config import Config
from .._folder import ModelFolder

# A model that also reads images keeps its text model under one of these.
_PREFIXES = {"language_model.": "", "model.language_model.": "model."}
_FLOATS = (mg.float32, mg.float16, mg.bfloat16)


@dataclass(frozen=True)
class Weight:
    """Floats, or else rows of bytes in a `format` of `mg.nn.dequantize`. `shape` counts elements."""

    data: mg.TensorData
    shape: tuple[int, ...]
    format: str | None = None
    scales: mg.TensorData | None = None
    biases: mg.TensorData | None = None

    def add_to(self, graph: mg.Graph) -> mg.Tensor:
        """Floats keep their dtype. The compiler reads packed bytes where they are, and expands nothing."""
        data = graph.constant(self.data)
        if self.format is None:
            return data
        if self.scales is None or self.biases is None:
            return mg.nn.dequantize(data, format=self.format)
        scales, biases = graph.constant(self.scales), graph.constant(self.biases)
        return mg.nn.dequantize(data, scales, biases=biases, format=self.format)


@dataclass(frozen=True)
class Checkpoint:
    """`dtype` is the precision that the model was saved in, or that its quantised weights decode to."""

    name: str
    config: Config
    weights: Mapping[str, Weight]
    dtype: mg.DType
    end_tokens: list[int] = field(default_factory=list)
    # llama.cpp's converter reorders some weights, and adds 1 to others.
    is_gguf: bool = False

    def weight(self, name: str, *shape: int) -> Weight:
        if name not in self.weights:
            raise mg.FormatError(f"{self.name} lacks the weight {name}")
        weight = self.weights[name]
        if weight.shape != shape:
            raise mg.FormatError(
                f"{self.name}: {name} has the shape {list(weight.shape)}, but the settings need {list(shape)}"
            )
        if weight.format is None and weight.data.dtype not in _FLOATS:
            raise mg.UnsupportedError(f"{self.name}: {name} is {weight.data.dtype.name}, with no scales")
        return weight


def read_config(folder: ModelFolder) -> Config:
    """The settings of the text model. They are checked before any weight is downloaded."""
    config = folder.config()
    if "quant_method" in (quantization := config.section("quantization_config")):
        raise mg.UnsupportedError(
            f"{folder.name} is quantised with {quantization.text('quant_method')}; "
            "use its GGUF, MLX or unquantised form"
        )
    if "text_config" not in config:
        return config
    shared = {key: config.values[key] for key in ("eos_token_id", "quantization") if key in config}
    text = config.section("text_config").with_defaults(**shared)
    return text.with_defaults(model_type=config.text("model_type"))


def read_safetensors(folder: ModelFolder, config: Config) -> Checkpoint:
    """A folder that transformers or MLX saved."""
    tensors = {_text_name(name): tensor for name, tensor in folder.weights().items()}
    weights = {name: Weight(tensor, tensor.shape) for name, tensor in tensors.items()}
    for name in tensors:
        if name.endswith(".scales"):
            layer = name.removesuffix(".scales")
            weights[f"{layer}.weight"] = _mlx_weight(tensors, layer, config.section("quantization"))
    embedding = tensors.get("model.embed_tokens.scales", tensors.get("model.embed_tokens.weight"))
    generation = folder.config("generation_config.json", optional=True)
    end_tokens = [*config.items("eos_token_id", int), *generation.items("eos_token_id", int)]
    return Checkpoint(
        folder.name, config, weights, mg.float32 if embedding is None else embedding.dtype, end_tokens
    )


def _text_name(name: str) -> str:
    for prefix, replacement in _PREFIXES.items():
        if name.startswith(prefix):
            return replacement + name.removeprefix(prefix)
    return name


def _mlx_weight(tensors: Mapping[str, mg.TensorData], layer: str, quantization: Config) -> Weight:
    """MLX packs codes into uint32 from the lowest bit up. A layer may have settings of its own."""
    own = next((name for name in (layer, f"language_model.{layer}") if name in quantization), None)
    if own and isinstance(quantization.values[own], dict):
        quantization = quantization.section(own).with_defaults(**quantization.values)
    mode, bits = quantization.text("mode", "affine"), quantization.count("bits")
    if mode != "affine" or not 2 <= bits <= 8:
        raise mg.UnsupportedError(
            f"{quantization.origin}: {layer} is {mode} with {bits} bits; only affine with 2 to 8 is supported"
        )
    codes, scales, biases = (tensors.get(f"{layer}.{part}") for part in ("weight", "scales", "biases"))
    if codes is not None and scales is not None and biases is not None and scales.ndim == 2:
        rows, columns = scales.shape[0], scales.shape[1] * quantization.count("group_size")
        is_packed = codes.dtype == mg.uint32 and codes.shape == (rows, columns * bits / 32)
        if is_packed and scales.dtype in _FLOATS and biases.shape == scales.shape:
            data = mg.TensorData.from_buffer(
                codes.buffer, (rows, columns * bits // 8), mg.uint8, offset=codes.offset
            )
            return Weight(data, (rows, columns), f"u{bits}", scales, biases)
    raise mg.FormatError(f"{quantization.origin} does not fit the weight, scales and biases of {layer}")
