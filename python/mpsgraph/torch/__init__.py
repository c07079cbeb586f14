"""PyTorch models: as graphs, and through `torch.compile(model, backend="mpsgraph")`."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("mpsgraph.torch needs PyTorch, which the extra `torch` installs", name="torch")

from . import _converters  # noqa: F401  (fills the registry)
from ._backend import backend
from ._load import from_exported, from_module
from ._weights import refresh

__all__ = ["backend", "from_exported", "from_module", "refresh"]
