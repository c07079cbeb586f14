"""Check every op, dtype, initialiser, reshape and small model on a device, and write a report for a bug.

Cases run in child processes, so one that aborts is reported and the rest go on. The exit status is 1 when any
is wrong, fails, aborts or hangs.
"""

from __future__ import annotations

import argparse
import fnmatch
import json
import math
import os
import platform
from collections import Counter
from pathlib import Path
from typing import Any

import mpsgraph as mg

from .. import options, report

# On CUDA a case spends its time compiling, on one core. Each child holds some of the GPU's memory.
_MOST_CUDA_JOBS = 4
_PARAVIRTUAL = "this is a virtual machine's GPU, whose faults and speed may differ from a real Mac's"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="the device to check (default: the best one)")
    parser.add_argument(
        "--only", action="append", metavar="PATTERN", help="run the cases that match, such as 'op/gather/*'"
    )
    parser.add_argument(
        "--report",
        type=Path,
        default=Path("mpsgraph-selftest.json"),
        help="the file to write (default: %(default)s)",
    )
    parser.add_argument(
        "--timeout", type=float, default=120, help="seconds for one case (default: %(default)s)"
    )
    parser.add_argument(
        "--jobs",
        type=options.positive,
        metavar="N",
        help=f"cases to run at once (default: 1, or up to {_MOST_CUDA_JOBS} on CUDA)",
    )
    parser.add_argument(
        "--speed", action="store_true", help="also time the small models that pass, here and on the CPU"
    )
    options.add_json(parser)


def _print_speed(speed: dict[str, Any]) -> None:
    if "refused" in speed:
        print(f"No timings: {speed['refused']}")
    for model, times in speed.get("models", {}).items():
        if "error" in times:
            print(f"{model} was not timed: {times['error']}")
        else:
            print(f"{model}: " + ", ".join(f"{name} {value:.3g}" for name, value in times.items()))


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import track

    from mpsgraph._selftest import all_cases
    from mpsgraph._selftest.runner import run_cases
    from mpsgraph._selftest.speed import measure_speed

    if not 0 < args.timeout < math.inf:
        raise mg.Error(f"the timeout must be a positive number of seconds, not {args.timeout}")
    device = mg.Device(args.device)
    cases = list(all_cases())
    if args.only:
        for pattern in args.only:
            if not fnmatch.filter(cases, pattern):
                groups = ", ".join(dict.fromkeys(f"{case.partition('/')[0]}/*" for case in cases))
                raise mg.Error(f"no case matches {pattern!r}; the groups are {groups}")
        cases = [case for case in cases if any(fnmatch.fnmatch(case, pattern) for pattern in args.only)]
    args.report.touch()  # a bad path should not come to light only after the run

    console = Console(stderr=True)
    jobs = args.jobs or (min(_MOST_CUDA_JOBS, os.cpu_count() or 1) if device.name.startswith("cuda") else 1)
    running = run_cases(cases, device.name, args.timeout, jobs)
    shown = track(
        running, f"Checking {device.name}", len(cases), console=console, disable=not console.is_terminal
    )
    by_case = {outcome.case: outcome for outcome in shown}
    outcomes = [by_case[case] for case in cases]
    counts = Counter(outcome.status for outcome in outcomes)
    summary: dict[str, Any] = {
        "version": mg.__version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "device": device.name,
        "hardware": device.description,
        "paravirtual": "paravirtual" in device.description.lower(),
        "counts": dict(counts),
        "not_passed": [outcome._asdict() for outcome in outcomes if outcome.status != "passed"],
    }
    if args.speed:
        passed = [outcome.case for outcome in outcomes if outcome.status == "passed"]
        summary["speed"] = measure_speed(passed, device, args.timeout)
    args.report.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")

    faults = [outcome for outcome in outcomes if outcome.is_fault]
    if args.json:
        report.print_json(summary)
    else:
        for fault in faults:
            print(f"{fault.case} {fault.status}: {fault.detail}")
        if args.speed:
            _print_speed(summary["speed"])
        report.print_rows(
            [
                ("Device", f"{device.name} ({device.description})"),
                *([("Note", _PARAVIRTUAL)] if summary["paravirtual"] else []),
                ("Cases", ", ".join(f"{count} {status}" for status, count in counts.items())),
                ("Report", str(args.report)),
            ]
        )
    return 1 if faults else 0
