"""What a model's sentence-transformers files say comes after the transformer."""

from __future__ import annotations

from dataclasses import dataclass, field

import mpsgraph as mg

from .._config import Config
from .._folder import ModelFolder
from .encoders import Activation, Layers
from .pooling import pool, read_modes

_ACTIVATIONS: dict[str, Activation] = {
    "Identity": lambda x: x,
    "Tanh": mg.tanh,
    "Sigmoid": mg.nn.sigmoid,
    "ReLU": mg.nn.relu,
    "GELU": mg.nn.gelu,
    "SiLU": mg.nn.silu,
}


def read_activation(config: Config, key: str, default: str) -> Activation:
    """The files name a PyTorch class, such as `torch.nn.modules.activation.Tanh`."""
    if activation := _ACTIVATIONS.get(config.text(key, default).rpartition(".")[2]):
        return activation
    raise config.invalid(key, f"one of PyTorch's {', '.join(_ACTIVATIONS)}")


@dataclass
class Modules:
    transformer: ModelFolder
    pooling: Config = field(default_factory=lambda: Config({}, ""))
    # The folder of each dense layer, or None for normalising.
    steps: list[ModelFolder | None] = field(default_factory=list)
    normalizes: bool = False  # at the very end, which the caller can turn off

    @staticmethod
    def read(folder: ModelFolder) -> Modules:
        """A plain transformer, with no such files, is pooled by its mean."""
        if not folder.has("modules.json"):
            return Modules(folder)
        listing = Config({"modules": folder.json("modules.json")}, str(folder.path / "modules.json"))
        entries = [Config(entry, listing.origin) for entry in listing.items("modules", dict)]
        kinds = [entry.text("type").rpartition(".")[2] for entry in entries]
        if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize", "Dropout"}:
            raise mg.UnsupportedError(
                f"{folder.name} has the modules {', '.join(kinds)}; mpsgraph runs a Transformer and a "
                "Pooling, and then any Dense and Normalize"
            )
        folders = [folder.inside(entry.text("path", "")) for entry in entries]
        steps = [
            place if kind == "Dense" else None
            for kind, place in zip(kinds, folders, strict=True)
            if kind in ("Dense", "Normalize")
        ]
        normalizes = steps[-1:] == [None]
        return Modules(folders[0], folders[1].config(), steps[: len(steps) - normalizes], normalizes)

    def apply(self, graph: mg.Graph, hidden: mg.Tensor, inputs: dict[str, mg.Tensor]) -> mg.Tensor:
        x = mg.concat([pool(mode, hidden, inputs) for mode in read_modes(self.pooling)], axis=-1)
        for folder in self.steps:
            if folder is None:
                x = x / mg.maximum(mg.sqrt(mg.vecdot(x, x))[..., None], 1e-12)
                continue
            config, layers = folder.config(), Layers(graph, folder.weights(), folder.name)
            y = read_activation(config, "activation_function", "Tanh")(layers.linear("linear", x))
            if config.flag("use_residual"):
                y = y + (x if x.shape[-1] == y.shape[-1] else layers.linear("residual", x))
            x = y
        return x
