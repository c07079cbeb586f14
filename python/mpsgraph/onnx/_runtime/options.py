"""The options of sessions and runs. One that only tunes ONNX Runtime is accepted; one that would change
results is honoured, or else warns."""

from __future__ import annotations

import enum
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import mpsgraph as mg
from mpsgraph.onnx._runtime.errors import joined
from mpsgraph.onnx._runtime.values import OrtValue

# Session config entries and provider options that change ONNX Runtime's arithmetic when they are on.
_CHANGE_RESULTS = {
    "session.set_denormal_as_zero",
    "optimization.enable_gelu_approximation",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "trt_fp16_enable",
    "trt_bf16_enable",
    "trt_int8_enable",
    "AllowLowPrecisionAccumulationOnGPU",
}


def warn(message: str) -> None:
    """Points at the nearest caller outside mpsgraph."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mpsgraph."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def warn_of_arithmetic(settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if key in _CHANGE_RESULTS and str(value).lower() in ("1", "true"):
            warn(f"mpsgraph ignores {key}, so results may differ; its own option for this is `precision`")


def _entry(entries: Mapping[str, str], key: str, owner: str) -> str:
    if key not in entries:
        raise joined(f"there is no {owner} config entry {key!r}", mg.Error, RuntimeError)
    return entries[key]


def _check_lengths(**lists: Sequence[Any]) -> None:
    if len({len(values) for values in lists.values()}) > 1:
        raise joined(f"{' and '.join(lists)} differ in length", mg.ShapeError, RuntimeError)


class GraphOptimizationLevel(enum.IntEnum):
    """ONNX Runtime's levels. They have no effect: compiling always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """ONNX Runtime's modes. They have no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """ONNX Runtime's orders of nodes. They have no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions:
    """How to make a session.

    `intra_op_num_threads` sets the CPU's threads, if it is positive. `optimized_model_filepath` receives the
    model as it is. `enable_profiling` records the time of each run. The other fields tune ONNX Runtime's
    internals, and have no effect.
    """

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.profile_file_prefix = "onnxruntime_profile_"
        self.optimized_model_filepath = ""
        self.use_deterministic_compute = False
        self.use_per_session_threads = True
        self.log_severity_level = 2
        self.log_verbosity_level = 0
        self.logid = ""
        self._entries: dict[str, str] = {}
        self._extents_by_name: dict[str, int] = {}
        self._extents_by_denotation: dict[str, int] = {}
        self._initializers: dict[str, OrtValue] = {}
        self._files: dict[str, bytes] = {}
        self._libraries: list[str] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores a setting. Only `session.model_external_initializers_file_folder_path` has an effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The setting that was stored under a key."""
        return _entry(self._entries, key, "session")

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Fixes the extent of the inputs' dimensions of this name."""
        self._extents_by_name[dim_name] = _extent(dim_value)

    def add_free_dimension_override_by_denotation(self, dim_denotation: str, dim_value: int) -> None:
        """Fixes the extent of the inputs' dimensions that have this denotation, such as `DATA_BATCH`."""
        self._extents_by_denotation[str(dim_denotation).lower()] = _extent(dim_value)

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """Replaces one of the model's initialisers. A session copies the value when it is made."""
        if not isinstance(ort_value, OrtValue):
            raise mg.DTypeError(f"initialiser {name!r} must be an OrtValue, not {type(ort_value).__name__}")
        self._initializers[name] = ort_value

    def add_external_initializers(self, names: Sequence[str], ort_values: Sequence[OrtValue]) -> None:
        """`add_initializer` for several."""
        _check_lengths(names=names, ort_values=ort_values)
        for name, value in zip(names, ort_values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of the files that hold a model's external data."""
        _check_lengths(names=names, buffers=buffers, lengths=lengths)
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = memoryview(buffer).cast("B")[:length].tobytes()

    def register_custom_ops_library(self, library_path: str | os.PathLike[str]) -> None:
        """Only a model that falls back on ONNX Runtime can use the library. Any other session warns."""
        self._libraries.append(os.fspath(library_path))

    def has_providers(self) -> bool:
        """False: providers are given to the session."""
        return False


def _extent(value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise mg.DTypeError(f"an extent must be an integer, not {type(value).__name__}")
    if not 0 <= value < 2**63:
        raise mg.ShapeError(f"{value} is not an extent")
    return int(value)


class RunOptions:
    """Set `terminate`, from any thread, to end the runs that were given these options with `Fail`.

    A loop stops between two iterations; other work that has started is finished first. The other fields have
    no effect.
    """

    def __init__(self) -> None:
        self.terminate = False
        self.only_execute_path_to_fetches = False
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Stores a setting, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The setting that was stored under a key."""
        return _entry(self._entries, key, "run")
