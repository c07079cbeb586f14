import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors have one width of vector")
@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_the_loops_on_narrower_instruction_sets(isa):
    files = [Path(__file__).with_name(f"test_cpu_{name}.py") for name in ("chains", "reductions", "movement")]
    command = [sys.executable, "-m", "pytest", "-q", *files]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MPSGRAPH_CPU_ISA": isa})
    assert done.returncode == 0, done.stdout + done.stderr
