"""Views, joining, splitting and padding."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import torch
from torch import fx

import mpsgraph as mg
from mpsgraph import Tensor, UnsupportedError, _ops
from mpsgraph._frontend.shapes import Extent, along, larger, product, smaller

from .._registry import Node, Scalar, converts, with_an_axis
from .._tensors import inverse, memory_order, shape_of, size_of
from .sizes import require

Sizes = Sequence[Extent]

END = 2**63 - 1


def viewed(node: fx.Node) -> fx.Node | None:
    """The node whose memory this one's result shares in PyTorch."""
    op = node.args[0].target if node.target is operator.getitem else node.target
    is_view = getattr(op, "is_view", False) or op is torch.ops.aten._unsafe_view.default
    return node.args[0] if is_view else None


def _known_first(node: Node, sizes: Sizes) -> list[Extent]:
    """The result's extents where they are fixed, which settles most that are given as -1."""
    return [known if isinstance(known, int) else size for known, size in zip(node.shape, sizes, strict=True)]


@converts("view.default", "_unsafe_view", "_reshape_alias", "_reshape_copy")
def view(node: Node, x: Tensor, size: Sizes, strides: Sizes = ()) -> Tensor:
    return mg.reshape(x, _known_first(node, size))


@converts("view.dtype")
def view_as_dtype(node: Node, x: Tensor, dtype: torch.dtype) -> Tensor:
    if x.dtype.itemsize != node.dtype.itemsize:
        raise UnsupportedError("the two dtypes must have the same width")
    return _ops.bitcast(
        x.astype(mg.uint8) if x.dtype == mg.bool else x, mg.uint8 if node.dtype == mg.bool else node.dtype
    )


@converts()
def expand(node: Node, x: Tensor, size: Sizes, *, implicit: bool = False) -> Tensor:
    sizes = [
        _ops.extent(x, axis) if isinstance(n, int) and n == -1 else n
        for axis, n in enumerate(size, -len(size))
    ]
    return x if shape_of(node.argument_example(0)) == node.shape else mg.broadcast_to(x, sizes)


@converts("prims::broadcast_in_dim")
def broadcast_in_dim(node: Node, x: Tensor, size: Sizes, kept: Sequence[int]) -> Tensor:
    return mg.broadcast_to(mg.expand_dims(x, [axis for axis in range(len(size)) if axis not in kept]), size)


@converts()
def permute(node: Node, x: Tensor, dims: Sequence[int]) -> Tensor:
    return mg.permute_dims(x, dims)


