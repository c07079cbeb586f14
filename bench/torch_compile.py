"""`torch.compile(backend="mpsgraph")` on the CPU, beside Inductor and beside mpsgraph's ONNX route.

    python bench/torch_compile.py [--threads N] [--no-freezing] [ROW...]

Each engine reaches its first result alone, in a fresh process. Inductor has none of the model's kernels in
its cache. The processes stay, and take turns at being timed. Inductor runs with `freezing`, its fastest
setting, which lets it pack weights and stops it from following them.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from suite import ROWS

ENGINES = ("mpsgraph", "ONNX route", "Inductor")
ROUNDS, SECONDS_IN_A_ROUND = 5, 0.06
# Thread pools spin for a while after their work.
PAUSE = 0.02
# Imports belong to no engine's time.
PRELOADED = ["transformers.modeling_utils", "torch._inductor.compile_fx", "mpsgraph.torch"]

Figures = dict[str, float]


def prepare(engine: str, name: str, threads: int, freezing: bool) -> Callable[[], Any]:
    """A call that has yet to compile."""
    import torch

    import mpsgraph as mg
    import mpsgraph.torch

    row = ROWS[name]
    feeds = row.feeds()
    if engine == "ONNX route":
        executable = mg.compile(row.onnx_path(suppress=False), device="cpu", threads=threads)
        return lambda: [*executable.run(feeds).values()]
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    # Without this, torch.compile leaves recurrent layers to eager mode. Inductor would unroll them.
    torch._dynamo.config.allow_rnn = engine == "mpsgraph"
    torch._inductor.config.freezing = freezing and engine == "Inductor"
    # Inductor tests the C++ compiler once on each machine, which is no part of a model's time.
    torch._inductor.config.cpp.vec_isa_ok = True
    options = {"backend": mpsgraph.torch.backend, "fullgraph": True} if engine == "mpsgraph" else {}
    compiled, inputs = torch.compile(row.module(), **options), [*map(torch.from_numpy, feeds.values())]
    return lambda: compiled(*inputs)


def serve(pipe: Connection, cache: str, *settings: Any) -> None:
    """Answers the first request with the first result and its seconds, and each later one with a round."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    call = prepare(*settings)
    pipe.send("ready")
    pipe.recv()
    start = time.perf_counter()
    results = call()
    seconds = time.perf_counter() - start
    pipe.send((np.asarray(results[0] if isinstance(results, list | tuple) else results), seconds))
    while pipe.recv():
        times = []
        while sum(times) < SECONDS_IN_A_ROUND:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))


def ask(pipe: Connection) -> Any:
    time.sleep(PAUSE)
    pipe.send(True)
    return pipe.recv()


def measure(name: str, threads: int, freezing: bool) -> tuple[Figures, Figures]:
    """For each engine, the milliseconds of a call, and the seconds to the first result."""
    context, pipes, processes = multiprocessing.get_context("forkserver"), {}, []
    with tempfile.TemporaryDirectory() as cache:
        try:
            for engine in ENGINES:
                pipes[engine], theirs = context.Pipe()
                arguments = theirs, cache, engine, name, threads, freezing
                processes.append(context.Process(target=serve, args=arguments))
                processes[-1].start()
                theirs.close()
            for pipe in pipes.values():
                pipe.recv()
            first = {engine: ask(pipe) for engine, pipe in pipes.items()}
            expected = first["Inductor"][0]
            for engine, (found, _) in first.items():
                assert np.abs(found - expected).max() <= 1e-3 * np.abs(expected).max(), f"{engine} differs"
            rounds = [{engine: ask(pipe) for engine, pipe in pipes.items()} for _ in range(ROUNDS)]
        finally:
            for process in processes:
                process.kill()
                process.join()
    calls = {engine: 1e3 * statistics.median(each[engine] for each in rounds) for engine in ENGINES}
    return calls, {engine: seconds for engine, (_, seconds) in first.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=[name for name, row in ROWS.items() if not row.int8])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--freezing", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload(PRELOADED)
    print("Model", *(f"{engine}, ms" for engine in ENGINES), "First result, s", "Inductor's", sep=" | ")
    rows = []
    for name in arguments.rows:
        calls, first = measure(name, arguments.threads, arguments.freezing)
        cells = [f"{figure:.2f}" for figure in (*calls.values(), first["mpsgraph"], first["Inductor"])]
        print(ROWS[name].title, *cells, sep=" | ", flush=True)
        ratios = {f"Speed over {engine}": calls[engine] / calls["mpsgraph"] for engine in ENGINES[1:]}
        rows.append(
            ratios | {"Time to the first result over Inductor": first["mpsgraph"] / first["Inductor"]}
        )
    print("\nGeometric means")
    for ratio in rows[0]:
        print(f"{ratio}: {statistics.geometric_mean(row[ratio] for row in rows):.3f}")


if __name__ == "__main__":
    main()
