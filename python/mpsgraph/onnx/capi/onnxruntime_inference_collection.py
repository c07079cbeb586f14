"""What ONNX Runtime defines in Python."""

from mpsgraph.onnx._runtime.binding import IOBinding
from mpsgraph.onnx._runtime.values import OrtValue
from mpsgraph.onnx._session import InferenceSession

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
