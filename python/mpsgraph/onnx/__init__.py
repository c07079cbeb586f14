"""ONNX models: the importer, ONNX's backend interface, and ONNX Runtime's session interface."""

from mpsgraph.onnx import backend, capi
from mpsgraph.onnx._load import from_proto
from mpsgraph.onnx._runtime.binding import IOBinding
from mpsgraph.onnx._runtime.importing import install
from mpsgraph.onnx._runtime.importing import tool as _tool
from mpsgraph.onnx._runtime.model import ModelMetadata, NodeArg
from mpsgraph.onnx._runtime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from mpsgraph.onnx._runtime.providers import get_all_providers, get_available_providers, get_device
from mpsgraph.onnx._runtime.switches import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from mpsgraph.onnx._runtime.values import OrtValue
from mpsgraph.onnx._session import InferenceSession

__version__ = get_version_string()

# Under this name, a type checker would accept any misspelt attribute.
globals()["__getattr__"] = _tool

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "backend",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "from_proto",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
