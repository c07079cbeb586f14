"""All the executables of a graph share one copy of what is made from its weights."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mpsgraph as mg

SIDE = 192
RANDOM = np.random.default_rng(0)
A, B = (RANDOM.standard_normal((SIDE, SIDE), np.float32) / 16 for _ in range(2))
X = RANDOM.standard_normal((1, SIDE), np.float32)
GAINS = RANDOM.uniform(1, 2, SIDE).astype(np.float32)


def normalised_convolution(x, a, b):
    image = mg.nn.conv2d(mg.reshape(x, (1, SIDE, 1, 1)), mg.reshape(a, (SIDE, SIDE, 1, 1)))
    return mg.reshape(image / mg.reshape(mg.sqrt(mg.asarray(GAINS)), (SIDE, 1, 1)), (1, SIDE))


MODELS = {
    "plain": (lambda x, a, b: x @ a @ b, X @ A @ B),
    "folded in steps": (lambda x, a, b: x @ ((a + b) * 0.5 - a.T), X @ ((A + B) * 0.5 - A.T)),
    "convolution": (normalised_convolution, X @ A.T / np.sqrt(GAINS)),
}


def graph_of(model):
    g = mg.Graph()
    g.outputs = {"y": model(g.placeholder((1, SIDE), mg.float32, "x"), g.constant(A), g.constant(B))}
    return g


def live_bytes():
    gc.collect()
    return mg.stats()["bytes_allocated"]


def ready(graph, expected, **options):
    exe = mg.compile(graph, **options)
    tolerance = 0.1 if options.get("precision") else 1e-4
    np.testing.assert_allclose(exe(X)["y"], expected, atol=tolerance)
    return exe


@pytest.mark.parametrize("precision", [None, "float16", "bfloat16"])
@pytest.mark.parametrize(("model", "expected"), MODELS.values(), ids=MODELS)
def test_a_second_executable_adds_no_weights_and_the_last_frees_them(model, expected, precision, device):
    graph = graph_of(model)
    start = live_bytes()
    first = ready(graph, expected, device=device, precision=precision)
    with_one = live_bytes()
    second = ready(graph, expected, device=device, precision=precision, threads=1)
    assert live_bytes() - with_one < A.nbytes // 8
    del first
    second.warmup()
    assert second(X)["y"].shape == (1, SIDE)
    del second
    assert live_bytes() - start < A.nbytes // 8


def test_folds_that_differ_only_in_a_detail_are_kept_apart(device):
    g = mg.Graph()
    x, a, b = g.placeholder((1, SIDE), mg.float32), g.constant(A), g.constant(B)
    alive = []
    for fold in [
        lambda xp, a, b: a * 2,
        lambda xp, a, b: a * 3,
        lambda xp, a, b: b * 3,
        lambda xp, a, b: a - b,
        lambda xp, a, b: b - a,
        lambda xp, a, b: xp.cumulative_sum(a / 16, axis=0),
        lambda xp, a, b: xp.cumulative_sum(a / 16, axis=1),
        lambda xp, a, b: xp.flip(a, axis=0) + b,
        lambda xp, a, b: xp.flip(a, axis=1) + b,
    ]:
        g.outputs = {"y": x @ fold(mg, a, b)}
        for precision in (None, "float16", "bfloat16"):
            alive.append(ready(g, X @ fold(np, A, B), device=device, precision=precision))


def test_a_long_chain_of_folds_that_reuse_their_operands():
    def doubling(x, a, b):
        for _ in range(40):
            a = mg.maximum(a, a * 0.5)
        return x @ a

    ready(graph_of(doubling), X @ np.maximum(A, A * 0.5**40), device="cpu")


def test_threads_that_compile_at_once_make_one_copy():
    model, expected = MODELS["folded in steps"]
    graph, together = graph_of(model), threading.Barrier(4)

    def compile_one(_):
        together.wait(60)
        return ready(graph, expected, device="cpu", precision="float16")

    start = live_bytes()
    with ThreadPoolExecutor(4) as pool:
        executables = list(pool.map(compile_one, range(4)))
    with_all = live_bytes() - start
    del executables[1:]
    assert with_all - (live_bytes() - start) < A.nbytes // 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_compiles_what_its_parent_was_in_the_middle_of():
    model, expected = MODELS["folded in steps"]
    graph, done = graph_of(model), threading.Event()

    def keep_compiling():
        while not done.is_set():
            graph.compile(device="cpu", precision="float16", threads=1).warmup()

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_compiling)
        try:
            for _ in range(10):
                time.sleep(0.002)
                if not (child := os.fork()):
                    status = 1
                    try:
                        signal.signal(signal.SIGALRM, signal.SIG_DFL)
                        signal.alarm(20)
                        exe = graph.compile(device="cpu", precision="float16", threads=1)
                        status = int(abs(exe(X)["y"].numpy() - expected).max() > 0.1)
                    finally:
                        os._exit(status)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        busy.result()


@pytest.mark.slow
def test_loading_a_file_again_shares_its_weights_until_it_changes(tmp_path):
    path = tmp_path / "model.mpsg"
    graph_of(lambda x, a, b: x @ a).save(path)
    graph_of(lambda x, a, b: x @ b).save(tmp_path / "other.mpsg")
    time.sleep(3)  # a file that has just been written is never shared
    first = ready(path, X @ A, device="cpu", precision="float16")
    with_one = live_bytes()
    second = ready(path, X @ A, device="cpu", precision="float16")
    assert live_bytes() - with_one < A.nbytes // 8
    path.write_bytes((tmp_path / "other.mpsg").read_bytes())
    ready(path, X @ B, device="cpu", precision="float16")
    del first, second
