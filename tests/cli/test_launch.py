"""`mpsgraph.onnx.install` and `mpsgraph launch`, each in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import onnx
import pytest

from mpsgraph._cli import main

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
MODELS = {
    "product": "m (float[1, 1] x) => (float[1, 1] y) { y = MatMul(x, x) }",
    "strings": "m (string[1] x) => (string[1] y) { y = StringConcat(x, x) }",
    "rankless": "m (float[] x) => (string[] y) { y = Cast <to = 8> (x) }",
}
SQUARE = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("product.onnx", providers=["CPUExecutionProvider"])
square = session.run(None, {"x": np.float32([[1 + 2**-12]])})[0].item()
"""
# As if the real package were not installed.
WITHOUT_REAL = """
import importlib.machinery, importlib.metadata
find = importlib.machinery.PathFinder.find_spec
importlib.machinery.PathFinder.find_spec = lambda name, *a: None if name == "onnxruntime" else find(name, *a)
importlib.metadata.MetadataPathFinder.find_distributions = lambda *arguments: iter(())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), f"{name}.onnx")


def write(name, *parts):
    Path(name).write_text("".join(map(textwrap.dedent, parts)))


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def launch(*arguments, status=0):
    return python("-m", "mpsgraph", "launch", *arguments, status=status)


def test_sessions_run_on_the_device_with_its_options(device):
    write("app.py", SQUARE, "print(square, *session.get_providers(), *onnxruntime.get_available_providers())")
    square, *providers = launch("--device", device, "--precision", "float16", "app.py").split()
    assert float(square) == 1
    ours = {"cpu": "CPU", "metal": "Metal", "cuda": "CUDA"}[device.partition(":")[0]] + "ExecutionProvider"
    assert providers.count(ours) == 2 and "CPUExecutionProvider" in providers


@pytest.mark.slow
def test_install_gives_our_module_and_keeps_the_real_tools():
    write(
        "app.py",
        "import mpsgraph as mg, mpsgraph.onnx; mpsgraph.onnx.install('cpu')",
        SQUARE,
        """
        from onnxruntime import quantization
        from onnxruntime.quantization import matmul_bnb4_quantizer  # imports a native routine
        from onnxruntime.capi._pybind_state import Fail
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert onnxruntime is mpsgraph.onnx and InferenceSession is mpsgraph.onnx.InferenceSession
        assert issubclass(InvalidArgument, mg.Error) and Fail is onnxruntime.capi._pybind_state.Fail
        assert abs(square - (1 + 2**-11)) < 1e-6 and callable(quantization.quantize_dynamic)
        onnxruntime.InferenceSession("product.onnx", providers=["OpenVINOExecutionProvider"])
        for options in ({"device": "tpu"}, {"precission": "float16"}, {"precision": "int3"}):
            try:
                mpsgraph.onnx.install(**options)
            except mg.Error:
                print("refused")
        onnxruntime.InferenceSession("strings.onnx")
        """,
    )
    printed = python("app.py", status=1)
    assert printed.count("refused\n") == 3 and "UnsupportedError" in printed


@pytest.mark.slow
def test_install_after_the_real_package_raises():
    assert "already imported" in python("-c", "import onnxruntime, mpsgraph.onnx as o; o.install()", status=1)


@pytest.mark.slow
def test_the_real_package_need_not_be_installed():
    write(
        "app.py",
        WITHOUT_REAL,
        """
        import importlib.util
        assert importlib.util.find_spec("onnxruntime")
        version = importlib.metadata.version("onnxruntime")
        """,
        SQUARE,
        """
        assert version == onnxruntime.__version__ == importlib.metadata.version("onnxruntime")
        assert importlib.util.find_spec("onnxruntime") and not hasattr(onnxruntime, "quantization")
        onnxruntime.InferenceSession("strings.onnx")
        """,
    )
    printed = launch("--device", "cpu", "--fallback", "app.py", status=1)
    assert "string tensors are not supported" in printed and "ONNX Runtime is not installed" in printed


@pytest.mark.slow
def test_fallback_runs_a_refused_model_on_the_real_package():
    write(
        "app.py",
        SQUARE,
        """
        import warnings
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        warnings.simplefilter("always")
        session = onnxruntime.InferenceSession("strings.onnx")
        assert session.get_inputs()[0].type == "tensor(string)" and session.get_modelmeta().graph_name == "m"
        late = onnxruntime.InferenceSession("rankless.onnx")
        for _ in range(2):
            assert session.run(None, {"x": np.array(["ab"], object)})[0].tolist() == ["abab"]
            assert late.run(None, {"x": np.float32([2])})[0].tolist() == ["2"]
        try:
            session.run(None, {"x": np.float32([1])})
        except InvalidArgument:
            import onnxruntime as again
            print(again.__name__)
        """,
    )
    printed = launch("--device", "cpu", "--fallback", "app.py")
    assert printed.startswith("mpsgraph.onnx\n")
    assert printed.count("RuntimeWarning") == printed.count("runs on ONNX Runtime") == 2
    assert "string tensors are not supported" in printed


@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]])
def test_arguments_and_the_exit_status_pass_through(program):
    write(
        "app.py", "import json, sys; print(json.dumps([sys.argv[1:], 'numpy' in sys.modules])); sys.exit(7)"
    )
    arguments = ["--", "--device", "a b", "-m", "--help", "--version", "--f", ""]
    assert json.loads(launch(*program, *arguments, status=7)) == [arguments, False]


def test_a_signal_reaches_the_program():
    write("app.py", "import time; print(flush=True); time.sleep(600)")
    with subprocess.Popen(
        [sys.executable, "-m", "mpsgraph", "launch", "app.py"], stdout=subprocess.PIPE
    ) as app:
        app.stdout.readline()
        app.terminate()
        assert app.wait() == -signal.SIGTERM


@pytest.mark.slow
def test_children_get_it_too_and_keep_their_sitecustomize(monkeypatch, tmp_path):
    (tmp_path / "own").mkdir()
    write("own/sitecustomize.py", "MARK = 'own'")
    write(
        "own/command",
        f"#!{sys.executable}\n",
        """
        import subprocess, sys
        child = "import onnxruntime, sitecustomize; print(onnxruntime.__name__, sitecustomize.MARK)"
        subprocess.run([sys.executable, "-c", child], cwd="/")
        """,
    )
    os.chmod("own/command", 0o755)
    for variable in ("PYTHONPATH", "PATH"):
        monkeypatch.setenv(variable, str(tmp_path / "own"), prepend=os.pathsep)
    assert launch("command").split() == ["mpsgraph.onnx", "own"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "name a script"),
        (["absent.py"], 1, "no script or command 'absent.py'"),
        (["--device", "tpu", "-m", "app"], 1, "tpu"),
        (["--option", "stric=true", "-m", "app"], 1, "strict"),
    ],
)
def test_mistakes_are_reported_before_the_program_starts(arguments, status, words, capsys):
    with pytest.raises(SystemExit, match=str(status)):
        sys.exit(main(["launch", *arguments]))
    assert words in capsys.readouterr().err
