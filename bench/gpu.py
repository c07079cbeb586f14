"""The suite on the CUDA device beside PyTorch: float16, a small and a large batch, inputs on the GPU.

PyTorch runs eagerly, and compiled with CUDA graphs and frozen weights. Every engine takes and returns the
tensors that the ONNX file has. Each row gets ready in a process of its own, and then they are timed in turn.
"""

import argparse
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Event
from typing import Any
from unittest.mock import patch

from suite import ARCHITECTURES, Row

Runs = dict[str, Callable[[], Any]]
Lock = AbstractContextManager[Any]
TOLERANCE = 3e-2  # of the largest output: both sides round every layer to float16
PEERS = ("eager", "compiled")
LAST_STAGE_SECONDS = 10  # for a row to warm up once torch.compile is done, or given up
# Imported once, for all the processes.
PRELOADED = ["transformers.modeling_utils", "torch._inductor.compile_fx", "mpsgraph.onnx", "mpsgraph.torch"]

FIRST_RESULT = """
import sys, time, mpsgraph as mg, mpsgraph.onnx, suite
row = suite.ARCHITECTURES[sys.argv[1]]
path, feeds = row.onnx_path(suppress=False), row.feeds()
start = time.perf_counter()
mg.compile(path, device="cuda", precision="float16").run(feeds)
print(time.perf_counter() - start)
"""


class BackEndCall:
    """A call through our back end. It notes the milliseconds that PyTorch spends before and after ours."""

    def __init__(self, forward: Callable[..., Any], inputs: list[Any], gpu_lock: Lock) -> None:
        import torch

        import mpsgraph as mg

        run = mg.Executable.run

        def run_alone(exe: mg.Executable, *feeds_and_out: Any) -> Any:
            exe.warmup()
            with gpu_lock:  # the first run times its choices
                return run(exe, *feeds_and_out)

        self.in_pytorch: list[float] = []
        self._inputs, self._ours = inputs, 0.0
        self._compiled = torch.compile(lambda *x: forward(*x), backend=self._compile, dynamic=False)
        # Without allow_rnn, PyTorch leaves recurrent layers to eager mode. Inductor would unroll them.
        with torch._dynamo.config.patch(allow_rnn=True), patch.object(mg.Executable, "run", run_alone):
            self()

    def _compile(self, *graph_and_inputs: Any) -> Callable[..., Any]:
        from mpsgraph.torch import backend

        compiled = backend(*graph_and_inputs)

        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            results = compiled(*arguments)
            self._ours += time.perf_counter() - start
            return results

        return timed

    def __call__(self) -> Any:
        self._ours, start = 0.0, time.perf_counter()
        results = self._compiled(*self._inputs)
        self.in_pytorch.append((time.perf_counter() - start - self._ours) * 1e3)
        return results


def ends_by(deadline: float, call: Callable[[], Any]) -> bool:
    """Interrupts the call at the deadline, as Ctrl-C would."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        signal.alarm(max(int(deadline - time.monotonic()), 1))
        call()
        signal.alarm(0)
        return True
    return False


def prepare(
    row: Row, options: argparse.Namespace, exported: Event, gpu_lock: Lock, done: Callable[[str], None]
) -> tuple[Runs, str]:
    """Each engine's call, warmed up and checked, and our profile. `done` hears of each stage."""
    import torch

    import mpsgraph as mg

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    inputs = {name: torch.from_numpy(array).cuda() for name, array in row.feeds().items()}
    layout = torch.channels_last if len(row.shape) == 3 else torch.preserve_format
    model = row.module().cuda().half().to(memory_format=layout)
    arguments = [tensor.to(memory_format=layout) for tensor in inputs.values()]

    def forward(*tensors: torch.Tensor) -> list[torch.Tensor]:
        results = model(*(t.half() if t.is_floating_point() else t for t in tensors))
        return [t.float() for t in (results if isinstance(results, tuple) else [results])]

    runs: Runs = {"eager": lambda: forward(*arguments)}
    done("model")
    with gpu_lock:
        expected = forward(*arguments)
    done("eager")
    if options.back_end:
        runs["back end"] = BackEndCall(forward, [*inputs.values()], gpu_lock)
        done("back end")

    exported.wait()
    feeds = {name: mg.from_dlpack(tensor) for name, tensor in inputs.items()}
    exe = mg.compile(row.onnx_path(suppress=False), device="cuda", precision="float16")
    exe.warmup({name: tuple(tensor.shape) for name, tensor in inputs.items()})
    with gpu_lock:  # the first run times its choices
        exe.run(feeds)
        profile = exe.profile(feeds)
    runs["ours"] = lambda: list(exe.run(feeds).values())
    for name in runs.keys() - PEERS:
        for got, wanted in zip(runs[name](), expected, strict=True):
            error = ((torch.from_dlpack(got) - wanted).abs().max() / wanted.abs().max()).item()
            if not error < TOLERANCE:
                raise ValueError(f"{name}: the outputs differ by {error:.2g} of the largest")
    done("ONNX route")
    if not options.eager_only:
        compiled = torch.compile(forward, mode="reduce-overhead", dynamic=False)
        if ends_by(options.deadline - LAST_STAGE_SECONDS, lambda: compiled(*arguments)):
            runs["compiled"] = lambda: compiled(*arguments)
        else:
            done("gave up on torch.compile")
    medians(runs, rounds=1)
    done("all")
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
    if isinstance(call := runs.get("back end"), BackEndCall):
        times["in PyTorch"] = call.in_pytorch[-len(times["back end"]) :]
    return {name: statistics.median(values) for name, values in times.items()}


