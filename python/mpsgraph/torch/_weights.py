"""Parameters as constants: sharing their memory, and noticing when they change."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

import mpsgraph as mg
from mpsgraph import Buffer, Tensor, TensorData, UnsupportedError

from ._tensors import borrowed, device_name, example_dtype, inverse, memory_order

_refreshes = 0
# By the id of a live tensor. Devices know a weight by its buffer, so graphs with the same one pack it once.
_shared: dict[int, tuple[object, Weight, weakref.ref[torch.Tensor]]] = {}


@dataclass(frozen=True)
class Weight:
    """A tensor's elements, in the order that they have in memory."""

    data: TensorData
    order: list[int]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Weight:
        dtype = example_dtype(tensor)
        if tensor.is_meta or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            kind = "a tensor on the meta device" if tensor.is_meta else f"a {type(tensor).__name__}"
            raise UnsupportedError(f"{kind} has no plain data to serve as a weight")
        host = tensor.detach().cpu().resolve_neg()
        order = memory_order(host) or list(range(host.ndim))
        dense = host.permute(order).contiguous()
        # While the original's memory lives, no other tensor can get its address, and with it its stamp.
        owner = dense, tensor.detach()
        memory = Buffer.from_address(dense.data_ptr(), dense.nbytes, owner=owner, readonly=True, device="cpu")
        return cls(TensorData.from_buffer(memory, tuple(dense.shape), dtype), order)

    def add_to(self, graph: mg.Graph) -> Tensor:
        constant = graph.constant(self.data)
        is_in_order = self.order == sorted(self.order)
        return constant if is_in_order else mg.permute_dims(constant, inverse(self.order))


class Stamps(NamedTuple):
    """They differ once a tensor's memory has been replaced, or written through PyTorch.

    Every call takes them for hundreds of weights, and flat lists are the quickest to make and to compare.
    """

    refreshes: int
    addresses: list[int]
    versions: list[int]

    @classmethod
    def of(cls, tensors: Sequence[torch.Tensor]) -> Stamps:
        try:
            versions = [x._version for x in tensors]
        except RuntimeError:  # a tensor that was made in inference mode counts no versions
            versions = [0 if x.is_inference() else x._version for x in tensors]
        return cls(_refreshes, [x.data_ptr() for x in tensors], versions)

    def changed_since(self, old: Stamps) -> set[int]:
        """The positions of the tensors that differ."""
        now, then = (zip(stamps.addresses, stamps.versions, strict=True) for stamps in (self, old))
        differences = enumerate(map(operator.ne, now, then))
        return {i for i, differs in differences if differs or self.refreshes != old.refreshes}


def content(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.detach().contiguous().view(torch.uint8).cpu().numpy().data)


def content_reader(vectors: Sequence[torch.Tensor]) -> Callable[[], bytes]:
    """What gives `content(torch.cat(vectors))`, for as long as they keep their memory.

    It is a program of ours, because that follows a model's run on the GPU sooner than PyTorch's ops do.
    """
    graph, host = mg.Graph(), torch.cat(vectors).detach().cpu()
    feeds = {f"vector{i}": borrowed(vector.detach()) for i, vector in enumerate(vectors)}
    parts = [
        graph.placeholder(x.shape, x.dtype, name).astype(example_dtype(host)) for name, x in feeds.items()
    ]
    executable = graph.compile({"all": mg.concat(parts)}, device=device_name(vectors[0].device), threads=1)
    out, memory = {"all": borrowed(host)}, host.view(torch.uint8).numpy()

    def read() -> bytes:
        executable.run(feeds, out)
        return bytes(memory.data)

    return read


def shared_weight(tensor: torch.Tensor, changes_unseen: bool) -> Weight:
    """The same object for as long as the tensor stays as it is."""
    key, stamp = id(tensor), (Stamps.of([tensor]), changes_unseen and content(tensor))
    entry = _shared.get(key)
    if entry is None or entry[0] != stamp:
        entry = stamp, Weight.of(tensor), weakref.ref(tensor, lambda _: _shared.pop(key, None))
        _shared[key] = entry
    return entry[1]


def refresh() -> None:
    """Makes every module that `torch.compile` gave to mpsgraph read its parameters again at its next call.

    It is needed only after a write that PyTorch does not count, such as one through `.data` or NumPy.
    """
    global _refreshes
    _refreshes += 1
    _shared.clear()
