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
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, Job
from report import Measurement, Result, markdown, milliseconds, write_page
from suite import ROWS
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


class Contest:
    """The engines with one row's model loaded. Their processes end with the stack."""

    def __init__(self, job: Job, engines: list[str], stack: ExitStack) -> None:
        self.job = job
        job.onnx.read_bytes()  # Whoever loads first should not pay for the disk.
        self.calls: dict[str, Callable[..., Any]] = {}
        self.measured: dict[str, Measurement] = {}
        for name in engines:
            if job.row.int8 and ENGINES[name].needs_torch_model:
                continue
            call = stack.enter_context(worker())
            try:
                self.measured[name] = Measurement(call(Session.load, name, job))
                self.calls[name] = call
            except Exception as error:
                if ENGINES[name].on_cpu or name == "metal":
                    raise
                print(f"{ENGINES[name].title} cannot run {job.row.title}: {error!r}", file=sys.stderr)

    def check_outputs(self) -> None:
        job = self.job
        outputs = {name: call(Session.output) for name, call in self.calls.items()}
        expected = (
            outputs["onnxruntime"] if "onnxruntime" in outputs and not job.row.int8 else reference_output(job)
        )
        for name, output in outputs.items():
            error = float(np.linalg.norm(output - expected) / np.linalg.norm(expected))
            if not error <= tolerance(job, name):
                sys.exit(f"{job.row.title}: {name} is off by {error:.2g}, more than {tolerance(job, name)}")
            self.measured[name].error = error if job.row.int8 or job.precision else None

    def run(self, seconds: float) -> Result:
        row, measured = self.job.row, self.measured
        deadline, turn = time.monotonic() + seconds, 0
        turn_seconds = min(TURN_SECONDS, seconds / FEWEST_TURNS / len(self.calls))
        while turn < FEWEST_TURNS or time.monotonic() < deadline:
            for name in list(self.calls)[:: -1 if turn % 2 else 1]:
                measured[name].times += self.calls[name](Session.time_for, turn_seconds)
            turn += 1
        for name, call in self.calls.items():
            measured[name].peak_bytes = call(Session.peak_bytes)
            if row.tries_new_lengths and ENGINES[name].takes_new_shapes:
                longer = [replace(row, shape=(row.shape[0] + extra,)).feeds() for extra in range(1, 16)]
                measured[name].new_shape = call(Session.time_new_shapes, longer)
        self.check_outputs()
        times = ", ".join(f"{name} {milliseconds(each.seconds)} ms" for name, each in measured.items())
        print(f"{row.title}: {times}", file=sys.stderr)
        return Result(row.title, "int8" if row.int8 else self.job.precision or "float32", measured)


def measure(jobs: list[Job], engines: list[str], seconds: float) -> list[Result]:
    """Loads these jobs at the same time, and then times one after another."""
    with ExitStack() as stack:
        with ThreadPoolExecutor(len(jobs)) as pool:
            contests = list(pool.map(lambda job: Contest(job, engines, stack), jobs))
        results = [contest.run(seconds) for contest in contests]
    if len(jobs) > 1:
        for measurement in (each for result in results for each in result.engines.values()):
            measurement.first_result = None
    return results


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
    parser.add_argument(
        "--load-together",
        action="store_true",
        help="saves time on many cores, takes some 15 GB, and leaves out the time to the first result",
    )
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the tables and a chart in this page")
    options = parser.parse_args()

    engines = [name for name in ENGINES if name in options.engines]
    if options.precision:
        engines = [name for name in engines if ENGINES[name].takes_precision]
    names = options.rows or [name for name, row in ROWS.items() if not (row.int8 and options.precision)]
    jobs = [Job(ROWS[name], ROWS[name].onnx_path(), options.threads, options.precision) for name in names]
    groups = [jobs] if options.load_together else [[job] for job in jobs]
    results = [result for group in groups for result in measure(group, engines, options.seconds)]
    text = markdown(results, f"{processor_name()}, {options.threads} threads")
    print(text)
    if options.write:
        write_page(options.write, text, results)


if __name__ == "__main__":
    main()
