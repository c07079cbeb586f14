"""ONNX Runtime's switches for the whole process. mpsgraph keeps no log, and sends nothing anywhere."""

from __future__ import annotations

from typing import Any

import mpsgraph as mg
from mpsgraph.onnx._runtime.errors import joined
from mpsgraph.onnx._runtime.options import warn

# The release whose interface this follows. Libraries compare it with the oldest one that they accept.
VERSION = "1.32.0"


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this module follows, which is also its `__version__`."""
    return VERSION


def get_build_info() -> str:
    """One line that names mpsgraph and its version."""
    return f"mpsgraph {mg.__version__}, with the interface of ONNX Runtime {VERSION}"


def set_default_logger_severity(severity: int) -> None:
    """Takes a level from 0 to 4. It has no effect, because mpsgraph keeps no log."""
    if severity not in range(5):
        raise joined(f"the severity must be from 0 to 4, not {severity!r}", mg.Error, RuntimeError)


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect, because mpsgraph keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect, because mpsgraph has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect, because mpsgraph has no telemetry."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Has no effect. `MPSGRAPH_THREADS` sets the threads of every session."""


def preload_dlls(*args: Any, **kwargs: Any) -> None:
    """Has no effect, because mpsgraph finds NVIDIA's libraries by itself."""


def set_seed(seed: int) -> None:
    """Warns, because a random operator is repeatable only if it has a `seed` attribute."""
    warn("mpsgraph ignores set_seed: random operators without a seed attribute differ on every run")
