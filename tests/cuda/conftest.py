import sys

import pytest

import mpsgraph as mg

collect_ignore = []
if sys.platform != "linux":
    collect_ignore += ["test_generated_kernels.py", "test_pretend_driver.py", "test_other_gpus.py"]
if "cuda" not in [device.name for device in mg.devices()]:
    collect_ignore += [f"test_cuda_{name}.py" for name in ("device", "packed", "products", "random_sizes")]


@pytest.fixture(params=["untuned", "portable", "tuned"])
def route(request, monkeypatch):
    """Untuned, a step takes our own kernel. Portable, that uses the instructions of GPUs before Hopper."""
    monkeypatch.setenv("MPSGRAPH_CUDA_TUNING", "10" if request.param == "tuned" else "0")
    monkeypatch.setenv("MPSGRAPH_CUDA_PORTABLE", str(int(request.param == "portable")))
