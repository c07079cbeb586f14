"""What MPSGraph's own compiler does across ops: fusing them, and passing memory on in place of a copy."""

from dataclasses import dataclass

import numpy as np

from .products import overruns
from .registry import poison, require

_ALIASES = ("identity", "reshape", "reinterpret")
_VIEWS = (*_ALIASES, "transpose", "slice", "broadcast", "reverse")
_SOURCES = ("placeholder", "constant")


@dataclass
class _Origin:
    """Where a value comes from."""

    # The node whose memory it may be; None for a feed or a constant.
    owner: int | None = None
    # "product", then "scores" once a bias or scale is applied, then "weights" after a softmax.
    stage: str = ""
    # Whether it is a feed with an offset or strides, under any shape or dtype.
    shifted: bool = False
    # Whether it comes straight from a reshape to a lower rank.
    flattened: bool = False
    # The shape of the tensor that it is a slice of.
    cut_from: tuple = ()
    # For a test of equality: the node on its left, and the value on its right.
    compares: tuple = ()


def _breaks_fusion(value):
    return value.size == 1 and 0 < abs(float(value.item())) < 1e-10


class Optimiser:
    """Follows one evaluation, node by node."""

    def __init__(self, run, shifted_feeds=()):
        self._run = run
        self._origins = {index: _Origin(shifted=True) for index in shifted_feeds}
        self._views = []  # Kept alive, as `Run` knows them by id().

    def _origin(self, index):
        return self._origins.get(index, _Origin())

    def _stage(self, selector, operands, values):
        stages = {self._origin(operand).stage for operand in operands}
        if selector.startswith("matrixMul"):
            return "product"
        if selector.startswith((*_ALIASES, "cast")) or (
            selector.startswith("transpose") and "weights" in stages
        ):
            return stages.pop()
        if not stages & {"product", "scores"} or any(_breaks_fusion(values[i]) for i in operands):
            return ""
        if selector.startswith(("addition", "multiplication", "division")):
            return "scores"
        return "weights" if selector.startswith("softMax") else ""

    def result(self, index, selector, operands, values, result):
        """What the node gives once the optimiser has had its way."""
        owner = None if selector.startswith(_SOURCES) else index
        if selector.startswith(_ALIASES):
            owner = self._origin(operands[0]).owner
        if self._is_removed(selector, operands, values):
            owner = self._origin(operands[2]).owner
        self._origins[index] = _Origin(
            owner,
            self._stage(selector, operands, values),
            shifted=selector.startswith(_ALIASES) and self._origin(operands[0]).shifted,
            flattened=selector.startswith("reshape") and result.ndim < values[operands[0]].ndim,
            cut_from=values[operands[0]].shape if selector.startswith("slice") else (),
            compares=(operands[0], values[operands[1]]) if selector.startswith("equal") else (),
        )
        self._check_operands(selector, [self._origin(operand) for operand in operands])
        if selector.startswith(_VIEWS):
            self._note_view(values[operands[0]], result)
            return result
        ends_attention = selector.startswith("matrixMul") and any(
            self._origin(operand).stage == "weights" for operand in operands
        )
        if selector.startswith("matrixMul") and self._sees_through_slices(operands, values):
            return poison(result.shape, result.dtype)
        if ends_attention and result.dtype == np.float32:
            return poison(result.shape, result.dtype)  # It stands for the leak in the fused kernel.
        return np.asarray(result, order="C")

    def _is_removed(self, selector, operands, values):
        if not selector.startswith("select") or not self._run.other_reading("copying_select_is_removed"):
            return False
        compared = self._origin(operands[0]).compares
        return compared[:1] == (operands[2],) and np.array_equal(compared[1], values[operands[1]])

    def _check_operands(self, selector, origins):
        if selector.startswith("matrixMul") and self._run.macos >= 260000:
            require(not any(x.flattened for x in origins), "a reshape to a lower rank feeds a product")
        if selector.startswith(("gather", "scatter")):
            require(not any(x.shifted for x in origins), "a gather or scatter has an operand at an offset")

    def _sees_through_slices(self, operands, values):
        """Slicing a long inner axis inside the graph does not cure its product."""
        left, right = (self._origin(operand).cut_from for operand in operands)
        inner = max((*left[-1:], *right[-2:-1]), default=0)
        return overruns(self._run, *(values[operand] for operand in operands), inner)

    def _note_view(self, source, view):
        strides = self._run.view_strides.get(id(source))
        if not view.flags.c_contiguous and self._run.other_reading("views_reach_kernels"):
            self._run.graph_views.add(id(view))
            self._views.append(view)
        if strides is not None:
            self._run.view_strides[id(view)] = strides
            self._views.append(view)

    def written(self, targets, values, strided):
        """What arrives in the caller's results. `strided` lists the targets that go to a strided view."""
        owners = {None}
        for target in targets:
            origin, value = self._origin(target), values[target]
            unwritten = origin.owner in owners and self._run.other_reading("aliases_are_not_written")
            misplaced = (
                target in strided and origin.stage in ("product", "scores") and self._run.macos < 260000
            )
            owners.add(origin.owner)
            yield poison(value.shape, value.dtype) if unwritten or misplaced else value
