"""A seeded sample of the op tests that coremltools ships, with their expected values.

MPSGRAPH_COREML_CASES and MPSGRAPH_COREML_SEED choose a larger or another sample.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_a_sample_of_coremltools_tests(device, tmp_path):
    cases = int(os.environ.get("MPSGRAPH_COREML_CASES", 600 if device == "cpu" else 200))
    seed = os.environ.get("MPSGRAPH_COREML_SEED", "0")
    folders = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [
        *(sys.executable, "-m", "pytest", "-p", "coremltools_suite", "-p", "no:cacheprovider"),
        *("--pyargs", "coremltools.converters.mil.mil.ops.tests"),
        # Neither our settings nor our conftest, which lie above the environment's packages.
        *(
            "-c",
            os.devnull,
            "--rootdir",
            str(tmp_path),
            "-W",
            "ignore",
            "-q",
            "--tb=short",
            "--show-capture=no",
        ),
        *(f"--sample-size={cases}", f"--sample-seed={seed}", f"--device={device}"),
    ]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-20_000:] + run.stderr[-2_000:]
    # Tests that run no model are skipped, which must not become the rule.
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > cases / 2
