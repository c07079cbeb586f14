"""Prints the time that an application spends in its sessions: at first, loading included, and once warm.

stopwatch.py NAME
"""

import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import onnxruntime
from programs import PROGRAMS

WARM_RUNS = 5
spent: list[float] = []


def timed(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = method(*arguments, **options)
        spent[-1] += time.perf_counter() - start
        return result

    return call


def loading_once(load: Callable[..., None]) -> Callable[..., None]:
    """The programs make their sessions on every run, where a server would keep them."""
    states: dict[object, dict[str, Any]] = {}

    def initialise(session: Any, path_or_bytes: Any, *arguments: Any, **options: Any) -> None:
        if path_or_bytes not in states:
            load(session, path_or_bytes, *arguments, **options)
        session.__dict__ = states.setdefault(path_or_bytes, session.__dict__)

    return initialise


if __name__ == "__main__":
    session = onnxruntime.InferenceSession
    session.__init__ = timed(loading_once(session.__init__))
    session.run = timed(session.run)
    session.run_with_iobinding = timed(session.run_with_iobinding)
    for _ in range(1 + WARM_RUNS):
        spent.append(0)
        PROGRAMS[sys.argv[1]][1]()
    print(f"in sessions: {spent[0] * 1e3:.0f} ms at first, {statistics.median(spent[1:]) * 1e3:.1f} ms warm")
