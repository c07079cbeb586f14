"""`torch.compile(backend="mpsgraph")` on the CPU, beside Inductor and beside mpsgraph's ONNX route.

    python bench/torch_compile.py [--threads N] [--jobs N] [ROW...]

Each engine reaches its first result in a fresh process, Inductor with an empty cache. That process stays, and
the engines of a row take turns at being timed. Inductor with `freezing`, which lets it pack weights and stops
it from following them, joins last. `--jobs` runs several rows at once, each on cores of its own.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from queue import Queue

import numpy as np
from suite import ROWS

ROUNDS, SECONDS_IN_A_ROUND = 5, 0.1
# Thread pools spin for a while after their work.
PAUSE = 0.03
# Imports belong to no engine's time.
PRELOADED = ["transformers.modeling_utils", "torch._inductor.compile_fx", "mpsgraph.torch"]


def prepare(engine: str, name: str, threads: int) -> tuple[Callable[[], object], np.ndarray]:
    """A call that has yet to compile, and eager mode's first result."""
    import torch

    import mpsgraph as mg
    import mpsgraph.torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    row = ROWS[name]
    module, feeds = row.module(), row.feeds()
    inputs = [*map(torch.from_numpy, feeds.values())]
    expected = first(module(*inputs))
    if engine == "onnx":
        executable = mg.compile(row.onnx_path(suppress=False), device="cpu", threads=threads)
        return lambda: [*executable.run(feeds).values()], expected
    # Without this, torch.compile leaves recurrent layers to eager mode. Inductor would unroll them.
    torch._dynamo.config.allow_rnn = engine == "mpsgraph"
    torch._inductor.config.freezing = engine == "frozen"
    options = {"backend": mpsgraph.torch.backend, "fullgraph": True} if engine == "mpsgraph" else {}
    compiled = torch.compile(module, **options)
    return lambda: compiled(*inputs), expected


def first(results: object) -> np.ndarray:
    return np.asarray(results[0] if isinstance(results, list | tuple) else results)


def serve(pipe: Connection, engine: str, name: str, cores: list[int], cache: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache}
    call, expected = prepare(engine, name, len(cores))
    start = time.perf_counter()
    found = first(call())
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max(), err_msg=engine)
    pipe.send(seconds)
    while pipe.recv():
        times = []
        while sum(times) < SECONDS_IN_A_ROUND:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))


class Engines:
    """The processes of one row."""

    def __init__(self, name: str, cores: list[int], cache: str) -> None:
        self._arguments = name, cores, cache
        self.pipes: dict[str, Connection] = {}

    def start(self, engine: str) -> float:
        """The seconds to its first result."""
        context = multiprocessing.get_context("forkserver")
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, engine, *self._arguments)).start()
        theirs.close()
        seconds = ours.recv()
        self.pipes[engine] = ours
        return seconds

    def milliseconds(self, *engines: str) -> list[float]:
        def one_round(engine: str) -> float:
            time.sleep(PAUSE)
            self.pipes[engine].send(True)
            return 1e3 * self.pipes[engine].recv()

        rounds = [[*map(one_round, engines)] for _ in range(ROUNDS)]
        return [statistics.median(column) for column in zip(*rounds, strict=True)]


def measure(name: str, free_cores: Queue) -> dict[str, float]:
    """Prints the row's figures as they come, and returns their ratios."""
    cores, title = free_cores.get(), ROWS[name].title
    with tempfile.TemporaryDirectory() as cache:
        engines = Engines(name, cores, cache)
        try:
            our_first, their_first, _ = map(engines.start, ("mpsgraph", "inductor", "onnx"))
            print(f"{title}: first result in {our_first:.1f} s, Inductor's in {their_first:.1f}", flush=True)
            ours, inductor, onnx = engines.milliseconds("mpsgraph", "inductor", "onnx")
            print(f"{title}: {ours:.2f} ms, Inductor {inductor:.2f}, ONNX route {onnx:.2f}", flush=True)
            engines.start("frozen")
            again, frozen = engines.milliseconds("mpsgraph", "frozen")
            print(f"{title}: {again:.2f} ms, Inductor with freezing {frozen:.2f}", flush=True)
        finally:
            for pipe in engines.pipes.values():
                pipe.send(False)
            free_cores.put(cores)
    return {
        "Speed over Inductor's": inductor / ours,
        "Speed over Inductor's with freezing": frozen / again,
        "Time over the ONNX route's": ours / onnx,
        "Time to the first result over Inductor's": our_first / their_first,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=[name for name, row in ROWS.items() if not row.int8])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count()))
    if arguments.jobs * arguments.threads > len(cores):
        parser.error(f"there are only {len(cores)} cores")
    free_cores: Queue = Queue()
    for job in range(arguments.jobs):
        free_cores.put(cores[job * arguments.threads : (job + 1) * arguments.threads])
    multiprocessing.set_forkserver_preload(PRELOADED)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        rows = [*pool.map(lambda name: measure(name, free_cores), arguments.rows)]
    print("\nGeometric means")
    for ratio in rows[0]:
        print(f"{ratio}: {statistics.geometric_mean(row[ratio] for row in rows):.3f}")


if __name__ == "__main__":
    main()
