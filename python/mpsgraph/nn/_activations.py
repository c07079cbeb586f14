"""Activations, and softmax."""

from __future__ import annotations

from .._graph import build
from .._tensor import DTypeLike, Operand, Tensor, check_choice

__all__ = [
    "elu",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "log_softmax",
    "mish",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]


def relu(input: Operand, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    return build("relu", input)


def silu(input: Operand, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return build("silu", input)


def mish(input: Operand, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return build("mish", input)


def hardsigmoid(input: Operand, inplace: bool = False) -> Tensor:
    """`clip(x + 3, 0, 6) / 6`."""
    return build("hardsigmoid", input)


def hardswish(input: Operand, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return build("hardswish", input)


def sigmoid(input: Operand) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return build("sigmoid", input)


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x, times the slope where it is negative."""
    return build("leaky_relu", input, negative_slope)


def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, else `alpha * (exp(x) - 1)`."""
    return build("elu", input, alpha)


def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or x where `beta * x` is above the threshold."""
    return build("softplus", input, beta, threshold)


def gelu(input: Operand, approximate: str = "none") -> Tensor:
    """The Gaussian error linear unit: exact, or with `approximate="tanh"` the tanh form."""
    check_choice(approximate, ("none", "tanh"), "gelu: approximate")
    return build("gelu", input, approximate == "tanh")


def softmax(input: Operand, axis: int = -1, *, dtype: DTypeLike | None = None) -> Tensor:
    """Exponentials that sum to 1 along an axis."""
    return build("softmax", input if dtype is None else build("astype", input, dtype), axis)


def log_softmax(input: Operand, axis: int = -1, *, dtype: DTypeLike | None = None) -> Tensor:
    """The logarithm of `softmax`, finite for widely spread inputs."""
    return build("log_softmax", input if dtype is None else build("astype", input, dtype), axis)
