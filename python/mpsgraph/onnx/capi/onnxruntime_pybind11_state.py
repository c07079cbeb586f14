"""What ONNX Runtime defines in native code."""

# ruff: noqa: F401, F403

from mpsgraph.onnx._runtime.errors import *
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
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from mpsgraph.onnx._runtime.values import OrtValue
