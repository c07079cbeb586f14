"""Builds C++ and C programs against the installed package, and runs them on every device."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mpsgraph as mg
import real_models

pytestmark = pytest.mark.slow


def run(*command, status=0):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    build = tmp_path_factory.mktemp("cpp")
    cmake_dir = run(sys.executable, "-m", "mpsgraph", "config", "--cmake-dir").stdout.strip()
    run("cmake", "-S", Path(__file__).parent, "-B", build, f"-Dmpsgraph_DIR={cmake_dir}")
    run("cmake", "--build", build, "--parallel", 2)
    return build / "bin"


def test_the_example(programs, device):
    output = run(programs / "classify", device).stdout
    weights = np.exp(2 * np.array([[2, 0.5], [0, 1], [-1, -0.5]]) @ [[1, 0, -1], [0, 1, -1]])
    assert output.startswith(f"device {device}\n")
    assert re.findall(r"class (\d)", output) == ["0", "1", "2"]
    printed = [float(text) for text in re.findall(r"probability (\S+)", output)]
    np.testing.assert_allclose(printed, weights.max(axis=1) / weights.sum(axis=1), atol=1e-5)


def test_the_example_reports_an_absent_device(programs):
    assert "abacus" in run(programs / "classify", "abacus", status=1).stderr


def test_the_api(programs, device):
    assert run(programs / "api_checks", device).stderr == ""


def test_the_c_api(programs, device):
    assert run(programs / "c_api_checks", device).stderr == ""


def test_the_c_example_runs_and_writes_minilm_with_no_python(programs, device, tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    source = real_models.onnx_path("minilm")
    ids = np.array([[101, 7592, 2088, 102]])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    expected = onnxruntime.InferenceSession(source).run(None, feeds)[0]
    mg.load(source).save(tmp_path / "minilm.mpsg")

    monkeypatch.setenv("MPSGRAPH_DEVICE", device)
    lines = run(
        programs / "tour", tmp_path / "minilm.mpsg", tmp_path / "minilm.mlpackage"
    ).stdout.splitlines()
    assert [line.split()[0] for line in lines] == [f"{device}:"] * 2
    built, loaded = ([float(word) for word in line.split()[1:]] for line in lines)
    weights = np.exp(2 * np.array([[1, 2, 3], [0, 0, 1]]))
    np.testing.assert_allclose(built, (weights / weights.sum(axis=1, keepdims=True)).ravel(), atol=1e-5)
    np.testing.assert_allclose(loaded, expected.ravel()[:6], atol=1e-4)

    written = mg.compile(tmp_path / "minilm.mlpackage", device="cpu")
    results = written.run({name: value.astype(np.int32) for name, value in feeds.items()})
    np.testing.assert_allclose(results["last_hidden_state"].numpy(), expected, atol=1e-4)
    if sys.platform == "linux":
        assert "libpython" not in run("ldd", programs / "tour").stdout


def test_ops_agree_with_torch(programs, tmp_path):
    torch = pytest.importorskip("torch")
    nn = torch.nn.functional
    torch.manual_seed(0)
    x, kernel, scale, matrix = (torch.randn(shape) for shape in [(3, 4, 6, 6), (4, 2, 3, 3), (4,), (6, 6)])
    updated = matrix.clone()
    updated[4:, 2:5] = matrix[:2, 1:4]
    expected = {
        "arithmetic": (1 - x) / 3 + x.abs() ** 0.5 * -x,
        "where": torch.where(x > 0, x.clamp(max=0.5), 7),
        "reshape": x.reshape(6, -1),
        "squeeze": scale[:, None],
        "stack": torch.stack([matrix.flip(0, 1), matrix.roll(2, 1), matrix.tril(-1)], 1),
        "pad": nn.pad(matrix, (0, 2, 1, 0), value=5),
        "slice": x[..., [5, 3, 1]],
        "take": x[:, [3, 1]],
        "update_slice": updated,
        "sum": x.sum(),
        "prod": matrix.prod(0, keepdim=True),
        "variance": x.var((1, -1), keepdim=True),
        "argmin": x.argmin(2),
        "cumulative_sum": x.cumsum(1),
        "top_k": x.topk(2, 1, largest=False).indices,
        "einsum": torch.einsum("bchw,wk->bk", x, matrix),
        "linear": nn.gelu(nn.linear(x, matrix, matrix[0]), approximate="tanh"),
        "embedding": matrix[[3, 1]],
        "layer_norm": nn.layer_norm(x, (6, 6), matrix),
        "rms_norm": nn.rms_norm(x, (6,), matrix[0], 0.1),
        "group_norm": nn.group_norm(x, 2, torch.ones(4), scale),
        "batch_norm": nn.batch_norm(x, scale, scale**2 + 1, -scale),
        "attention": nn.scaled_dot_product_attention(x, x * 2, x + 1, is_causal=True, scale=0.3),
        "conv": nn.conv2d(x, kernel, scale, (2, 1), 1, (1, 2), 2),
        "conv_transpose": nn.conv_transpose2d(x, kernel, None, 2, 1, (1, 0)),
        "max_pool": nn.max_pool2d(x, 4, ceil_mode=True),
        "avg_pool": nn.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        "interpolate": nn.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
        "leaky_relu": nn.leaky_relu(x, 0.2),
        "elu": nn.elu(x, 0.5),
        "softplus": nn.softplus(x, 2, 1),
        "mish": nn.mish(x),
        "hardsigmoid": nn.hardsigmoid(x),
        "hardswish": nn.hardswish(x),
        "max_pool_indices": nn.max_pool2d(x, (2, 3), return_indices=True)[1],
        "linspace": torch.linspace(0, 1, 3),
        "eye": torch.eye(3, dtype=torch.int32),
        "full_like": torch.full_like(x, 7, dtype=torch.int64),
        "broadcast_arrays": matrix[0].expand_as(x),
        "moveaxis": x.moveaxis(1, -1),
        "repeat": matrix.repeat_interleave(2, 1),
        "diff": matrix.diff(2, 0, prepend=matrix),
        "searchsorted": torch.searchsorted(matrix[0].sort().values, matrix, right=True),
        "unique_all": x.round().unique(return_counts=True)[1],
        "isin": torch.isin(matrix, matrix[0]),
        "vecdot": x @ matrix[0],
    }
    run(programs / "op_catalogue", tmp_path / "ops.mpsg")
    results = mg.compile(tmp_path / "ops.mpsg", device="cpu").run(
        {"x": x, "kernel": kernel, "scale": scale, "matrix": matrix}
    )
    assert results.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(
            results[name].numpy(), value.numpy(), rtol=1e-4, atol=1e-5, err_msg=name, strict=True
        )


def test_the_benchmarks_run(programs, device, tmp_path):
    if not (programs / "mpsgraph_bench").exists() and "CI" not in os.environ:
        pytest.skip("Google Benchmark is not installed (libbenchmark-dev, or google-benchmark in Homebrew)")
    graph = mg.Graph()
    graph.outputs = {"y": mg.nn.embedding(graph.placeholder(("n",), mg.int64), np.eye(2, dtype=np.float32))}
    graph.save(tmp_path / "model.mpsg")
    options = [f"--device={device}", "--dim=n=3", "--benchmark_min_time=0", "--benchmark_format=json"]
    report = json.loads(run(programs / "mpsgraph_bench", *options, tmp_path / "model.mpsg").stdout)
    assert report["context"]["device"] == device
    ran = {entry["name"].split("/")[0] for entry in report["benchmarks"] if entry["iterations"] > 0}
    assert ran >= {"call_overhead", "wrap", "reshape", "linear", "conv3x3", "attention", "encoder", "model"}
