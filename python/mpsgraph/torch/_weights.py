"""Parameters as constants: sharing their memory, and noticing when they change."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import torch

import mpsgraph as mg
from mpsgraph import Buffer, Tensor, TensorData, UnsupportedError

from ._tensors import example_dtype, inverse, memory_order

# It differs once a tensor's memory has been replaced, or written through PyTorch.
Stamp = tuple[int, int, int]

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


def stamps(tensors: Sequence[torch.Tensor]) -> list[Stamp]:
    try:
        return [(_refreshes, tensor.data_ptr(), tensor._version) for tensor in tensors]
    except RuntimeError:  # a tensor that was made in inference mode counts no versions
        return [(_refreshes, x.data_ptr(), 0 if x.is_inference() else x._version) for x in tensors]


def content(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.detach().contiguous().view(torch.uint8).cpu().numpy())


def shared_weight(tensor: torch.Tensor, changes_unseen: bool) -> Weight:
    """The same object for as long as the tensor stays as it is."""
    key, stamp = id(tensor), (*stamps([tensor]), changes_unseen and content(tensor))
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
