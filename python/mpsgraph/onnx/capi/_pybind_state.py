"""ONNX Runtime's other name for its native module."""

from typing import Any

from mpsgraph.onnx._runtime.importing import real_onnxruntime
from mpsgraph.onnx.capi.onnxruntime_pybind11_state import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The real package's quantisers import their native routines from here."""
    if not name.startswith("quantize_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(real_onnxruntime().capi._pybind_state, name)
