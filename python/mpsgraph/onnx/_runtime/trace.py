"""The file that `enable_profiling` asks for: when each run began and how long it took, for a trace viewer."""

from __future__ import annotations

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from mpsgraph._files import reporting_path, write_file


class Trace:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns % 10**9}.json")
        self._events: list[dict[str, Any]] = []

    def add_run(self, start_ns: int) -> None:
        times = {"ts": (start_ns - self.start_ns) // 1000, "dur": (time.time_ns() - start_ns) // 1000}
        where = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "name": "model_run", "ph": "X", "args": {}, **where, **times})

    def save(self) -> str:
        with reporting_path(self._path):
            write_file(self._path, json.dumps(self._events).encode())
        return str(self._path)
