"""What a newcomer tries: timing a model, checking it against ONNX Runtime, loading the wrong thing."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import mpsgraph as mg
from mpsgraph._cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


def save(text, weight=None):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)
    if weight is not None:
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")


@pytest.fixture
def command(capsys):
    def run(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in line else printed.out or printed.err

    return run


def test_bench_names_the_extents_that_it_chose(command):
    save("m (float[batch, 3, ?, ?] image, float[batch, n] b) => (y, z) { y = Relu(image)  z = Relu(b) }")
    line = "bench m.onnx --runs 1 --device cpu"
    printed = command(line)
    assert "extent of 1 for batch, image[2], image[3], n" in printed
    assert "--dim batch=N --shape image=Nx3xNxN --dim n=N" in printed
    assert command(f"{line} --shape image=2x3x8x8 --json")["chosen_extents"] == {"n": 1}
    assert "Assumed" not in command(f"{line} --shape image=2x3x8x8 --dim n=1")


def test_compare_against_onnx_runtime_names_the_first_node(command, device):
    text = "m (float[n, 32] x) => (float[n, 32] y) { a = Abs(x)  b = MatMul(a, w)  c = Sqrt(b)  y = Neg(c) }"
    save(text, np.full((32, 32), 1e4, np.float32))
    np.save("x.npy", np.ones((2, 32)))
    line = f"compare m.onnx --against onnxruntime --device {device} --input x.npy"
    assert "and onnxruntime agree" in command(line)
    result = command(f"{line} --precision float16 --json", status=1)
    node = result["first_divergence"]
    assert (result["against"], node["op"], node["index"], node["shape"]) == (
        "onnxruntime",
        "MatMul",
        1,
        [2, 32],
    )


def test_onnx_runtime_takes_only_onnx_files(command):
    save("m (float[2] x) => (y) { y = Relu(x) }")
    mg.load("m.onnx").save("m.mpsg")
    assert "not an ONNX file" in command("compare m.mpsg --against onnxruntime", status=1)


def test_a_saved_graph_runs_without_the_slow_imports():
    save("m (float[2] x) => (y) { y = Relu(x) }")
    mg.load("m.onnx").save("m.mpsg")
    program = (
        "import sys; from mpsgraph._cli import main;"
        "main('bench m.mpsg --runs 1 --device cpu --json'.split());"
        "sys.exit(str({'onnx', 'ml_dtypes'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr.strip() == b"set()"


@pytest.mark.parametrize(
    ("files", "outcome"),
    [
        (["README.md", "onnx/m.onnx", "onnx/m.onnx_data"], None),
        (
            ["a.onnx", "b.mlpackage/Manifest.json", "b.mlpackage/x"],
            r"2 models.*\n.*a/b@v1/a.onnx\n.*/b.mlpackage$",
        ),
        (["model.safetensors"], "holds no ONNX"),
    ],
)
def test_a_repository_gives_its_only_model(files, outcome, monkeypatch, tmp_path):
    import huggingface_hub.constants

    save("m (float[2] x) => (y) { y = Relu(x) }")
    asked = []

    def download(repository, name, revision):
        asked.append((repository, name, revision))
        return str(tmp_path / "m.onnx")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository, revision: files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    if outcome:
        with pytest.raises(mg.FormatError, match=outcome):
            mg.load("hf://a/b@v1/")
    else:
        assert list(mg.load("hf://a/b@v1").inputs) == ["x"] and asked == [("a/b", "onnx/m.onnx", "v1")]


def test_a_misspelt_keyword_is_named():
    save("m (float[2] x) => (y) { y = Relu(x) }")
    with pytest.raises(mg.Error, match="did you mean 'precision'"):
        mg.compile("m.onnx", precison="float16")
    with pytest.warns(RuntimeWarning, match="ignores 'provider'"):
        mg.onnx.InferenceSession("m.onnx", provider=["CPUExecutionProvider"])


@pytest.mark.slow
def test_pytorch_models_get_advice():
    import torch

    for module in (torch.nn.ReLU(), torch.nn.Linear(2, 2)):
        torch.export.save(torch.export.export(module, (torch.ones(2),)), "m.pt2")
        for model, advice in ((module, "from_module"), ("m.pt2", r"from_exported\(torch\.export\.load")):
            with pytest.raises(mg.Error, match=advice) as caught:
                mg.compile(model)
            assert "checkpoint" not in str(caught.value)
