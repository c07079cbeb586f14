"""Feeds and constants whose memory changes, or is not what it seems."""

import array
import contextlib
import ctypes
import mmap
import threading
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import mpsgraph as mg


def frozen(view):
    view.flags.writeable = False
    return view


def as_torch(buffer):
    return pytest.importorskip("torch").from_numpy(buffer)


class HasArray:
    def __init__(self, buffer):
        self.buffer = buffer

    def __array__(self, dtype=None, copy=None):
        return self.buffer


VIEWS = {
    "memoryview": memoryview,
    "read-only memoryview": lambda buffer: memoryview(buffer).toreadonly(),
    "read-only view": lambda buffer: frozen(buffer[:]),
    "array over a read-only memoryview": lambda buffer: np.asarray(memoryview(buffer).toreadonly()),
    "broadcast": lambda buffer: np.broadcast_to(buffer, buffer.shape),
    "window": lambda buffer: np.lib.stride_tricks.sliding_window_view(buffer, len(buffer))[0],
    "through DLPack": lambda buffer: np.from_dlpack(frozen(buffer[:])),
    "TensorData": mg.TensorData,
    "read-only TensorData": lambda buffer: mg.TensorData(frozen(buffer[:])),
    "read-only array over TensorData": lambda buffer: frozen(mg.TensorData(buffer).numpy()),
    "ctypes": lambda buffer: (ctypes.c_float * len(buffer)).from_buffer(buffer),
    "array interface": lambda buffer: SimpleNamespace(
        __array_interface__=frozen(buffer[:]).__array_interface__
    ),
    "__array__": HasArray,
    "list of arrays": lambda buffer: [buffer[i, ...] for i in range(len(buffer))],
    "torch": as_torch,
}


def adding_one(device, dtype=mg.float32, **options):
    g = mg.Graph()
    return g.compile({"y": g.placeholder((None,), dtype, "x") + 1}, device=device, **options)


def mapped_late(exe, fill, view, count=4):
    """The results of `map` when no run starts until the generator has made every batch."""
    made = threading.Event()

    class Gate:
        def __array__(self, dtype=None, copy=None):
            made.wait(60)
            return np.zeros(0, np.uint8)

    def batches():
        for i in range(count):
            fill(i)
            yield {"x": view()}
        made.set()

    exe.submit({"x": Gate()})
    return [result["y"].tolist() for result in exe.map(batches(), in_flight=count + 1)]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_map_reads_each_batch_before_the_buffer_is_refilled(view, device):
    buffer = np.zeros(3, np.float32)
    results = mapped_late(adding_one(device), buffer.fill, lambda: view(buffer))
    assert results == [[i + 1] * 3 for i in range(4)]


@pytest.mark.parametrize("dtype", [np.float64, ">f4", np.longdouble, ml_dtypes.float8_e5m2, np.int8])
def test_map_copies_what_it_will_convert(dtype):
    buffer = np.zeros(2, dtype)
    assert mapped_late(adding_one("cpu"), buffer.fill, lambda: buffer) == [[i + 1] * 2 for i in range(4)]


@pytest.mark.parametrize("buffer", [array.array("f", [0]), bytearray(1), [0]], ids=lambda b: type(b).__name__)
def test_map_copies_pythons_own_containers(buffer):
    results = mapped_late(adding_one("cpu"), lambda i: buffer.__setitem__(0, i), lambda: buffer)
    assert results == [[1], [2], [3], [4]]


def test_map_takes_the_integer_lists_that_run_takes():
    results = adding_one("cpu", mg.uint64).map({"x": x} for x in ([2**64 - 2, 1], []))
    assert [result["y"].tolist() for result in results] == [[2**64 - 1, 2], []]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_constant_keeps_the_value_that_it_was_made_with(view):
    buffer = np.float32([1, 2, 3])
    g = mg.Graph()
    g.outputs = {"y": g.constant(view(buffer), mg.float32)}
    buffer.fill(0)
    assert g.compile(device="cpu").run({})["y"].tolist() == [1, 2, 3]


def test_a_constant_shares_memory_that_has_no_writer(tmp_path):
    (tmp_path / "file").write_bytes(bytes(16))
    with (tmp_path / "file").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    sources = [
        frozen(np.ones(4))[1:],
        frozen(np.arange(6).reshape(2, 3)),
        np.frombuffer(bytes(16)),
        np.frombuffer(mapped),
        np.memmap(tmp_path / "file", mode="r"),
        mg.TensorData(frozen(np.ones(4))),
    ]
    before = mg.stats()["bytes_copied"]
    for source in sources:
        mg.Graph().constant(source)
    assert mg.stats()["bytes_copied"] == before


@pytest.mark.parametrize("target", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("source", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_any_float_is_rounded_for_a_half_input(source, target, device):
    g = mg.Graph()
    exe = g.compile(-g.placeholder((4,), target), device=device)
    x = np.array([0.1, -1000.3, np.inf, 3], source)
    np.testing.assert_array_equal(exe(x).numpy().astype(float), -x.astype(float).astype(target).astype(float))


def test_strict_still_refuses_a_wider_float():
    with pytest.raises(mg.DTypeError, match="strict=True"):
        adding_one("cpu", mg.float16, strict=True)(np.ones(1, np.float32))


def test_a_lazily_negated_torch_tensor_has_its_own_sign(device):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert x.is_neg()
    exe, g = adding_one(device), mg.Graph()
    assert exe(x)["y"].tolist() == next(exe.map([{"x": x}]))["y"].tolist() == [-1, 5]
    assert mg.TensorData(x).tolist() == mg.from_dlpack(x).tolist() == [-2, 4]
    assert g.compile(g.constant(x), device=device)().tolist() == [-2, 4]
    for without_a_copy in (
        lambda: mg.TensorData(x, copy=False),
        lambda: mg.from_dlpack(x, copy=False),
        lambda: adding_one(device, strict=True)(x),
        lambda: exe.run({"x": [0, 0]}, out={"y": x}),
    ):
        with pytest.raises(mg.Error):
            without_a_copy()
    assert x.tolist() == [-2, 4]


@pytest.mark.parametrize("fails", [False, True])
def test_torch_is_asked_for_a_tensor_on_that_tensors_gpu(monkeypatch, fails):
    torch = pytest.importorskip("torch")
    current = [0]

    @contextlib.contextmanager
    def switch(ordinal):
        current.append(ordinal)
        yield
        current.pop()

    class OnSecondGpu(torch.Tensor):
        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, **options):
            if current[-1] != 1 or fails:
                raise BufferError(f"refused on GPU {current[-1]}")
            return np.float32([7]).__dlpack__()

    monkeypatch.setattr(torch.cuda, "device", switch)
    with pytest.raises(BufferError, match="on GPU 1") if fails else contextlib.nullcontext():
        assert mg.from_dlpack(OnSecondGpu(1)).tolist() == [7]
    assert current == [0]
