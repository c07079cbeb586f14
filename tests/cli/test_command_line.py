import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._cli import main

X = np.arange(6, dtype=np.float32).reshape(2, 3)
WEIGHT = np.linspace(-1, 1, 3 * 128, dtype=np.float32).reshape(3, 128)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = mg.Graph()
    x = g.placeholder(("batch", 3), mg.float32, name="x")
    rows = g.placeholder(("batch",), mg.int64, name="a=b")
    g.outputs = {
        "file": mg.nn.softmax(x @ g.constant(WEIGHT), axis=-1),
        "[bold]picked": mg.take(x, rows, axis=1),
    }
    g.save("my модель.mpsg")
    np.save("x.npy", X)
    np.save("rows.npy", [2, 0])


@pytest.fixture
def command(capsys):
    def run(line, *more, status=0):
        arguments = ["my модель.mpsg" if word == "MODEL" else word for word in line.split()]
        assert main([*arguments, *more]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in line else printed.out or printed.err

    return run


def test_run_saves_every_output(command, device):
    command(f"run MODEL --input x=x.npy --input a=b=rows.npy --device {device} --output", "my 結果.npz")
    with np.load("my 結果.npz") as saved:
        scores = np.exp(X @ WEIGHT)
        np.testing.assert_allclose(saved["file"], scores / scores.sum(-1, keepdims=True), rtol=1e-4)
        np.testing.assert_array_equal(saved["[bold]picked"], X[:, [2, 0]])


@pytest.mark.parametrize("array", [np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">f8"))])
def test_inputs_in_any_layout(command, array):
    np.save("mes données=1.npy", array)
    np.savez("named.npz", **{"a=b": np.array([2, 0], ">i2")})
    result = command("run MODEL --json --input named.npz", "x=mes données=1.npy")
    assert result["outputs"]["[bold]picked"] == {
        "dtype": "float32",
        "shape": [2, 2],
        "values": [[2, 0], [5, 3]],
    }


def test_a_single_input_and_output_need_no_names(command):
    g = mg.Graph()
    g.outputs = mg.astype(1 / g.placeholder((2, 3), mg.float32), mg.bfloat16)
    g.save("one.mpsg")
    command("run one.mpsg -i x.npy -o y.npy")
    assert np.load("y.npy")[0].tolist() == [np.inf, 1, 0.5]
    assert command("run one.mpsg -i x.npy --json")["outputs"]["output0"]["values"][0] == ["inf", 1, 0.5]
    assert "output0  bfloat16[2, 3]\n[[" in command("run one.mpsg -i x.npy")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "No such file"),
        ("run x.npy", "a NumPy array, not a model"),
        ("run MODEL -i x=x.npy", "a=b"),
        ("run MODEL -i y=x.npy", "no input 'y'; it takes 'x', 'a=b'"),
        ("run MODEL -i x.npy", "say which input"),
        ("run MODEL -i x=absent.npy", "cannot read 'absent.npy'"),
        ("run MODEL -i x=text.npy", "not a NumPy file"),
        ("run MODEL -i x=short.npy", "truncated"),
        ("run MODEL -i x=header.npy", "damaged"),
        ("run MODEL -i x=objects.npy", "not numeric"),
        ("run MODEL -i x=x.npy x=x.npy", "twice"),
        ("run MODEL -i x=rows.npy a=b=rows.npy", "'x'"),
        ("run MODEL -i x=x.npy a=b=rows.npy -o y.npy", "need an .npz"),
        ("run MODEL -i x=x.npy a=b=rows.npy -o absent/y.npz", "cannot write"),
        ("run MODEL --device abacus", "abacus"),
        ("bench MODEL --dim length=3", "no dimension named 'length'; it has 'batch'"),
        ("bench MODEL --dim batch=99999999999999999999", "too large"),
        ("convert MODEL out.onnx", "which format"),
        ("dump MODEL --dim batch=2", "only with --optimized"),
        ("compare MODEL --tolerance nan", "tolerance"),
    ],
)
def test_an_error_is_one_message(command, tmp_path, line, message):
    sound = (tmp_path / "x.npy").read_bytes()
    (tmp_path / "text.npy").write_text("1, 2, 3")
    (tmp_path / "short.npy").write_bytes(sound[:-1])
    (tmp_path / "header.npy").write_bytes(sound.replace(b"}", b"("))
    np.save("objects.npy", np.array([None]))
    printed = command(line, status=1)
    assert printed.startswith("mpsgraph: error: ") and message in printed and printed.count("\n") == 1


