"""Failed allocations, failed command buffers, exceptions, a missing GPU and fork."""

import itertools
import subprocess
import sys

import pytest
from metal_helpers import assert_same, compiled, noise, on_metal

import mpsgraph as mg

VALUES = noise((4, 6))


def run_strided():
    view = VALUES[:, ::2].T
    return compiled(lambda x: x + x, view)(view).numpy().T.repeat(2, 1)[:, ::2] / 2, VALUES[:, ::2]


def reshape_on(kind):
    def reshape():
        out = mg.TensorData.empty((6, 4), mg.float32, "metal")
        with mg.Device("metal").command_buffer(metal4=kind == "metal4") as commands:
            target = (
                {"encoder": commands.compute_encoder()} if kind == "encoder" else {"command_buffer": commands}
            )
            mg.NDArrayIdentity("metal").reshape(VALUES, dimension_sizes=(4, 6), out=out, **target)
        return out.numpy(), VALUES.reshape(6, 4)

    return reshape


def update_rows():
    exe = compiled(lambda x, rows: mg.update_slice(x, rows, [2, 0]), VALUES, VALUES[2:])
    return exe(VALUES * [[1], [1], [0], [0]], VALUES[2:]).numpy(), VALUES


OPERATIONS = {
    "run": run_strided,
    "update": update_rows,
    "bytes": lambda: (mg.TensorData.from_bytes(VALUES.tobytes(), (4, 6), "float32", "metal").numpy(), VALUES),
    "images": lambda: (
        mg.TensorData.from_images([VALUES[..., None]], device="metal").numpy()[0, ..., 0],
        VALUES,
    ),
    "matrix": lambda: (mg.TensorData.from_matrix(on_metal(VALUES).buffer, 4, 6, "float32").numpy(), VALUES),
    **{kind: reshape_on(kind) for kind in ("commands", "encoder", "metal4")},
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_any_allocation_may_fail(standin, name):
    refusals = 0
    with standin.playing(macos=27):
        OPERATIONS[name]()  # a kernel that failed its first use here would be lost to later tests
        for nth in itertools.count(1):
            mg.metal.trim()
            with standin.failing_allocation(nth) as has_failed:
                try:
                    assert_same(*OPERATIONS[name]())
                except (mg.OutOfMemoryError, mg.DeviceError):
                    refusals += 1
                if not has_failed():
                    break
        assert_same(*OPERATIONS[name]())
    assert refusals > 0


def test_an_allocation_is_retried_without_the_spare_buffers(standin):
    mg.metal.trim()
    before = standin.live_buffers()
    mg.Buffer(1 << 16, "metal")
    assert standin.live_buffers() == before + 1
    with standin.failing_allocation(1):
        kept = mg.Buffer(1 << 20, "metal")
    assert (kept.nbytes, standin.live_buffers()) == (1 << 20, before + 1)
    with standin.hardware(all_allocations_fail=True), pytest.raises(mg.OutOfMemoryError, match="4096 bytes"):
        mg.Buffer(4096, "metal")


def test_a_buffer_past_the_devices_limit_is_refused():
    with pytest.raises(mg.OutOfMemoryError, match="a buffer holds at most"):
        mg.Buffer(1 << 50, "metal")


@pytest.mark.parametrize(("code", "error"), [(1, mg.DeviceError), (8, mg.OutOfMemoryError)])
@pytest.mark.parametrize("name", ["run", "images", "commands", "metal4"])
def test_a_failed_command_buffer_raises_and_later_work_runs(standin, name, code, error):
    if name == "metal4" and code == 8:
        code = 3  # Metal 4 numbers its errors differently
    with standin.playing(macos=27):
        with standin.failing_command_buffer(1, code), pytest.raises(error, match="command buffer failed"):
            OPERATIONS[name]()
        assert_same(*OPERATIONS[name]())


@pytest.mark.parametrize(
    ("name", "selector"),
    [
        ("run", "additionWithPrimaryTensor:secondaryTensor:name:"),
        ("run", "compileWithDevice:feeds:targetTensors:targetOperations:compilationDescriptor:"),
        ("run", "encodeToCommandBuffer:inputsArray:resultsArray:executionDescriptor:"),
        ("run", "newBufferWithBytesNoCopy:length:options:deallocator:"),
        ("metal4", "commit:count:options:"),
        (
            "metal4",
            "reshapeWithMTL4CommandEncoder:sourceArray:dimensionCount:dimensionSizes:destinationArray:",
        ),
        (
            "encoder",
            "reshapeWithCommandEncoder:commandBuffer:sourceArray:dimensionCount:dimensionSizes:destinationArray:",
        ),
    ],
)
def test_an_objective_c_exception_becomes_a_device_error(standin, name, selector):
    with standin.playing(macos=27):
        with standin.raising(selector), pytest.raises(mg.DeviceError, match="NSInvalidArgumentException"):
            OPERATIONS[name]()
        assert_same(*OPERATIONS[name]())


def python(script):
    prelude = "import os, numpy as np, mpsgraph as mg\n"
    result = subprocess.run(
        [sys.executable, "-c", prelude + script], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    return result


DOUBLING = """
graph = mg.Graph()
exe = graph.compile(graph.placeholder((2,), mg.float32, name="x") * 2, device="metal")
x = np.ones(2, np.float32)
"""


def test_without_a_default_device_any_gpu_is_used(standin):
    script = """
import apple_standin
with apple_standin.hardware(no_default_device=True):
    print(mg.devices()[0].name)
"""
    assert python(script).stdout == "metal\n"


def test_a_failed_start_warns_once_and_says_why(standin):
    result = python("""
import apple_standin
with apple_standin.hardware(no_gpu=True):
    print([device.name for device in mg.devices()], mg.default_device().name)
try:
    mg.Device("metal")
except mg.DeviceError as error:
    print(error)
""")
    assert result.stdout.startswith("['cpu'] cpu\n")
    assert "no GPU supports" in result.stdout
    assert result.stderr.count("Metal failed to start") == 1


@pytest.mark.parametrize(
    ("switch", "reason"),
    [("no_shader_compiler", "does not compile"), ("faulty_shader_compiler", "where the evaluator gives")],
)
def test_an_update_without_its_kernel_warns_once_and_takes_a_counted_copy(standin, switch, reason):
    result = python(f"""
import apple_standin, warnings
warnings.simplefilter("always")
g, state = mg.Graph(), np.zeros(100, np.float32)
y = mg.update_slice(g.placeholder((100,), "float32", "x"), [7.0], [g.placeholder((), "int64", "at")])
with apple_standin.hardware({switch}=True):
    for at in (1, 0):
        before = mg.stats()["bytes_copied"]
        g.compile(dict(y=y), device="metal").run(dict(x=state, at=np.array(at)), out=dict(y=state))
        print(state[:3].tolist(), mg.stats()["bytes_copied"] - before)
""")
    assert result.stdout == "[0.0, 7.0, 0.0] 400\n[7.0, 7.0, 0.0] 400\n"
    assert result.stderr.count("in place of its kernel write_slice") == result.stderr.count(reason) == 1


@pytest.mark.parametrize("switch", ["no_shader_compiler", "faulty_shader_compiler"])
def test_a_packed_product_without_its_kernel_warns_once_and_is_decomposed(standin, switch):
    result = python(f"""
import apple_standin, warnings
from mpsgraph import _ops
warnings.simplefilter("always")
g, data = mg.Graph(), np.full((2, 16), 0x31, np.uint8)
operands = [g.placeholder(("n", 32), "float32", "x"), data, *np.float32([1, 0, 0])]
exe = g.compile(_ops.primitive("block_linear", operands, format="u4", block_size=32), device="metal")
with apple_standin.hardware({switch}=True):
    for x in (np.ones((1, 32), np.float32), np.ones((2, 32), np.float32)):
        print(exe(x).tolist()[0], *(step.kind for step in exe.plan(dict(x=x))))
""")
    assert result.stdout == "[64.0, 64.0] segment\n" * 2
    assert result.stderr.count("in place of its kernel block_linear") == 1


def test_a_kernel_is_compiled_once_and_counted():
    result = python("""
g = mg.Graph()
y = mg.update_slice(g.placeholder(("n",), "float32", "x"), [7.0], [g.placeholder((), "int64", "at")])
exe = g.compile(y, device="metal")
for size in (3, 4, 4):
    exe(np.zeros(size, np.float32), np.array(1))
    print(mg.stats()["compilations"])
""")
    assert (result.stdout.split(), result.stderr) == (["2", "3", "3"], "")


def test_without_shared_events_work_still_runs_in_order(standin):
    result = python(f"""
import apple_standin, contextlib, threading
with apple_standin.hardware(no_shared_events=True):
    mg.Device("metal")
{DOUBLING}
middle, last = np.zeros_like(x), np.zeros_like(x)
written, read = (mg.TensorData(middle[:], device="metal") for _ in range(2))
pause = contextlib.ExitStack()
pause.enter_context(apple_standin.paused())
for feed, out in [(x, written), (read, last)]:
    commands = exe.device.command_buffer()
    exe.encode(commands, dict(x=feed), out=dict.fromkeys(exe.outputs, out))
    if out is last:
        threading.Timer(0.2, pause.close).start()
    commands.commit()
commands.wait()
print(last.tolist())
""")
    assert (result.stdout, result.stderr) == ("[4.0, 4.0]\n", "")


def test_a_forked_child_is_told_to_spawn():
    result = python(f"""{DOUBLING}
kept = exe(x)
if os.fork() == 0:
    for attempt in (lambda: exe(x), lambda: mg.Buffer(8, "metal"), mg.metal.trim):
        try:
            attempt()
        except mg.DeviceError as error:
            print("spawn" in str(error), flush=True)
    del exe, kept
    os._exit(0)
print(os.wait()[1], exe(x).tolist())
""")
    assert result.stdout == "True\n" * 3 + "0 [2.0, 2.0]\n"


def test_exit_with_work_in_flight_is_clean():
    script = f"""{DOUBLING}
commands = exe.device.command_buffer()
exe.encode(commands, dict(x=x))
commands.commit()
"""
    assert python(script).stderr == ""


def test_an_interrupted_wait_leaves_the_executable_usable(standin):
    result = python(f"""{DOUBLING}
import apple_standin, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
exe(x)
for attempt in (lambda: exe(x), lambda: mg.TensorData.from_images([x.reshape(1, 2, 1)], device="metal")):
    attempt()
    with apple_standin.paused():
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            attempt()
        except KeyboardInterrupt:
            print("interrupted")
    print(np.asarray(attempt()).sum())
""")
    assert result.stdout == "interrupted\n4.0\ninterrupted\n2.0\n"
