"""From a graph to an `.mlpackage`. The writer itself is C++."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import _core
from mpsgraph._files import checked_path

_UNBOUNDED = -1
_LARGEST_EXTENT = 2**31 - 1


@dataclass(frozen=True)
class Range:
    """A flexible extent in `export`'s shapes, from `lower` to `upper` inclusive. None is no upper bound.

    Core ML prepares the model for `preferred`, which by default is the lowest extent above 0.
    """

    lower: int
    upper: int | None
    preferred: int | None = None


Shape = Sequence[int | Range | range]


def export(
    graph: mg.Graph,
    path: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Shape | Sequence[Shape]] | None = None,
    precision: mg.DType | str | None = None,
) -> None:
    """Writes an `.mlpackage` for macOS 15 and iOS 18. If that fails, an older one at the path stays whole.

    `shapes` maps an input to one shape, which may hold a `Range`, or to a list of fixed shapes whose first is
    the default. `precision="float16"` computes in float16, and inputs and outputs keep their dtypes. One
    `UnsupportedError` lists all that Core ML cannot express.
    """
    if not isinstance(graph, mg.Graph):
        raise mg.DTypeError(f"export takes a Graph, as from mpsgraph.load, not {type(graph).__name__}")
    if not isinstance(shapes, Mapping | None) or not all(isinstance(name, str) for name in shapes or ()):
        raise mg.DTypeError("shapes must map the names of inputs to shapes")
    graph._require_top_level("export the graph")
    choices = {name: _choices(name, given) for name, given in (shapes or {}).items()}
    _core.save_coreml(graph._native, os.fsencode(checked_path(path)), choices, precision)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _choices(name: str, given: Any) -> list[list[tuple[int, int, int]]]:
    if not _is_list(given):
        raise mg.DTypeError(f"shapes: input {name!r} needs a shape or a list of shapes, not {given!r}")
    listed = given if len(given) > 0 and all(map(_is_list, given)) else [given]
    return [[_bounds(name, extent) for extent in shape] for shape in listed]


def _bounds(name: str, extent: Any) -> tuple[int, int, int]:
    """The lower, upper and preferred extent."""
    if isinstance(extent, range) and extent.step == 1 and extent.start < extent.stop:
        extent = Range(extent.start, extent.stop - 1)
    if not isinstance(extent, Range):
        return (_number(name, extent),) * 3
    lower = _number(name, extent.lower)
    upper = _UNBOUNDED if extent.upper is None else _number(name, extent.upper)
    return lower, upper, max(lower, 1) if extent.preferred is None else _number(name, extent.preferred)


def _number(name: str, extent: Any) -> int:
    if isinstance(extent, bool) or not isinstance(extent, int | np.integer):
        raise mg.DTypeError(f"shapes: input {name!r} has the extent {extent!r}; give an integer or a Range")
    if not 0 <= extent <= _LARGEST_EXTENT:
        raise mg.ShapeError(
            f"shapes: input {name!r} has an extent of {extent}, and Core ML needs 1 to {_LARGEST_EXTENT}"
        )
    return operator.index(extent)
