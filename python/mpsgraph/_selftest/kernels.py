"""Metal's own kernels. A case fails if one fell back on MPSGraph, which would hide its fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import mpsgraph as mg
from mpsgraph import _core, _ops

from .checking import Array, Case, MismatchError, compare, expect, noise, trace
from .ops import packed_parts


def _expect_kernel(exe: mg.Executable, feeds: dict[str, Any], name: str) -> None:
    if exe.device.name == "metal" and not any(name in step.name.split("+") for step in exe.plan(feeds)):
        raise MismatchError(f"the kernel {name} did not compile, or was wrong on its own small case")


def _compare(
    function: Callable[..., mg.Tensor], arrays: Sequence[Array], name: str, device: mg.Device
) -> None:
    compare(function, arrays, device)
    exe = trace(function, arrays).compile(device=device)
    _expect_kernel(exe, {f"x{i}": x for i, x in enumerate(arrays)}, name)


def as_step(graph: mg.Graph) -> None:
    """Adds a small packed product, so that Metal takes the graph for a decoding step."""
    x = next(reversed(graph.inputs.values()))
    ones = mg.broadcast_to(mg.reshape(x, (-1,))[:1] != 7, (1, 32)).astype(mg.float32)
    graph.outputs = {**graph.outputs, "product": _project(ones, "u4", np.float32, (2, 32))}


def _in_step(
    function: Callable[..., mg.Tensor], arrays: Sequence[Array], name: str, device: mg.Device
) -> None:
    graph, feeds = trace(function, arrays), {f"x{i}": x for i, x in enumerate(arrays)}
    as_step(graph)
    with graph.compile(device=device) as exe:
        expect(exe.run(feeds)["y"], np.asarray(exe._evaluate(feeds)["y"]))
        _expect_kernel(exe, feeds, name)


def _write_slice(dtype: Any, device: mg.Device) -> None:
    arrays = [noise((3, 400, 5), dtype), noise((2, 30, 4), dtype, seed=1), np.array([1, 370, 1])]
    _compare(mg.update_slice, arrays, "write_slice", device)


def _scatter_rows(dtype: Any, device: mg.Device) -> None:
    """The kernel writes the cache in place, and MPSGraph's own scatter serves the node that reads it."""
    expected, rows = noise((400, 3, 5), dtype), noise((30, 3, 5), dtype, seed=1)
    places = 13 * np.arange(30)
    graph = trace(lambda *inputs: _ops.primitive("scatter", inputs, mode="set"), [expected, places, rows])
    graph.outputs = {**graph.outputs, "reversed": graph.outputs["y"][::-1]}
    exe, state = graph.compile(device=device), mg.TensorData(expected, device=device, copy=True)
    for shift in (0, 22):
        feeds = {"x0": state, "x1": places + shift, "x2": rows}
        expected[places + shift] = rows
        expect(exe.run(feeds, out={"y": state})["reversed"], expected[::-1])
    expect(state, expected)
    _expect_kernel(exe, feeds, "scatter_rows")


def _project(x: mg.Tensor, format: str, dtype: Any, shape: tuple[int, int]) -> mg.Tensor:
    parts, block = packed_parts(format, np.dtype(dtype), *shape)
    return _ops.primitive("block_linear", [x, *parts], format=format, block_size=block)


def _block_linear(format: str, dtype: Any, device: mg.Device) -> None:
    x = (noise((3, 1021)) / 64).astype(dtype)
    _compare(lambda x: _project(x, format, dtype, (37, 1024)), [x], "block_linear", device)


def _between_segments(device: mg.Device) -> None:
    """Equal layers share one executable, which is encoded several times into one command buffer."""

    def layers(x: mg.Tensor) -> mg.Tensor:
        for seed in range(4):
            x = mg.tanh(_project(x, "u4", np.float32, (64, 64)) + noise(64, seed=seed))
            x = x + mg.cumulative_prod(x, axis=1)  # which has no kernel
        return x

    _compare(layers, [noise((1, 64))], "block_linear", device)


def _attend(query: mg.Tensor, keys: mg.Tensor, values: mg.Tensor, ends: mg.Tensor) -> mg.Tensor:
    pages = np.arange(20).reshape(2, 10)[:, ::-1].copy()
    options: dict[str, Any] = {"pages": pages, "sinks": noise(6), "softcap": 3.0}
    return mg.nn.cached_attention(query, keys, values, starts=ends - 200, ends=ends, **options)


def _step_cases(dtype: np.dtype[Any]) -> dict[str, tuple[Callable[..., mg.Tensor], list[Array]]]:
    """By the kernel that each needs, and maybe a word for its form."""
    x, weight = noise((3, 4099), dtype), (noise((37, 4099), seed=1) / 32).astype(dtype)
    cache = [noise((20, 2, 32, 64), dtype, seed) for seed in (1, 2)]
    return {
        "linear/rows": (lambda x: mg.nn.silu(mg.nn.linear(x, weight)) * mg.nn.linear(x, -weight), [x]),
        "linear/columns": (lambda x: x @ weight.T.copy(), [x]),
        "cached_attention": (_attend, [noise((2, 6, 1, 64), dtype), *cache, np.array([[320], [45]])]),
        "rms_norm": (lambda x: mg.nn.rms_norm(x, (4099,), weight[0] * 32), [x]),
        "layer_norm": (lambda x: mg.nn.layer_norm(x, (4099,), weight[0] * 32, weight[1]), [x]),
        "softmax": (lambda x: mg.nn.softmax(x * 8, axis=1) * 256, [x]),
        "argmax": (lambda x: mg.argmax(x, axis=1), [x]),
        "top_k_indices": (lambda x: mg.top_k(x, 5).indices, [x]),
        "elementwise": (
            lambda x: mg.nn.rotary_embedding(mg.nn.gelu(x), mg.cos(x[:, :64]), mg.sin(x[:, :64])),
            [x],
        ),
    }


def kernel_cases() -> dict[str, Case]:
    cases: dict[str, Case] = {"kernel/between_segments": _between_segments}
    for dtype in map(np.dtype, ("uint8", "float16", "float32", "int64")):
        cases[f"kernel/write_slice/{dtype.name}"] = partial(_write_slice, dtype)
        cases[f"kernel/scatter_rows/{dtype.name}"] = partial(_scatter_rows, dtype)
    for format in _core.block_formats():
        cases[f"kernel/block_linear/{format}"] = partial(_block_linear, format, np.float32)
    for half in (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)):
        cases[f"kernel/block_linear/{half.name}"] = partial(_block_linear, "u4", half)
    for dtype in map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)):
        for name, (function, arrays) in _step_cases(dtype).items():
            cases[f"kernel/{name}/{dtype.name}"] = partial(_in_step, function, arrays, name.split("/")[0])
    return cases
