"""Importing this fills the registry."""

from . import (  # noqa: F401
    control,
    creation,
    elementwise,
    indexing,
    layers,
    layout,
    recurrent,
    reductions,
    sizes,
    sorting,
    special,
    windows,
)
