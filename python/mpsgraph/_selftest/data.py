"""Every initialiser and reshape, the layouts that are bound in place, and the order of work."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import mpsgraph as mg
from mpsgraph import _core, _ops

from .checking import Array, Case, compare, expect, noise, trace

_VALUES = noise((2, 3, 5))

_LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "offset": lambda x: x[1:, 1:2],
    "padded_rows": lambda x: x[..., :3],
    "stepped": lambda x: x[:, 1:, ::2],
    "transposed": lambda x: x.transpose((1, 2, 0)),
}


def _doubling(like: Array, device: mg.Device, strict: bool = False) -> mg.Executable:
    return trace(lambda x: x + x, [like]).compile(device=device, strict=strict)


def _placed(array: Array, device: mg.Device) -> mg.TensorData:
    return mg.TensorData(array, device=device, copy=True)


def _expect_fed(data: mg.TensorData, expected: Array, device: mg.Device) -> None:
    """Both the host and a program must see the values."""
    expect(data, expected)
    expect(_doubling(expected, device).run({"x0": data})["y"], expected + expected)


def _over_buffer(make: Callable[[mg.Buffer], mg.TensorData], expected: Array, device: mg.Device) -> None:
    _expect_fed(make(_placed(_VALUES, device).buffer), expected, device)


def _from_bytes(device: mg.Device) -> None:
    _expect_fed(
        mg.TensorData.from_bytes(_VALUES.tobytes(), _VALUES.shape, "float32", device), _VALUES, device
    )


def _from_images(dtype: Any, channels: int, device: mg.Device) -> None:
    pixels = noise((2, 3, 5, channels), dtype)
    scaled = pixels if dtype == np.float32 else (pixels / np.iinfo(dtype).max).astype(np.float32)
    _expect_fed(mg.TensorData.from_images(list(pixels), device=device), scaled, device)


def _initialiser_cases() -> dict[str, Case]:
    data, f32, rows = mg.TensorData, mg.float32, _VALUES.reshape(6, 5)
    views: dict[str, tuple[Callable[[mg.Buffer], mg.TensorData], Array]] = {
        "buffer": (lambda buffer: data.from_buffer(buffer, (6, 5), f32), rows),
        "row_bytes": (lambda buffer: data.from_buffer(buffer, (6, 3), f32, row_bytes=20), rows[:, :3]),
        "array": (lambda buffer: data.from_buffer(buffer, (5, 5), f32, offset=20), rows[1:]),
        "matrix": (lambda buffer: data.from_matrix(buffer, 3, 5, f32, matrices=2), _VALUES),
        "matrix_rank": (lambda buffer: data.from_matrix(buffer, 6, 5, f32, rank=3), rows[None]),
        "vector": (lambda buffer: data.from_vector(buffer, 5, f32, vectors=6), rows),
        "vector_rank": (lambda buffer: data.from_vector(buffer, 5, f32, rank=2), rows[:1]),
    }
    return {
        "initialiser/bytes": _from_bytes,
        **{f"initialiser/{name}": partial(_over_buffer, *view) for name, view in views.items()},
        **{
            f"initialiser/images/{np.dtype(dtype).name}": partial(_from_images, dtype, channels)
            for dtype, channels in [(np.uint8, 3), (np.uint16, 1), (np.float32, 5)]
        },
    }


def _reshape(form: str, target: str, copies: bool, device: mg.Device) -> None:
    source, expected = _placed(_VALUES, device), _VALUES.reshape(3, 10)
    arguments: dict[str, Any] = {form: (3, 10) if form == "shape" else (10, 3)}
    if copies:
        source, expected = source.transpose((2, 0, 1)), _VALUES.transpose(2, 0, 1).reshape(3, 10)
        arguments["out"] = mg.TensorData.zeros((3, 20), "float32", device)[:, 1::2]
    with device.command_buffer(metal4=target == "metal4") as commands:
        if target == "encoder":
            arguments["encoder"] = commands.compute_encoder()
        elif target != "host":
            arguments["command_buffer"] = commands
        result = mg.NDArrayIdentity(device).reshape(source, **arguments)
    _expect_fed(result, expected, device)


def _bind(layout: str, dtype: Any, device: mg.Device) -> None:
    take, values = _LAYOUTS[layout], noise(_VALUES.shape, dtype)
    written, expected = np.zeros_like(values), np.zeros_like(values)
    # Metal would otherwise copy so small a feed.
    exe = _doubling(take(values), device, strict=device.name == "metal")
    exe.run({"x0": take(values)}, out={"y": take(written)})
    take(expected)[...] = take(values) + take(values)
    expect(written, expected)
    compare(lambda x: mg.max(x, axis=0), [take(values)], device)
    compare(lambda x: x @ mg.matrix_transpose(x), [take(values)], device)


def _mapped_weight(device: mg.Device) -> None:
    x, weight = noise((3, 128)), noise((128, 96), seed=1)
    image, filters = x.reshape(3, 32, 2, 2), weight.reshape(96, 32, 2, 2)
    graph = trace(lambda x: x @ weight, [x])
    pixels = graph.placeholder(image.shape, image.dtype, name="image")
    graph.outputs = {**graph.outputs, "z": mg.nn.conv2d(pixels, filters)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mpsg")
        graph.save(path)
        results = mg.compile(path, device=device).run({"x0": x, "image": image})
    expect(results["y"], x @ weight)
    expect(results["z"], np.einsum("nchw,ochw->no", image, filters)[..., None, None])


def _mapped_table(device: mg.Device) -> None:
    table, ids = noise((3000, 96)), np.array([[2999, 0, 5, 127]])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mpsg")
        trace(lambda ids: mg.nn.embedding(ids, table), [ids]).save(path)
        expect(mg.compile(path, device=device).run({"x0": ids})["y"], table[ids])
    compare(mg.nn.embedding, [ids // 2, table[1:]], device)


def _scatter_at_offset(device: mg.Device) -> None:
    table, places, rows = noise((30, 5)), 2 * np.arange(12), noise((13, 5), seed=1)
    graph = trace(lambda *x: 2 * _ops.primitive("scatter", x, mode="set"), [table[1:], places, rows[1:]])
    feeds: dict[str, Any] = {"x0": _placed(table, device)[1:], "x1": places, "x2": _placed(rows, device)[1:]}
    table[1:][places] = rows[1:]
    expect(graph.compile(device=device).run(feeds)["y"], 2 * table[1:])


def _chain(device: mg.Device) -> None:
    exe, middle, flat = _doubling(_VALUES, device), np.zeros_like(_VALUES), np.zeros(30, np.float32)
    with device.command_buffer() as commands:
        exe.encode(commands, {"x0": _VALUES}, out={"y": middle})
        result = exe.encode(commands, {"x0": middle})["y"]
        mg.NDArrayIdentity(device).reshape(result, (30,), command_buffer=commands, out=flat)
    expect(flat, 4 * _VALUES.ravel())


def _loop(device: mg.Device) -> None:
    exe = trace(lambda x: mg.for_loop(300, lambda i, y: y + i, x), [np.array(0)]).compile(device=device)
    expect(exe.run({"x0": np.array(0)})["y"], np.array(sum(range(300))))


def _update_in_place(dtype: Any, device: mg.Device) -> None:
    expected, block, at = noise((3, 400, 5), dtype), noise((2, 30, 5), dtype, seed=1), np.array(0)
    graph = trace(lambda x, block, at: mg.update_slice(x, block, [1, at, 0]), [expected, block, at])
    exe, state = graph.compile(device=device, strict=True), _placed(expected, device)
    for start in (7, 370, 20):
        exe.run(
            {"x0": state, "x1": _placed(block, device), "x2": _placed(at + start, device)}, out={"y": state}
        )
        expected[1:, start : start + 30] = block
    expect(state, expected)


def _require_metal(device: mg.Device) -> None:
    if device.name != "metal":
        raise mg.UnsupportedError("only the metal device has Apple's objects")


def _mtl_tensor(kind: str, shape: tuple[int, ...], device: mg.Device) -> None:
    _require_metal(device)
    values = noise(shape)
    handle = mg.metal.Handle(*_core.metal_object(_placed(values, device), kind)[:3])
    _expect_fed(mg.metal.adopt(handle), values, device)


def _package(device: mg.Device) -> None:
    """Loads an exported package as an app would, and binds its tensors by the signature's positions."""
    _require_metal(device)
    feeds, weight = {name: noise((3, 128), seed=i) for i, name in enumerate("abc")}, noise((128, 96), seed=3)
    graph = mg.Graph()
    a, b, c = (graph.placeholder(x.shape, x.dtype, name=name) for name, x in feeds.items())
    graph.outputs = {"product": (a - 2 * b) @ weight, "difference": b - 3 * c}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mpsgraphpackage")
        signature = mg.metal.export_package(graph.compile(device=device), {}, path)
        inputs = [_placed(feeds[entry["name"]], device) for entry in signature["inputs"]]
        results = {
            e["name"]: mg.TensorData.zeros(e["shape"], e["dtype"], device) for e in signature["outputs"]
        }
        _core.metal_run_package(os.fsencode(path), inputs, list(results.values()))
    expect(results["product"], (feeds["a"] - 2 * feeds["b"]) @ weight)
    expect(results["difference"], feeds["b"] - 3 * feeds["c"])