def test_inspect(command):
    result = command("inspect MODEL --json")
    assert result["inputs"]["x"] == {"dtype": "float32", "shape": ["batch", 3]}
    assert result["weight_bytes"] == WEIGHT.nbytes
    assert result["ops"] == {"matmul": 1, "softmax": 1, "gather": 1}
    assert result["fused_ops"] == {"linear": 1, "softmax": 1}
    assert "[bold]picked  float32[batch, batch]" in command("inspect MODEL")


def test_bench(command):
    result = command("bench MODEL --dim batch=5 --runs 3 --threads 1 --device cpu --profile --json")
    assert (result["runs"], result["inputs"]["a=b"]["shape"]) == (3, [5])
    assert 0 < result["min_seconds"] <= result["median_seconds"] <= result["p90_seconds"]
    assert any("softmax" in step for step in result["steps"])
    printed = command("bench MODEL --shape x=7x3 --runs 2")
    assert "int64[7]" in printed and "over 2 runs" in printed


def test_info(command):
    result = command("info --json")
    assert list(result["devices"]) == [device.name for device in mg.devices()]
    assert {"metal", "cuda"} <= result["devices"].keys() | result["absent_devices"].keys()
    assert "(default)" in command("info")


def test_dump_and_convert(command):
    text = mg.load("my модель.mpsg").dump()
    assert command("dump MODEL") == text
    assert "__elided__" in command("dump MODEL --no-weights")
    assert command("dump MODEL --dot").startswith("digraph")
    assert "tensor<4x128xf32>" in command("dump MODEL --optimized --dim batch=4")
    command("convert MODEL a.mlir")
    assert command("convert a.mlir -o b.mpsg --json")["bytes"] == os.path.getsize("b.mpsg")
    assert mg.load("b.mpsg").dump() == text


def test_compare_agrees(command, device):
    assert command(f"compare MODEL --device {device} --against cpu --dim batch=3 --json")["agree"]
    assert "agree within 0.0001" in command(f"compare MODEL --device {device}")


@pytest.mark.parametrize("line", ["compare", "bench --runs 1", "dump --optimized --dim n=1"])
def test_made_up_indices_are_in_range(command, device, line):
    g = mg.Graph()
    x = g.placeholder(("n",), mg.float32, name="x")
    index, count = (g.placeholder((), mg.int32, name=name) for name in ("index", "count"))
    # Needs an index of 0 and a count of 1.
    g.outputs = mg.reshape(x, [count]) + x[index]
    g.save("pick.mpsg")
    command(f"{line} pick.mpsg --device {device}")

    g.outputs = x[index + 5]
    g.save("pick.mpsg")
    if "dump" not in line:
        assert "'index', 'count' were made up; give them" in command(f"{line} pick.mpsg", status=1)


def test_compare_names_the_first_node_that_diverges(command):
    g = mg.Graph()
    x = g.placeholder((2, 3), mg.float32, name="x")
    # The product is too large for float16.
    rows = mg.abs(x) * 100
    g.outputs = mg.sqrt(mg.abs(rows @ rows.T + 1) - 1)
    g.save("overflow.mpsg")
    line = "compare overflow.mpsg -i x.npy --device cpu --precision float16"
    node = command(f"{line} --json", status=1)["first_divergence"]
    assert (node["op"], node["shape"]) == ("matmul", [2, 2])
    assert "matmul giving float32[2, 2], from test_command_line.py:" in command(line, status=1)


def test_as_a_module_on_an_ascii_terminal():
    command = [sys.executable, "-m", "mpsgraph", "convert", "my модель.mpsg", "結果.mpsg"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert os.path.exists("結果.mpsg")


@pytest.mark.parametrize(
    "line",
    ["convert MODEL old.mlir", "convert MODEL old.mpsg", "run MODEL -i x=x.npy a=b=rows.npy -o old.npz"],
)
def test_a_full_disk_leaves_the_old_output_whole(command, line):
    old = Path(line.split()[-1])
    old.write_text("precious")
    before = sorted(os.listdir())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        message = command(line, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in message and old.name in message
    assert old.read_text() == "precious" and sorted(os.listdir()) == before