@converts("transpose.int", "t")
def transpose(node: Node, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    x = with_an_axis(x)
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return mg.permute_dims(x, order)


@converts()
def unsqueeze(node: Node, x: Tensor, dim: int) -> Tensor:
    return mg.expand_dims(x, dim)


@converts()
def squeeze(node: Node, x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    shape = shape_of(node.argument_example(0))
    axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return mg.squeeze(x, [axis for axis in axes if shape[axis] == 1]) if shape else x


@converts("slice.Tensor")
def slice_axis(
    node: Node,
    x: Tensor,
    dim: int = 0,
    start: Extent | None = None,
    end: Extent | None = None,
    step: Extent = 1,
) -> Tensor:
    if shape_of(node.argument_example(0))[dim] == node.shape[dim]:
        return x
    return _ops.slice_axes(x, [0 if start is None else start], [END if end is None else end], [dim], [step])


@converts("select.int")
def select(node: Node, x: Tensor, dim: int, index: Extent) -> Tensor:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


@converts("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(node: Node, x: Tensor, sizes: Sizes, dim: int = 0) -> list[Tensor]:
    edges = itertools.accumulate(sizes, initial=0)
    return [_ops.slice_axes(x, [start], [end], [dim]) for start, end in itertools.pairwise(edges)]


@converts("split.Tensor", "unsafe_split.Tensor")
def split(node: Node, x: Tensor, size: Extent, dim: int = 0) -> list[Tensor]:
    return split_with_sizes(node, x, [size] * len(node.fx.meta["val"]), dim)


@converts("unbind.int")
def unbind(node: Node, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [select(node, x, dim, index) for index in range(len(node.fx.meta["val"]))]


@converts()
def cat(node: Node, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # An empty vector may stand among tensors of any rank.
    return mg.concat([node.cast(x) for x in tensors if x.shape != (0,)], axis=dim)


@converts()
def stack(node: Node, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return mg.stack([node.cast(x) for x in tensors], axis=dim)


@converts()
def repeat(node: Node, x: Tensor, repeats: Sizes) -> Tensor:
    return mg.tile(x, repeats)


@converts()
def flip(node: Node, x: Tensor, dims: Sequence[int]) -> Tensor:
    return mg.flip(with_an_axis(x), axis=dims) if dims else x


@converts()
def roll(node: Node, x: Tensor, shifts: Sizes, dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return mg.roll(x, shifts[0])
    for shift, axis in zip(shifts, dims, strict=True):
        x = mg.roll(with_an_axis(x), shift, axis=axis)
    return x


@converts("tril", "triu")
def triangle(node: Node, x: Tensor, diagonal: Extent = 0) -> Tensor:
    return (mg.tril if node.name == "tril" else mg.triu)(x, k=diagonal)


@converts(
    "constant_pad_nd", *(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in (1, 2, 3))
)
def pad(node: Node, x: Tensor, amounts: Sizes, value: Scalar = 0) -> Tensor:
    mode = {"constant": "constant", "reflection": "reflect", "replication": "edge"}[
        node.name.partition("_")[0]
    ]
    before, after = ([*amounts[side::2], *[0] * x.ndim][: x.ndim][::-1] for side in (0, 1))
    if mode == "constant":
        return _ops.pad(x, before, after, mode, node.cast(value))
    # What one end crops may still be read for the other.
    x = _ops.pad(x, [larger(n, 0) for n in before], [larger(n, 0) for n in after], mode)
    return _ops.pad(x, [smaller(n, 0) for n in before], [smaller(n, 0) for n in after])


@converts("diagonal.default")
def diagonal(node: Node, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = mg.moveaxis(x, (dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *rest, rows, columns = _ops.extents(x)
    return x.reshape([*rest, rows * columns])[..., :: columns + 1][..., : smaller(rows, columns)]


@converts()
def unfold(node: Node, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return x.reshape(1)[:size]
    axis = dim % x.ndim
    starts = node.graph.arange((_ops.extent(x, axis) - size) // step + 1) * step
    return mg.moveaxis(mg.take(x, starts[:, None] + node.graph.arange(size), axis=axis), axis + 1, -1)


def _storage(
    node: Node, owner: fx.Node, size: Sizes, strides: Sizes, offset: Extent | None
) -> tuple[Tensor, list[int], Tensor]:
    """A tensor with its axes in PyTorch's order in memory, that order, and the places that a view reads."""
    example = owner.meta["val"]
    order, first = memory_order(example), size_of(example.storage_offset())
    start = size_of(node.argument_example(0).storage_offset()) if offset is None else offset
    if order is None or isinstance(first, str) or isinstance(start, str) or owner not in node.values:
        raise UnsupportedError("the tensor under the view must be dense")
    memory = mg.permute_dims(node.values[owner], order)
    places = node.cast(start - first, mg.int64)
    last = start - first
    for axis, (count, stride) in enumerate(zip(size, strides, strict=True)):
        places = places + along(node.graph.arange(count) * stride, axis, len(size))
        last = last + (count - 1) * stride
    for inside in (start >= first, last < product(_ops.extents(memory))):
        require(inside, "the view reaches memory outside its tensor")
    return memory, order, places


@converts()
def as_strided(node: Node, x: Tensor, size: Sizes, strides: Sizes, offset: Extent | None = None) -> Tensor:
    owner = node.fx.args[0]
    while (base := viewed(owner)) is not None and base in node.values:
        owner = base
    memory, _, places = _storage(node, owner, size, strides, offset)
    return mg.take(memory, places)


@converts()
def as_strided_scatter(
    node: Node, x: Tensor, source: Tensor, size: Sizes, strides: Sizes, offset: Extent | None = None
) -> Tensor:
    memory, order, places = _storage(node, node.fx.args[0], size, strides, offset)
    written = _ops.scatter_elements(memory.reshape(-1), places.reshape(-1), node.cast(source).reshape(-1), 0)
    return mg.permute_dims(written.reshape(_ops.extents(memory)), inverse(order))
