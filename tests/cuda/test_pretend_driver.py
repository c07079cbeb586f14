"""How the CUDA device meets unusual machines, on a driver that only reports what it is told to."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HEADER = Path(__file__).parents[2] / "csrc" / "cuda" / "libraries.h"
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int cuInit() { fputs("the driver started\n", stderr); return 0; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = (strlen(getenv("GPUS")) + 1) / 4; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int gpu) {
  int capability = atoi(getenv("GPUS") + 4 * gpu);
  *value = attribute == 75 ? capability / 10 : capability % 10;
  return 0;
}
static volatile int is_busy;
__attribute__((destructor)) static void unload() { if (is_busy) fputs("unloaded while in use\n", stderr); }
int cuMemcpyAsync() {
  if (!getenv("SLOW_COPIES")) return 0;
  is_busy = 1, close(atoi(getenv("SLOW_COPIES"))), sleep(1), is_busy = 0;
  return 0;
}
int cuMemAllocHost_v2(void** address, size_t size) { return !(*address = malloc(size)); }
int cuMemAlloc_v2(void** address, size_t size) {
  *address = malloc(size);
  return atoi(getenv("ALLOCATION_STATUS"));
}
int cuModuleLoadData(void** module, const char* code) {
  *module = (void*)1;
  fputs(memcmp(code, "\177ELF", 4) == 0 ? "loaded machine code\n" : strstr(code, ".target"), stderr);
  return 0;
}
"""
# Hides installed copies of cuBLASLt and cuDNN, but not NVRTC, which is loaded by then.
WITHOUT_LIBRARIES = """
g = mg.Graph()
g.outputs = [-g.placeholder((1,), mg.int8)]
mg._core.compile_cuda_model(g._native, 80)
mg._core.set_package_folders([])
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    names = set(re.findall(r"X\((cu[A-Z]\w+)", HEADER.read_text()))
    source = DRIVER + "".join(f"int {name}() {{ return 0; }}\n" for name in names if f"{name}(" not in DRIVER)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder


@pytest.fixture
def run(driver, tmp_path):
    """Gives all that a script prints. Each library is "present" (a file that loads) or "broken"."""

    def run(script, gpus=(90,), status=0, cublas="present", cudnn="present"):
        for name, state in {"libcublasLt.so.13": cublas, "libcudnn.so.9": cudnn}.items():
            (tmp_path / name).write_bytes(
                (driver / "libcuda.so.1").read_bytes() if state == "present" else b""
            )
        environment = {name: value for name, value in os.environ.items() if name != "MPSGRAPH_DEVICE"} | {
            "LD_LIBRARY_PATH": f"{driver}:{tmp_path}",
            "MPSGRAPH_CACHE": str(tmp_path),
            "GPUS": " ".join(f"{gpu:03}" for gpu in gpus),
            "ALLOCATION_STATUS": str(status),
        }
        lines = "\n".join(f"    {line}" for line in script.splitlines())
        whole = (
            f"import numpy as np, mpsgraph as mg\ntry:\n{lines}\nexcept mg.Error as e:\n    print(repr(e))"
        )
        done = subprocess.run([sys.executable, "-c", whole], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


def test_old_gpus_are_left_out_and_the_others_keep_their_numbers(run):
    script = "print(*mg.devices(), mg.Device('cuda'), mg.Device('cuda:3'))\nmg.Device('cuda:2')"
    printed = run(script, gpus=(75, 89, 61, 120))
    assert "cuda:1 cuda:3 cpu cuda:1 cuda:3\n" in printed
    assert "DeviceError" in printed and "GPU 2 has compute capability 6.1" in printed


@pytest.mark.parametrize(("status", "error"), [(2, "OutOfMemoryError"), (700, "DeviceError")])
def test_only_a_lack_of_memory_is_called_that(run, status, error):
    assert run("mg.Buffer(64, 'cuda')", status=status).startswith(error)


@pytest.mark.parametrize(
    ("library", "file", "expression"),
    [
        ("cublas", "libcublasLt.so.13", "x @ x"),
        ("cublas", "libcublasLt.so.13", "mg.nn.linear(x, np.eye(4, dtype='float32') + 1)"),
        ("cudnn", "libcudnn.so.9", "mg.nn.conv2d(x, np.ones((2, 1, 3, 3), 'float32'))"),
    ],
)
def test_without_a_library_cuda_is_not_the_default_and_refuses_early(run, library, file, expression):
    script = f"""{WITHOUT_LIBRARIES}
