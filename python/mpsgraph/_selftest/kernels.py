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
    if exe.device.name == "metal" and name not in [step.name for step in exe.plan(feeds)]:
        raise MismatchError(f"the kernel {name} did not compile, or was wrong on its own small case")


def _compare(
    function: Callable[..., mg.Tensor], arrays: Sequence[Array], name: str, device: mg.Device
) -> None:
    compare(function, arrays, device)
    exe = trace(function, arrays).compile(device=device)
    _expect_kernel(exe, {f"x{i}": x for i, x in enumerate(arrays)}, name)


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
        return x

    _compare(layers, [noise((1, 64))], "block_linear", device)


def kernel_cases() -> dict[str, Case]:
    cases: dict[str, Case] = {"kernel/between_segments": _between_segments}
    for dtype in map(np.dtype, ("uint8", "float16", "float32", "int64")):
        cases[f"kernel/write_slice/{dtype.name}"] = partial(_write_slice, dtype)
        cases[f"kernel/scatter_rows/{dtype.name}"] = partial(_scatter_rows, dtype)
    for format in _core.block_formats():
        cases[f"kernel/block_linear/{format}"] = partial(_block_linear, format, np.float32)
    for half in (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)):
        cases[f"kernel/block_linear/{half.name}"] = partial(_block_linear, "u4", half)
    return cases
