"""The cases of `mpsgraph selftest`, which compare a device with the plain evaluator and with NumPy."""

from __future__ import annotations

from .checking import Case
from .data import data_cases
from .kernels import kernel_cases
from .models import model_cases
from .ops import op_cases, size_cases


def all_cases() -> dict[str, Case]:
    return {**data_cases(), **op_cases(), **size_cases(), **kernel_cases(), **model_cases()}
