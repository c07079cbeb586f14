"""Check 4 can fail: the stand-in notices each misuse, and its controls work."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from .apple_tools import HERE, ROOT, cannot_run, off_a_mac, run

pytestmark = off_a_mac

CASES = re.findall(r'^    \{"(\w+)",\s+"(.*?)",', (HERE / "misuse.mm").read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def environment():
    """The variables that scripts/standin gives a command, playing the default macOS and readings."""
    variables = dict(os.environ)
    if "STANDIN_LIBRARY" not in variables:
        result = run(
            ROOT / "scripts/standin",
            "sh",
            "-c",
            r"printf '\0'; env -0",
            env=variables | {"STANDIN_PYTHON": sys.executable},
        )
        if "scripts/install-metal-tools" in result.stdout:
            cannot_run(result.stdout)
        assert result.returncode == 0, result.stdout
        variables = dict(entry.split("=", 1) for entry in result.stdout.split("\0")[1:-1])
    return variables | {"STANDIN_MACOS": "27", "STANDIN_READINGS": ""}


def misuse(environment, *arguments):
    return run(Path(environment["STANDIN_LIBRARY"]).with_name("standin_misuse"), *arguments, env=environment)


def test_every_case_is_run(environment):
    assert misuse(environment).stdout.split() == [name for name, _ in CASES]


@pytest.mark.parametrize(("name", "abort"), CASES, ids=[name for name, _ in CASES])
def test_misuse(environment, name, abort):
    result = misuse(environment, name)
    assert result.returncode == (-signal.SIGABRT if abort else 0), result.stdout
    assert abort in result.stdout


def test_controls_and_live_objects(environment):
    script = """
import numpy as np
import apple_standin as standin
from apple_standin import objects

values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
with standin.recording() as record:
    made = [
        objects.matrix(values, offset=8, row_bytes=32),
        objects.ndarray(values, user_buffer=False),
        objects.tensor_data(values),
        objects.mtl_tensor(values),
    ]
    images = objects.image_batch(values[None])
assert all((each.numpy() == values).all() for each in made)
assert made[0].numpy().strides == (96, 32, 4)
assert objects.vector(values[0], row_bytes=20).numpy().strides == (20, 4)
assert record.selectors["initWithMTLBuffer:shape:dataType:"] == 1 and record.commits == 0
assert standin.live_objects()["MPSMatrix"] == 1 and standin.live_buffers() == 5
del made, images
assert standin.live_objects() == {"StandinDevice": 1} and standin.live_buffer_bytes() == 0

with standin.playing(macos="15.2", readings="all"):
    assert standin._get("macos") == 150200
    assert objects.ndarray(values, user_buffer=False).numpy().strides[1] == 64
assert objects.ndarray(values, user_buffer=False).numpy().strides[1] == 16
"""
    result = run(sys.executable, "-c", script, env=environment)
    assert result.returncode == 0, result.stdout


def test_a_recorded_abort_fails_the_test_even_if_expected_to_fail(environment, tmp_path):
    (tmp_path / "test_aborts.py").write_text("""
import pytest
from apple_standin._library import library

@pytest.mark.xfail
def test_aborts():
    library().standin_report(b"on purpose")

def test_next():
    pass
""")
    result = run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        env=environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=tmp_path,
    )
    assert "1 failed, 1 passed" in result.stdout and "This would abort on a Mac: on purpose" in result.stdout


def test_every_reading_is_played():
    from .standin.python.apple_standin.readings import PROBED, READINGS

    sources = [*HERE.glob("standin/*.mm"), *HERE.glob("standin/python/*/*.py")]
    played = {
        name for path in sources for name in re.findall(r'_reading\((?:"\w+:", )?"(\w+)"', path.read_text())
    }
    assert played == {*READINGS, *PROBED}
