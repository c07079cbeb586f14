"""The demo's example, and the shell library that sets it up."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from formats.format_helpers import as_people_save

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/semantic_search.py"
SENTENCES = ["The café serves  [b]espresso[/b].", "Stocks fell on Monday.", "猫が寝ている 🐈"]


@pytest.fixture(scope="module")
def read_sentences():
    return runpy.run_path(str(EXAMPLE))["read_sentences"]


def test_text_files_as_people_save_them(read_sentences, tmp_path):
    saved = as_people_save("\n".join(SENTENCES))
    for kind in saved.keys() - {"log lines", "latin-1 log", "colours", "fenced"}:
        (tmp_path / "a.txt").write_bytes(saved[kind])
        assert read_sentences(tmp_path / "a.txt") == [line.replace("  ", " ") for line in SENTENCES], kind


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"a\ncaf\xe9\n", "line 2 .* not UTF-8"), (b" \n", "no text"), (b"ab\0\1c", "not a text")],
)
def test_other_files_are_refused_with_the_cause(read_sentences, tmp_path, data, message):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(SystemExit, match=message):
        read_sentences(tmp_path / "a.txt")


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["examples", "tests/released/frozen"])
def test_the_nearest_sentence_comes_first(tmp_path, folder, device):
    (tmp_path / "мой текст.txt").write_text("\n".join(SENTENCES))
    command = [
        sys.executable,
        ROOT / folder / EXAMPLE.name,
        "Where can I get coffee?",
        tmp_path / "мой текст.txt",
        "--device",
        device,
    ]
    printed = subprocess.check_output(command, text=True)
    assert "The café serves [b]espresso[/b]." in re.search(r"\d\.\d\d .*", printed)[0]
    assert re.search(rf"Device +{device}", printed) and "sentences per second" in printed


def shell(script, root=ROOT, **environment):
    command = [shutil.which("bash"), "-o", "pipefail", "-euc", f'. "{root}/scripts/lib.sh"; {script}']
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_an_unsuitable_python_is_refused():
    assert shell("find_python", PYTHON=sys.executable).stdout.strip() == sys.executable
    assert "is not Python 3.11" in shell("find_python", PYTHON="false").stderr
    missing = shell("is_suitable_python() { false; }; find_python", PYTHON="")
    assert missing.returncode == 1 and "brew install python" in missing.stderr


@pytest.mark.parametrize(("older", "chosen"), [(True, "python3.12"), (False, "python3")])
def test_a_python_too_new_for_the_test_tools_is_the_last_resort(tmp_path, older, chosen):
    for name in ["python3", "python3.12"][: 1 + older]:
        (tmp_path / name).touch(0o755)
    playing = f"""
        PATH="{tmp_path}"
        is_suitable_python() {{ [ -f "{tmp_path}/$1" ] && [ "$1" != python3 -o "$2" -ge 15 ]; }}
    """
    assert shell(f"{playing} find_python", PYTHON="").stdout.strip() == str(tmp_path / chosen)


def test_the_package_is_installed_again_only_when_its_sources_change(tmp_path):
    root = tmp_path / "a clone"
    for folder in ("scripts", "csrc", ".venv"):
        (root / folder).mkdir(parents=True)
    for name in ("scripts/lib.sh", "pyproject.toml"):
        shutil.copy(ROOT / name, root / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def installs(extras):
        script = f'run_logged() {{ echo "$*"; }}; install_mpsgraph {extras}'
        return f".[{extras}]" in shell(script, root, PATH=path, MPSGRAPH_VENV="").stdout

    assert [installs(extras) for extras in ("hub", "hub", "test", "hub")] == [True, False, True, False]
    (root / "csrc/new.cpp").touch()
    assert [installs("test"), installs("test")] == [True, False]
    (root / "csrc/new.cpp").unlink()
    assert installs("hub")


@pytest.mark.parametrize(
    ("ending", "status", "advises"), [("kill -ABRT $$", 134, True), ("exit 1", 1, False)]
)
def test_a_crash_names_the_cpu_and_the_selftest(tmp_path, ending, status, advises):
    shutil.copy(ROOT / "scripts/demo", tmp_path)
    (tmp_path / "lib.sh").write_text(
        "ROOT=.; use_venv() { :; }; install_mpsgraph() { :; }\n"
        f"python() {{ sh -c 'ulimit -c 0; {ending}'; }}"
    )
    result = subprocess.run([tmp_path / "demo"], capture_output=True, text=True)
    assert result.returncode == status
    assert ("--device cpu" in result.stderr and "selftest" in result.stderr) == advises
