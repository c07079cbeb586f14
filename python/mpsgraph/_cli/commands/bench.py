"""Time a model. Inputs that are not given are made up."""

from __future__ import annotations

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import mpsgraph as mg
from mpsgraph._reconverting import compile_model

from .. import feeds, options, report
from ..report import spell_seconds

_T = TypeVar("_T")
_MIN_RUNS = 5
_MEASURING_SECONDS = 2.0
_WARMING_SECONDS = 0.2


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    feeds.add_sizes(parser)
    feeds.add_files(parser)
    parser.add_argument(
        "--runs", type=options.positive, metavar="N", help="timed runs (default: 2 seconds' worth)"
    )
    parser.add_argument("--profile", action="store_true", help="also show the time of each kind of step")
    options.add_compiling(parser)
    options.add_json(parser)


def _timed(work: Callable[[], _T]) -> tuple[_T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _repeat(work: Callable[[], object], runs: int, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < runs or time.perf_counter() < deadline:
        times.append(_timed(work)[1])
    return times


def run(args: argparse.Namespace) -> int:
    graph, load_seconds = _timed(lambda: mg.load(args.model))
    return feeds.attempt(args, graph, lambda given: _measure(args, graph, given, load_seconds))


def _measure(args: argparse.Namespace, graph: mg.Graph, given: feeds.Arrays, load_seconds: float) -> int:
    executable, compile_seconds = _timed(lambda: compile_model(graph, **options.compiling(args)))

    chosen = feeds.chosen_extents(args, graph)

    def once() -> None:
        executable.run(given)

    first_seconds = _timed(once)[1]
    _repeat(once, 1, _WARMING_SECONDS)
    times = _repeat(once, args.runs, 0) if args.runs else _repeat(once, _MIN_RUNS, _MEASURING_SECONDS)
    result: dict[str, Any] = {
        "device": executable.device.name,
        "inputs": report.describe_tensors(given),
        "chosen_extents": dict.fromkeys(chosen, 1),
        "load_seconds": load_seconds,
        "compile_seconds": compile_seconds,
        "first_run_seconds": first_seconds,
        "runs": len(times),
        "min_seconds": min(times),
        "median_seconds": float(np.median(times)),
        "p90_seconds": float(np.percentile(times, 90)),
    }
    if args.profile:
        steps: dict[str, float] = defaultdict(float)
        for entry in executable.profile(given):
            steps[entry.step] += entry.seconds
        result["steps"] = dict(sorted(steps.items(), key=lambda item: -item[1]))
    if args.json:
        report.print_json(result)
    else:
        _show(result, executable.device, chosen)
    return 0


def _show(result: report.Report, device: mg.Device, chosen: dict[str, str]) -> None:
    assumed = [
        ("Assumed", f"an extent of 1 for {', '.join(chosen)}, which may be far less than you will feed"),
        ("", f"set real sizes with {' '.join(dict.fromkeys(chosen.values()))}"),
    ]
    steps = result.get("steps", {}).items()
    spread = (
        f"fastest {spell_seconds(result['min_seconds'])}, 90% within {spell_seconds(result['p90_seconds'])}"
    )
    report.print_rows(
        [
            ("Device", f"{device.name} ({device.description})"),
            *report.tensor_rows("Inputs", result["inputs"]),
            *(assumed if chosen else ()),
            ("Load", spell_seconds(result["load_seconds"])),
            ("Compile", spell_seconds(result["compile_seconds"])),
            ("First run", spell_seconds(result["first_run_seconds"])),
            ("Median", f"{spell_seconds(result['median_seconds'])} over {result['runs']} runs ({spread})"),
            *(
                ("" if i else "Steps", spell_seconds(seconds), step)
                for i, (step, seconds) in enumerate(steps)
            ),
        ]
    )