def _round_trip(device: mg.Device) -> None:
    _require_metal(device)
    data = _placed(_VALUES, device)
    handle, offset = mg.metal.mtl_buffer(data[1])
    expect(mg.metal.adopt(handle, (3, 5), "float32", offset=offset), _VALUES[1])
    expect(mg.metal.adopt(mg.metal.mpsndarray(data[:, 1:])), _VALUES[:, 1:])
    expect(mg.metal.adopt(mg.metal.tensor_data(data)), _VALUES)


def data_cases() -> dict[str, Case]:
    return {
        **_initialiser_cases(),
        **{
            f"reshape/{'copy' if copies else 'view'}/{target}/{form}": partial(_reshape, form, target, copies)
            for copies in (False, True)
            for target in ("host", "command_buffer", "encoder", "metal4")
            for form in ("shape", "dimension_sizes")
        },
        **{
            f"binding/{layout}/{np.dtype(dtype).name}": partial(_bind, layout, dtype)
            for layout in _LAYOUTS
            for dtype in (np.uint8, np.float16, np.float32, np.int64)
        },
        **{
            f"binding/in_place/{np.dtype(dtype).name}": partial(_update_in_place, dtype)
            for dtype in (np.uint8, np.float16, np.float32, np.int64)
        },
        "binding/mapped_weight": _mapped_weight,
        "binding/mapped_table": _mapped_table,
        "binding/scatter_at_offset": _scatter_at_offset,
        "order/chain": _chain,
        "order/loop": _loop,
        "objects/round_trip": _round_trip,
        "objects/mtl_tensor/over_buffer": partial(_mtl_tensor, "tensor", (2, 3, 16)),
        "objects/mtl_tensor/own_memory": partial(_mtl_tensor, "tensor_copy", (2, 3, 16)),
        "objects/mtl_tensor/palindrome": partial(_mtl_tensor, "tensor_copy", (16, 3, 16)),
        "objects/package": _package,
    }
