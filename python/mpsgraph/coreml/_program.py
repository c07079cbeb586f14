"""A MIL program, whichever of its three forms it was read from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpsgraph import FormatError, UnsupportedError

Array = NDArray[Any]
DeclaredShape = tuple[int | str | None, ...] | None  # None when the rank is not known

MAX_RANK = 16
# A loop whose values change shape is traced twice, so the work may double with each level.
MAX_BLOCK_DEPTH = 8

# Narrow integers are held one to a byte.
NARROW_BITS = {"int4": 4, "uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "uint6": 6}
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMPY_NAMES = {
    **{name: name for name in ("bool", *_INTEGERS)},
    **{name: "int8" if name == "int4" else "uint8" for name in NARROW_BITS},
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
}


def has_dtype(element: str) -> bool:
    return element == "bf16" or element in _NUMPY_NAMES


def numpy_dtype(element: str) -> np.dtype[Any]:
    if element == "bf16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if element not in _NUMPY_NAMES:
        raise UnsupportedError(f"there is no dtype for {element!r}")
    return np.dtype(_NUMPY_NAMES[element])


def check_block_depth(depth: int) -> None:
    if depth > MAX_BLOCK_DEPTH:
        raise FormatError(f"blocks may nest at most {MAX_BLOCK_DEPTH} deep")


@dataclass(frozen=True)
class Type:
    kind: str  # "tensor", "state", "list", "tuple" or "dict"
    element: str = ""  # as MIL text spells it: "fp16", "string"
    shape: DeclaredShape = None


@dataclass(frozen=True)
class Literal:
    value: Any  # an array, a string, a list, or an `UnsupportedError` to raise if it is used
    element: str = ""


@dataclass(frozen=True)
class Variable:
    name: str
    type: Type


@dataclass
class Operation:
    op: str
    arguments: dict[str, list[str | Literal]]  # a string is a variable's name
    results: list[Variable]
    blocks: list[Block] = field(default_factory=list)
    line: int | None = None

    def __str__(self) -> str:
        name = f" {self.results[0].name!r}" if self.results else ""
        return f"{self.op}{name}" + (f" on line {self.line}" if self.line else "")


@dataclass
class Block:
    parameters: list[Variable]
    operations: list[Operation]
    results: list[str]


@dataclass(frozen=True)
class Default:
    """What an optional input is filled with when it is not fed."""

    value: float
    shape: tuple[int, ...] = ()  # needed only when the input's own shape is flexible


@dataclass
class Function:
    opset: int  # the version of iOS that introduced it
    body: Block
    defaults: dict[str, Default] = field(default_factory=dict)


def choose_function(names: list[str], wanted: str | None, default: str = "") -> str:
    if not names:
        raise FormatError("the program has no function")
    if wanted is None:
        return next((name for name in (default, "main") if name in names), names[0])
    if wanted not in names:
        raise FormatError(f"the program has no function {wanted!r}; it has {', '.join(map(repr, names))}")
    return wanted
