"""`exe.plan`, and the count of compilations."""

import numpy as np
import pytest

import mpsgraph as mg

X = np.ones((4, 8), np.float32)


def kinds(exe, **feeds):
    return [step.kind for step in exe.plan(feeds)]


def computing(device):
    return "segment" if device == "metal" else "kernel"


@pytest.fixture
def x():
    return mg.Graph().placeholder(("n", 8), mg.float32, "x")


def test_a_chain_is_one_step(x, device):
    (step,) = x.graph.compile(mg.tanh(x * 2) + x, device=device).plan({"x": X})
    assert step.kind == computing(device) and step.name


def test_a_product_is_a_library_call_only_on_cuda(x, device):
    exe = x.graph.compile(mg.nn.linear(x, np.eye(8, dtype=np.float32) + 1), device=device)
    assert kinds(exe, x=X).count("library") == device.startswith("cuda")


def test_an_output_that_is_an_input_is_a_copy_and_an_empty_one_is_nothing(x, device):
    exe = x.graph.compile([x + 1, x], device=device)
    assert kinds(exe, x=X) == [computing(device), "copy"]
    assert kinds(exe, x=X[:0]) == []


def test_a_branch_is_the_one_taken_and_a_loop_is_listed_once(x, device):
    count = x.graph.placeholder((), mg.int64, "count")
    taken = x.graph.placeholder((), mg.bool, "taken")
    y = mg.cond(taken, lambda: mg.for_loop(count, lambda i, y: mg.tanh(y), x), lambda: x)
    exe = x.graph.compile(y, device=device)
    assert kinds(exe, x=X, count=50, taken=True).count(computing(device)) == 1
    assert computing(device) not in kinds(exe, x=X, count=50, taken=False)


def test_feeds_are_checked(x, device):
    exe = x.graph.compile(x + 1, device=device)
    with pytest.raises(mg.ShapeError):
        exe.plan({"x": X.T})
    with pytest.raises(mg.Error, match="missing"):
        exe.plan({})


def test_a_new_program_is_one_compilation_on_a_gpu(x, device, tmp_path, monkeypatch):
    monkeypatch.setenv("MPSGRAPH_CACHE", str(tmp_path))
    x.graph.compile(x - 1, device=device)(X)  # the device's own kernels
    exe = x.graph.compile(mg.exp(x), device=device)
    before = mg.stats()["compilations"]
    exe.plan({"x": X})
    exe(X), exe(X)
    assert mg.stats()["compilations"] - before == (device != "cpu")