print(mg.default_device(), *mg.devices())
g = mg.Graph()
x = g.placeholder((1, 1, 4, 4), mg.float32, "x")
print(len(g.compile(x + 1, device="cuda").plan({{"x": np.zeros(x.shape, "float32")}})), "step")
g.compile({expression}, device="cuda").warmup()
"""
    printed = run(script, **{library: "broken"})
    assert printed.startswith("cpu cpu cuda\n1 step\nUnsupportedError")
    assert f"cuda is not the default device: {file} was not found" in printed
    assert printed.count(file) == 2


@pytest.mark.parametrize(("gpu", "loaded"), [(90, "loaded machine code"), (990, ".target sm_1")])
def test_a_gpu_that_nvrtc_does_not_know_gets_ptx(run, gpu, loaded):
    script = "g = mg.Graph()\ng.compile(g.placeholder((4,), mg.float32) + 1, device='cuda').warmup()"
    assert loaded in run(script, gpus=(gpu,))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_third_length_compiles_nothing(run, dtype):
    script = f"""
g = mg.Graph()
ids = g.placeholder(("batch", "length"), mg.int64, "ids")
weight = np.random.default_rng(0).normal(size=(64, 64)).astype("{dtype}")
x = mg.nn.layer_norm(mg.nn.embedding(ids, g.constant(weight)), (64,))
heads = mg.permute_dims(mg.reshape(mg.nn.linear(x, weight), (mg.shape(ids)[0], -1, 2, 32)), (0, 2, 1, 3))
mask = mg.astype(ids, x.dtype)[:, None, None]
exe = g.compile(mg.mean(mg.nn.scaled_dot_product_attention(heads, heads, heads, mask), axis=2), device="cuda")
for shape in (2, 24), (3, 40), (5, 200), (2, 24):
    before = mg.stats()["compilations"]
    exe.warmup({{"ids": shape}})
    print(int(mg.stats()["compilations"] > before), end=" ")  # how often depends on the cores
"""
    assert run(script).startswith("1 1 0 0 ")


def test_exit_lets_a_daemon_thread_leave_the_driver(run):
    script = """
import os, threading
begun, closed_by_the_copy = os.pipe()
os.environ["SLOW_COPIES"] = str(closed_by_the_copy)
threading.Thread(target=lambda: mg.TensorData(np.ones(2**16), device="cuda"), daemon=True).start()
os.read(begun, 1)
"""
    assert run(script) == "the driver started\n"


def test_work_on_the_cpu_leaves_the_driver_alone(run, tmp_path):
    script = f"""
import pickle
from mpsgraph._cli import main
g = mg.Graph()
g.outputs = {{"y": g.placeholder(("n",), mg.float32, "x") * np.ones(3, "float32")}}
g.save({str(tmp_path / "model.mpsg")!r})
exe = pickle.loads(pickle.dumps(mg.compile({str(tmp_path / "model.mpsg")!r}, device="cpu")))
feeds = {{"x": mg.from_dlpack(np.ones(3, "float32"))}}
y = exe.submit(feeds).result()["y"]
list(exe.map([feeds])), exe.plan(feeds), exe.profile(feeds), exe.dump(feeds)
mg.stats(), repr(y), np.from_dlpack(y)
mg.TensorData.zeros((2,), mg.int8, "cpu"), pickle.loads(pickle.dumps(y)), y.reshape((3, 1))
main(["inspect", "--device", "cpu", {str(tmp_path / "model.mpsg")!r}])
print("done")
"""
    printed = run(script)
    assert "done" in printed and "the driver started" not in printed
    assert "the driver started" in run("mg.devices()")
