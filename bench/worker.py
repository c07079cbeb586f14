"""One engine with one model, in a process of its own so that its memory and its threads are its alone."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, Job, Runner
from suite import Feeds


class Session:
    current: "Session"

    def load(self, engine: str, job: Job) -> float:
        """Seconds from the file to the first result."""
        loader = ENGINES[engine].start(ENGINES[engine].target)
        self.feeds = job.feeds
        start = time.perf_counter()
        self.run: Runner = loader(job)
        self.run(self.feeds)
        return time.perf_counter() - start

    def time_once(self, feeds: Feeds) -> float:
        start = time.perf_counter()
        self.run(feeds)
        return time.perf_counter() - start

    def time_for(self, seconds: float) -> list[float]:
        times = [self.time_once(self.feeds)]
        while sum(times) < seconds:
            times.append(self.time_once(self.feeds))
        return times

    def time_new_shapes(self, feeds: list[Feeds]) -> float:
        """How much longer the first call with a shape takes than the second."""
        return statistics.median(self.time_once(each) - self.time_once(each) for each in feeds)

    def output(self) -> np.ndarray:
        return self.run(self.feeds)

    def peak_bytes(self) -> int:
        if sys.platform == "darwin":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        # Linux's ru_maxrss starts at the parent's size.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def wait_until_idle() -> None:
    """Thread pools spin for a while after a call, which would slow the engine that runs next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def serve(method: Callable[..., Any], *arguments: Any) -> Any:
    if method is Session.load:
        Session.current = Session()
    result = method(Session.current, *arguments)
    wait_until_idle()
    return result


@contextmanager
def worker() -> Iterator[Callable[..., Any]]:
    """Gives a function that calls a method of `Session` in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda method, *arguments: process.submit(serve, method, *arguments).result()
