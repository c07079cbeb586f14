"""The modules from which libraries import ONNX Runtime's exceptions and classes."""

from mpsgraph.onnx.capi import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
