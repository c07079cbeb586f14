"""Times the small models, for `selftest --speed`."""

from __future__ import annotations

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import mpsgraph as mg
from mpsgraph import _core

from .checking import Array, trace
from .models import MODELS
from .runner import run_cases

# Before a model's name, this asks the child process for its times.
TIMED = "timed/"
_RUNS = 50


def _milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def _median_run(exe: mg.Executable, feeds: dict[str, Array]) -> float:
    exe.run(feeds)
    return statistics.median(_milliseconds(lambda: exe.run(feeds)) for _ in range(_RUNS))


def _package_times(exe: mg.Executable, feeds: dict[str, Array]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mpsgraphpackage")
        signature = mg.metal.export_package(exe, {}, path)
        inputs = [
            mg.TensorData(feeds[entry["name"]].reshape(entry["shape"]), device=exe.device, copy=True)
            for entry in signature["inputs"]
        ]
        results = [mg.TensorData.zeros(e["shape"], e["dtype"], exe.device) for e in signature["outputs"]]
        run = partial(_core.metal_run_package, os.fsencode(path), inputs, results)
        loading = _milliseconds(run)
        return {"bare_run_ms": 1000 * statistics.median(run(runs=1 + _RUNS)[1:]), "package_ms": loading}


def time_model(name: str, device: mg.Device) -> dict[str, float]:
    model = MODELS[name]()
    graph, feeds = trace(*model), {f"x{i}": x for i, x in enumerate(model.feeds)}
    times = {"compile_ms": _milliseconds(lambda: graph.compile(device=device).run(feeds))}
    with graph.compile(device=device) as exe, graph.compile(device="cpu") as on_cpu:
        times |= {"run_ms": _median_run(exe, feeds), "cpu_run_ms": _median_run(on_cpu, feeds)}
        if device.name == "metal":
            times |= _package_times(exe, feeds)
    return times


def measure_speed(passed: Iterable[str], device: mg.Device, timeout: float) -> dict[str, Any]:
    """The report's part on speed, for the models among the cases that passed."""
    if "not Apple hardware" in device.description:
        return {"refused": "this device is a stand-in, whose speed says nothing about a Mac's"}
    names = [TIMED + case for case in passed if case in MODELS]
    if not names:
        return {"refused": "no case of model/* ran and passed"}
    return {
        "models": {
            case.removeprefix(TIMED): json.loads(detail) if status == "passed" else {"error": detail}
            for case, status, detail in run_cases(names, device.name, timeout)
        }
    }
