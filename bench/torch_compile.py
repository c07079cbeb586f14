"""`torch.compile(backend="mpsgraph")` on the CPU, beside Inductor and beside mpsgraph's ONNX route.

    python bench/torch_compile.py [--threads N] [--jobs N] [--freezing] [ROW...]

Each engine reaches its first result in a fresh process, with empty caches. That process then stays, and the
engines of a row take turns at being timed. `--jobs` runs several rows at once, each on cores of its own.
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

ENGINES = ("inductor", "mpsgraph", "onnx")
ROUNDS, SECONDS_IN_A_ROUND = 5, 0.1
# Thread pools spin for a while after their work.
PAUSE = 0.03


def prepare(engine: str, name: str, threads: int, freezing: bool) -> tuple[Callable[[], object], np.ndarray]:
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
    # Without this, torch.compile leaves recurrent layers to eager mode, whichever the back end.
    torch._dynamo.config.allow_rnn = engine == "mpsgraph"
    if engine == "inductor":
        compiled = torch.compile(module, options={"freezing": freezing})
    else:
        compiled = torch.compile(module, backend=mpsgraph.torch.backend, fullgraph=True)
    return lambda: compiled(*inputs), expected


def first(results: object) -> np.ndarray:
    return np.asarray(results[0] if isinstance(results, list | tuple) else results)


def serve(pipe: Connection, engine: str, name: str, cores: list[int], freezing: bool) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        call, expected = prepare(engine, name, len(cores), freezing)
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


def measure(name: str, free_cores: Queue, freezing: bool) -> tuple[list[float], list[float]]:
    """For each engine: the seconds to its first result, and those of a warm call."""
    context, cores = multiprocessing.get_context("forkserver"), free_cores.get()
    pipes, firsts = [], []
    try:
        for engine in ENGINES:
            ours, theirs = context.Pipe()
            context.Process(target=serve, args=(theirs, engine, name, cores, freezing)).start()
            theirs.close()
            firsts.append(ours.recv())
            pipes.append(ours)

        def one_round(pipe: Connection) -> float:
            time.sleep(PAUSE)
            pipe.send(True)
            return pipe.recv()

        rounds = [[*map(one_round, pipes)] for _ in range(ROUNDS)]
    finally:
        for pipe in pipes:
            pipe.send(False)
        free_cores.put(cores)
    warm = [statistics.median(column) for column in zip(*rounds, strict=True)]
    cells = [f"{1e3 * seconds:.2f}" for seconds in warm] + [f"{seconds:.1f}" for seconds in firsts[:2]]
    print(f"| {ROWS[name].title} | {' | '.join(cells)} |", flush=True)
    return firsts, warm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=[name for name, row in ROWS.items() if not row.int8])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--freezing", action="store_true", help="let Inductor treat weights as constants")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count()))
    if arguments.jobs * arguments.threads > len(cores):
        parser.error(f"there are only {len(cores)} cores")
    free_cores: Queue = Queue()
    for job in range(arguments.jobs):
        free_cores.put(cores[job * arguments.threads : (job + 1) * arguments.threads])
    # Imports belong to no engine's time.
    multiprocessing.set_forkserver_preload(
        ["transformers.modeling_utils", "torch._inductor.compile_fx", "mpsgraph.torch"]
    )

    print("| Model | Inductor, ms | `mpsgraph`, ms | ONNX route, ms | Inductor's first, s | Our first, s |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = [*pool.map(lambda name: measure(name, free_cores, arguments.freezing), arguments.rows)]
    mean = statistics.geometric_mean
    print(f"\nSpeed over Inductor's: {mean(warm[0] / warm[1] for _, warm in results):.2f}")
    print(f"Time over the ONNX route's: {mean(warm[1] / warm[2] for _, warm in results):.3f}")
    print(f"First result's time over Inductor's: {mean(firsts[1] / firsts[0] for firsts, _ in results):.2f}")


if __name__ == "__main__":
    main()
