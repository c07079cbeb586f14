"""Assumptions that are probed at first use. A process keeps its answers, so each test starts one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import apple_standin, numpy as np, mpsgraph as mg
from metal_helpers import assert_close, assert_same, noise, run

def count(selector, function, *arrays):
    run(function, *arrays)
    with apple_standin.recording() as record:
        result = run(function, *arrays)
    assert record.compiles_at_level_0 == 1
    print(sum(calls for name, calls in record.selectors.items() if name.startswith(selector)))
    return result

for keys in (noise(200).round(1), noise(20000, np.int16)):
    assert_same(count("argSort", mg.argsort, keys), np.argsort(keys, kind="stable"))

q, k, v = (noise((1, 1, 3, 8), np.float16, seed) for seed in range(3))
visible = np.array([[False, False, True]])
attended = count("scaledDot", mg.nn.scaled_dot_product_attention, q, k, v, visible)
assert_close(attended, np.repeat(v[:, :, 2:], 3, 2), np.float16)

angles = np.linspace(-2**17, 2**17, 999, dtype=np.float32)
sines, cosines = count("rint", lambda x: [mg.sin(x), mg.cos(x)], angles)
assert_close(sines, np.sin(angles.astype(float)))
assert_close(cosines, np.cos(angles.astype(float)))

x = np.array([-2.5, -1, -0.7, -0.0, 0.3, 0.5, 1.5, 2**23 + 1, np.inf], np.float32)
floors, ceilings = count("rint", lambda x: [mg.floor(x), mg.ceil(x)], x)
assert (floors.tobytes(), ceilings.tobytes()) == (np.floor(x).tobytes(), np.ceil(x).tobytes())

def renamed(x):
    twice = x + x
    return [mg.reshape(x, (3, 3)), twice, mg.reshape(twice, (9, 1))]

square, twice, column = count("blitCommandEncoder", renamed, x)
assert_same(square, x.reshape(3, 3))
assert_same(twice, 2 * x)
assert_same(column, 2 * x[:, None])

def project(rows):
    weight = mg.nn.dequantize(rows.graph.constant(packed), format="u4", block_size=32)
    return mg.nn.linear(rows, weight)

packed, rows = noise((30, 16), np.uint8), noise((40, 32))
codes = np.stack([packed & 15, packed >> 4], -1).reshape(30, 32)
assert_close(count("bitwiseAND", project, rows), rows.astype(float) @ codes.T)
"""


@pytest.mark.parametrize(
    ("faults", "calls"),
    [
        ("", [2, 1, 1, 0, 0, 0, 0]),
        ("sort_rounds_keys,angles_are_fast,high_nibble_comes_first", [2, 2, 1, 1, 0, 0, 1]),
        ("copying_select_is_removed,aliases_are_not_written", [2, 1, 1, 0, 0, 2, 0]),
        ("leading_mask_gives_nan,floor_does_not_round", [2, 1, 0, 0, 2, 0, 0]),
    ],
)
def test_only_a_failed_probe_brings_its_fallback(standin, faults, calls):
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=Path(__file__).parent,
        env=os.environ | {"STANDIN_READINGS": faults},
        capture_output=True,
        text=True,
    )
    assert (result.stderr, [int(word) for word in result.stdout.split()]) == ("", calls)
