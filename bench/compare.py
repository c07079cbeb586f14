"""Times mpsgraph beside every installed peer on the suite's models, and checks that their outputs agree.

Each engine has its own process and the same number of threads. They take turns, so that a noisy machine
slows them alike.
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from engines import ENGINES, Job
from report import Measurement, Result, markdown, write_page
from suite import ROWS, Row
from worker import Session, worker

TURN_SECONDS = 0.15
FEWEST_TURNS = 3


def reference_output(job: Job) -> np.ndarray:
    """ONNX Runtime's result in float32, also for an int8 model: without VNNI its integer sums saturate."""
    exact = replace(job.row, int8=False)
    with worker() as call:
        call(Session.load, "onnxruntime", Job(exact, exact.onnx_path(), job.threads))
        return call(Session.output)


def tolerance(job: Job, engine: str) -> float:
    if job.row.int8 or job.precision:
        return 0.5 if job.row.int8 else 0.1
    # A GPU peer may compute in float16.
    return 1e-3 if ENGINES[engine].on_cpu else 2e-2


def measure(row: Row, engines: list[str], threads: int, precision: str | None, seconds: float) -> Result:
    job = Job(row, row.onnx_path(), threads, precision)
    job.onnx.read_bytes()  # Whoever loads first should not pay for the disk.
    expected = reference_output(job)
    names = [name for name in engines if not (row.int8 and ENGINES[name].needs_torch_model)]
    with ExitStack() as stack:
        calls = {name: stack.enter_context(worker()) for name in names}
        measured = {}
        for name in list(names):
            try:
                measured[name] = Measurement(calls[name](Session.load, name, job))
            except Exception as error:
                if ENGINES[name].on_cpu or name == "metal":
                    raise
                print(f"{ENGINES[name].title} cannot run {row.title}: {error!r}", file=sys.stderr)
                names.remove(name)
                del calls[name]
        deadline, turn = time.monotonic() + seconds, 0
        while turn < FEWEST_TURNS or time.monotonic() < deadline:
            for name in names[:: -1 if turn % 2 else 1]:
                measured[name].times += calls[name](Session.time_for, TURN_SECONDS)
            turn += 1
        for name, call in calls.items():
            measured[name].peak_bytes = call(Session.peak_bytes)
            error = float(np.linalg.norm(call(Session.output) - expected) / np.linalg.norm(expected))
            if not error <= tolerance(job, name):
                sys.exit(f"{row.title}: {name} is off by {error:.2g}, more than {tolerance(job, name)}")
            measured[name].error = error if row.int8 or precision else None
        # A longer call's own noise would drown the difference.
        if row.takes_tokens and row.batch * row.shape[0] <= 16:
            longer = [replace(row, shape=(row.shape[0] + extra,)).feeds() for extra in range(1, 16)]
            for name in filter(lambda name: ENGINES[name].takes_new_shapes, names):
                measured[name].new_shape = calls[name](Session.time_new_shapes, longer)
    return Result(row.title, "int8" if row.int8 else precision or "float32", measured)


def processor_name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def main() -> None:
    installed = [name for name, engine in ENGINES.items() if engine.is_installed]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=None)
    parser.add_argument("--engines", nargs="+", choices=installed, default=installed)
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--precision", choices=["bfloat16"], help="for mpsgraph and OpenVINO")
    parser.add_argument("--seconds", type=float, default=8, help="how long to time each row (default: 8)")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the tables and a chart in this page")
    options = parser.parse_args()

    engines = [name for name in ENGINES if name in options.engines]
    if options.precision:
        engines = [name for name in engines if ENGINES[name].takes_precision]
    results = []
    for name in options.rows or [name for name, row in ROWS.items() if not (row.int8 and options.precision)]:
        print(f"Timing {ROWS[name].title}", file=sys.stderr)
        results.append(measure(ROWS[name], engines, options.threads, options.precision, options.seconds))
    text = markdown(results, f"{processor_name()}, {options.threads} threads")
    print(text)
    if options.write:
        write_page(options.write, text, results)


if __name__ == "__main__":
    main()