def export(row: Row, exported: Event) -> None:
    try:
        row.onnx_path(suppress=False)
    finally:
        exported.set()


def work(row: Row, options: argparse.Namespace, pipe: Connection, exported: Event, gpu_lock: Lock) -> None:
    """Sends a line for each stage, and then whether the row is ready."""
    warnings.simplefilter("ignore")
    start = time.monotonic()

    def done(stage: str) -> None:
        pipe.send(f"{stage} after {time.monotonic() - start:.0f} s")

    try:
        runs, profile = prepare(row, options, exported, gpu_lock, done)
    except Exception:
        pipe.send(traceback.format_exc())
        pipe.send(False)
        return
    pipe.send(True)
    pipe.recv()
    pipe.send((medians(runs, options.rounds), profile))
    pipe.recv()  # ending would disturb the next row


def wait_for(pipe: Connection, deadline: float) -> tuple[bool, str]:
    """Whether a row is ready, and how it got there or how far."""
    stages: list[str] = []
    with suppress(EOFError):
        while pipe.poll(max(deadline - time.monotonic(), 0)):
            if isinstance(message := pipe.recv(), bool):
                return message, ", ".join(stages)
            stages.append(message)
    return False, ", ".join([*stages, "and no further"])


def speed_up(times: dict[str, float]) -> float:
    return min(times[name] for name in PEERS if name in times) / times["ours"]


def summary(table: list[dict[str, float]]) -> Iterator[str]:
    compiled = [times for times in table if "compiled" in times]
    leads = [*map(speed_up, compiled or table)]
    mean = statistics.geometric_mean(leads)
    yield f"Over PyTorch's faster mode: {mean:.2f}x as a geometric mean, and {min(leads):.2f}x at least"
    if "back end" not in table[0]:
        return
    comparisons = {
        "time over the ONNX route's": [times["back end"] / times["ours"] for times in table],
        "time less PyTorch's, over that": [
            (times["back end"] - times["in PyTorch"]) / times["ours"] for times in table
        ],
        "time over `torch.compile`'s": [times["back end"] / times["compiled"] for times in compiled],
    }
    for title, ratios in comparisons.items():
        if ratios:
            mean, most = statistics.geometric_mean(ratios), max(ratios)
            yield f"The back end's {title}: {mean:.2f} as a geometric mean, at most {most:.2f}"


def compare(options: argparse.Namespace) -> bool:
    """Prints the table, and says whether every row ran."""
    os.environ |= {
        "TORCHINDUCTOR_FREEZING": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        # Long enough to time every choice. With less, our second route would be tuned further than the first.
        "MPSGRAPH_CUDA_TUNING": os.environ.get("MPSGRAPH_CUDA_TUNING", "10"),
        # An import that asks for a GPU would otherwise start the driver, which does not survive a fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    }
    options.deadline = time.monotonic() + options.patience
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    gpu_lock, exports, pipes, processes = context.Lock(), [], {}, {}
    for name in options.models:
        small = ARCHITECTURES[name]
        exports.append(context.Event())
        context.Process(target=export, args=(small, exports[-1])).start()
        for row in small, replace(small, batch=small.large_batch):
            pipes[row], theirs = context.Pipe()
            processes[row] = context.Process(target=work, args=(row, options, theirs, exports[-1], gpu_lock))
            processes[row].start()
            theirs.close()
    states = {row: wait_for(pipe, options.deadline) for row, pipe in pipes.items()}
    notes = []
    for row, (is_ready, stages) in states.items():
        if not is_ready:
            processes[row].kill()  # it would disturb the others
            del pipes[row]
        notes.append(f"{row.title}{'' if is_ready else ' failed'}: {stages}")
    print(*notes, sep="\n", file=sys.stderr, flush=True)

    engines = ["ours", *["back end", "in PyTorch"] * options.back_end, *PEERS]
    titles = [
        "mpsgraph",
        *["As a back end", "Of that, in PyTorch"] * options.back_end,
        "Eager",
        "`torch.compile`",
        "Speed-up",
    ]
    print("| Model | " + " | ".join(titles) + " |\n|---" + "|--:" * len(titles) + "|")
    table, profiles = [], []
    for row, pipe in pipes.items():
        pipe.send("go")
        times, profile = pipe.recv()
        table.append(times)
        cells = " | ".join(f"{times[name]:.2f}" if name in times else "" for name in engines)
        print(f"| {row.title} | {cells} | {speed_up(times):.2f}x |", flush=True)
        profiles += [f"\n{row.title}\n{profile}"] * options.profile
    print("", *(summary(table) if table else ()), *profiles, sep="\n", flush=True)
    for process in multiprocessing.active_children():
        process.kill()
    return sum(options.eager_only or "compiled" in times for times in table) == len(states)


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
