"""The suite on the CUDA device beside PyTorch: float16, a small and a large batch, inputs on the GPU.

PyTorch runs eagerly, and compiled with CUDA graphs and frozen weights. Every engine takes and returns the
tensors that the ONNX file has. Each row gets ready in a process of its own, and then they are timed in turn.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from suite import ARCHITECTURES, Row

Runs = dict[str, Callable[[], Any]]
Lock = AbstractContextManager[Any]
TOLERANCE = 3e-2  # of the largest output: both sides round every layer to float16
PEERS = ("eager", "compiled")

FIRST_RESULT = """
import sys, time, mpsgraph as mg, mpsgraph.onnx, suite
row = suite.ARCHITECTURES[sys.argv[1]]
path, feeds = row.onnx_path(suppress=False), row.feeds()
start = time.perf_counter()
mg.compile(path, device="cuda", precision="float16").run(feeds)
print(time.perf_counter() - start)
"""


def prepare(row: Row, options: argparse.Namespace, file_lock: Lock, gpu_lock: Lock) -> tuple[Runs, str]:
    """Each engine's call, warmed up and checked, and our profile."""
    import torch

    import mpsgraph as mg

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    with file_lock:
        path = row.onnx_path(suppress=False)
    inputs = {name: torch.from_numpy(array).cuda() for name, array in row.feeds().items()}
    feeds = {name: mg.from_dlpack(tensor) for name, tensor in inputs.items()}
    exe = mg.compile(path, device="cuda", precision="float16")
    exe.warmup({name: tuple(tensor.shape) for name, tensor in inputs.items()})
    with gpu_lock:  # the first run times its choices
        exe.run(feeds)
        profile = exe.profile(feeds)
    runs: Runs = {"ours": lambda: list(exe.run(feeds).values())}

    layout = torch.channels_last if len(row.shape) == 3 else torch.preserve_format
    model = row.module().half().cuda().to(memory_format=layout)
    arguments = [tensor.to(memory_format=layout) for tensor in inputs.values()]

    def forward(*tensors: torch.Tensor) -> list[torch.Tensor]:
        results = model(*(t.half() if t.is_floating_point() else t for t in tensors))
        return [t.float() for t in (results if isinstance(results, tuple) else [results])]

    runs["eager"] = lambda: forward(*arguments)
    with gpu_lock:
        expected = forward(*arguments)
    if options.back_end:
        from mpsgraph.torch import backend

        through_ours = torch.compile(lambda *tensors: forward(*tensors), backend=backend, dynamic=False)
        runs["back end"] = lambda: through_ours(*inputs.values())
    for name in runs.keys() - PEERS:
        for got, wanted in zip(runs[name](), expected, strict=True):
            error = ((torch.from_dlpack(got) - wanted).abs().max() / wanted.abs().max()).item()
            if not error < TOLERANCE:
                raise ValueError(f"{name}: the outputs differ by {error:.2g} of the largest")
    if not options.eager_only:
        compiled = torch.compile(forward, mode="reduce-overhead", dynamic=False)
        runs["compiled"] = lambda: compiled(*arguments)
    medians(runs, rounds=1)
    steps = "".join(f"\n{entry.seconds * 1e6:8.1f} µs  {entry.step}  {entry.source}" for entry in profile)
    return runs, f"{profile}{steps}"


def medians(runs: Runs, rounds: int) -> dict[str, float]:
    """Milliseconds from the call to a finished result, taking the engines in turn."""
    import torch

    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            for _ in range(5):
                start = time.perf_counter()
                run()
                torch.cuda.synchronize()
                times[name].append((time.perf_counter() - start) * 1e3)
    return {name: statistics.median(values) for name, values in times.items()}


def work(row: Row, options: argparse.Namespace, pipe: Connection, *locks: Lock) -> None:
    warnings.simplefilter("ignore")
    try:
        runs, profile = prepare(row, options, *locks)
    except Exception:
        pipe.send(traceback.format_exc())
        return
    pipe.send(None)
    pipe.recv()
    pipe.send((medians(runs, options.rounds), profile))
    pipe.recv()  # ending would disturb the next row


def compare(options: argparse.Namespace) -> bool:
    """Prints the table, and says whether every row ran."""
    os.environ |= {
        "TORCHINDUCTOR_FREEZING": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }
    context = multiprocessing.get_context("spawn")
    gpu_lock, file_locks, pipes = context.Lock(), [], {}
    for name in options.models:
        small = ARCHITECTURES[name]
        file_locks.append(context.Lock())
        for row in small, replace(small, batch=small.large_batch):
            pipes[row], theirs = context.Pipe()
            context.Process(target=work, args=(row, options, theirs, file_locks[-1], gpu_lock)).start()
    deadline = time.monotonic() + options.patience
    failures = {
        row: pipe.recv() if pipe.poll(max(deadline - time.monotonic(), 0)) else "it was not ready in time"
        for row, pipe in pipes.items()
    }

    engines = ["ours", *["back end"] * options.back_end, *PEERS]
    titles = ["mpsgraph", *["As a back end"] * options.back_end, "Eager", "`torch.compile`", "Speed-up"]
    print("| Model | " + " | ".join(titles) + " |\n|---" + "|--:" * len(titles) + "|")
    ratios, notes = [], []
    for row, pipe in pipes.items():
        if failures[row]:
            notes.append(f"{row.title} failed: {failures[row]}")
            continue
        pipe.send("go")
        times, profile = pipe.recv()
        ratios.append(min(times[name] for name in PEERS if name in times) / times["ours"])
        cells = " | ".join(f"{times[name]:.2f}" if name in times else "" for name in engines)
        print(f"| {row.title} | {cells} | {ratios[-1]:.2f}x |", flush=True)
        notes += [f"{row.title}\n{profile}"] * options.profile
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(
            f"\nOver PyTorch's faster mode: {mean:.2f}x as a geometric mean, and {min(ratios):.2f}x at least"
        )
    print(*notes, sep="\n\n", flush=True)
    for process in multiprocessing.active_children():
        process.kill()
    return not any(failures.values())


def time_first_results(models: list[str]) -> None:
    """Each in a new process, with our cache empty and the driver's off."""
    print("| Model | File to first result, s |\n|---|--:|")
    for name in models:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"MPSGRAPH_CACHE": cache, "CUDA_CACHE_DISABLE": "1"}
            command = [sys.executable, "-c", FIRST_RESULT, name]
            seconds = float(subprocess.check_output(command, env=environment, cwd=sys.path[0]))
        print(f"| {ARCHITECTURES[name].model} | {seconds:.1f} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(ARCHITECTURES), help=", ".join(ARCHITECTURES))
    parser.add_argument("--rounds", type=int, default=8, help="of five calls for each engine")
    parser.add_argument("--patience", type=float, default=3600, help="seconds for the rows to get ready")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile, which is slow")
    parser.add_argument("--back-end", action="store_true", help="add mpsgraph as torch.compile's back end")
    parser.add_argument("--profile", action="store_true", help="also print the time of each of our steps")
    parser.add_argument("--first-result", action="store_true", help="time a cold start instead")
    options = parser.parse_args()
    if options.first_result:
        time_first_results(options.models)
        return 0
    return int(not compare(options))


if __name__ == "__main__":
    sys.exit(main())
