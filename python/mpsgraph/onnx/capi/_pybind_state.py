"""ONNX Runtime's other name for its native module."""

from mpsgraph.onnx.capi.onnxruntime_pybind11_state import *  # noqa: F403
