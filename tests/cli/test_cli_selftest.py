import fnmatch
import json
import os
import re
import shutil
from pathlib import Path

import pytest

import mpsgraph as mg
from mpsgraph import _core
from mpsgraph._cli import main
from mpsgraph._selftest import all_cases, speed


@pytest.fixture(scope="module")
def cases():
    return list(all_cases())


@pytest.fixture
def selftest(tmp_path):
    def run(*arguments):
        path = tmp_path / "report.json"
        status = main(["selftest", "--report", str(path), *arguments])
        return status, json.loads(path.read_text())

    return run


def test_every_op_that_a_device_receives_has_a_case(cases):
    covered = {case.split("/")[1] for case in cases if case.startswith(("op/", "size/"))}
    on_devices = {name for name, kind, *_ in _core.op_table() if kind.lower() != "control"}
    assert on_devices - covered == {"shape", "assume", "check_index"}


def test_the_cases_that_the_metal_page_names_exist(cases):
    page = (Path(__file__).parents[2] / "docs" / "metal.md").read_text()
    patterns = re.findall(r"`(\w+/[\w/*]+)`", page.partition("## What is unconfirmed")[2])
    assert len(patterns) > 20
    assert [pattern for pattern in patterns if not fnmatch.filter(cases, pattern)] == []


def test_chosen_cases_are_counted_and_reported(selftest, device, capsys):
    status, report = selftest("--device", device, "--only", "op/add/?int8", "--only", "order/chain", "--json")
    assert (status, report["device"], report["counts"]) == (0, device, {"passed": 2})
    assert json.loads(capsys.readouterr().out) == report


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_a_case_that_does_not_answer_is_reported(selftest, jobs):
    status, report = selftest("--device", "cpu", "--only", "order/*", "--timeout", "0.001", "--jobs", jobs)
    assert (status, report["counts"]) == (1, {"hung": 2})


def test_several_children_give_the_report_of_one(selftest):
    chosen = ["--device", "cpu", "--only", "objects/*", "--only", "op/add/*"]
    status, report = selftest(*chosen, "--jobs", "3")
    assert len(report["not_passed"]) > 3 and (status, report) == selftest(*chosen)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "nothing"], "the groups are"),
        (["--timeout", "0"], "positive"),
        (["--report", "a/b/c"], "a/b/c"),
    ],
)
def test_mistakes_are_named_before_the_run(arguments, message, capsys):
    assert main(["selftest", "--device", "cpu", *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_cpu_passes(selftest):
    status, report = selftest("--device", "cpu")
    tensors = [f"mtl_tensor/{kind}" for kind in ("over_buffer", "own_memory", "palindrome")]
    metal_only = [f"objects/{name}" for name in ("round_trip", *tensors, "package")]
    assert (status, [entry["case"] for entry in report["not_passed"]]) == (0, metal_only)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("readings", [None, "all"])
@pytest.mark.parametrize("macos", [15, 26, 27])
def test_the_standin_passes(selftest, macos, readings):
    standin = pytest.importorskip("apple_standin")
    with standin.playing(macos, readings):
        status, report = selftest("--device", "metal")
    assert status == 0, report["not_passed"]
    reasons = "|".join(["no float64", *(f"need macOS {newer}" for newer in (26, 27) if newer > macos)])
    assert [entry for entry in report["not_passed"] if not re.search(reasons, entry["detail"])] == []


@pytest.mark.gpu
def test_a_wrong_op_and_an_abort_are_named_and_the_run_goes_on(selftest, tmp_path, monkeypatch, capsys):
    pytest.importorskip("apple_standin")
    modules = shutil.copytree(os.environ["STANDIN_MODULES"], tmp_path / "modules")
    with (modules / "apple_standin" / "elementwise.py").open("a") as source:
        source.write('\nOPS["exponentWithTensor:"] = OPS["ceilWithTensor:"]\n')
        source.write('OPS["sinWithTensor:"] = lambda run, x: require(False, "broken on purpose")\n')
    monkeypatch.setenv("STANDIN_MODULES", str(modules))
    monkeypatch.setenv("PYTHONPATH", f"{modules}{os.pathsep}{os.environ['PYTHONPATH']}")
    chosen = [f"--only=op/{op}/float32" for op in ("exp", "sin", "add")]
    status, report = selftest("--device", "metal", *chosen)
    assert (status, report["counts"]) == (1, {"wrong": 1, "aborted": 1, "passed": 1})
    printed = capsys.readouterr().out
    assert "op/exp/float32 wrong" in printed
    assert re.search("op/sin/float32 aborted.*broken on purpose", printed, re.DOTALL)


def test_speed_times_the_models_that_pass(selftest, capsys):
    chosen = ["--only=model/residual_block/float32", "--only=op/add/int8"]
    status, report = selftest("--device", "cpu", "--speed", *chosen)
    ((name, times),) = report["speed"]["models"].items()
    assert (status, name, report["paravirtual"]) == (0, "model/residual_block/float32", False)
    assert list(times) == ["compile_ms", "run_ms", "cpu_run_ms"]
    assert f"{name}: compile_ms" in capsys.readouterr().out


@pytest.mark.gpu
def test_the_standin_is_never_timed(selftest, capsys):
    pytest.importorskip("apple_standin")
    status, report = selftest("--device", "metal", "--speed", "--only=model/residual_block/float32")
    assert (status, list(report["speed"])) == (0, ["refused"])
    assert "No timings: this device is a stand-in" in capsys.readouterr().out


@pytest.mark.gpu
def test_timing_on_metal_includes_a_package(monkeypatch):
    standin = pytest.importorskip("apple_standin")
    monkeypatch.setattr(speed, "_RUNS", 1)
    with standin.recording() as record:
        times = speed.time_model("model/decoding_step/float16", mg.Device("metal"))
    assert list(times) == ["compile_ms", "run_ms", "cpu_run_ms", "bare_run_ms", "package_ms"]
    assert record.selectors["waitUntilCompleted"] == 3


def test_a_virtual_gpu_is_named(selftest, monkeypatch, capsys):
    monkeypatch.setattr(mg.Device, "description", "Apple Paravirtual device")
    assert selftest("--device", "cpu", "--only=op/add/int8")[1]["paravirtual"]
    assert "virtual machine" in capsys.readouterr().out
