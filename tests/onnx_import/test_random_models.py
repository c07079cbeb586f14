"""Random ONNX models agree with ONNX Runtime. MPSGRAPH_TEST_SEEDS asks for more of them in the slow tests."""

import os

import numpy as np
import onnx
import pytest
from random_models import RandomModel

import mpsgraph as mg

BATCH = 25
each_batch = pytest.mark.parametrize(
    "first",
    [
        pytest.param(first, marks=[pytest.mark.slow] * (first > 0))
        for first in range(0, int(os.environ.get("MPSGRAPH_TEST_SEEDS", 200)), BATCH)
    ],
)


def check(first, folder, tolerance, specials=False, **options):
    for seed in range(first, first + BATCH):
        case = RandomModel((seed, specials, "precision" in options), specials)
        onnx.save(case.model, folder / f"{seed}.onnx")
        label = f"seed {seed}:\n{onnx.printer.to_text(case.model.graph)}"
        try:
            executable = mg.compile(folder / f"{seed}.onnx", **options)
            runs = [executable.run(feeds) for feeds in case.feeds]
        except mg.Error as error:
            pytest.fail(f"{error}\n{label}")
        for index, results in enumerate(runs):
            for value in case.outputs:
                np.testing.assert_allclose(
                    np.asarray(results[value.name]),
                    value.arrays[index],
                    rtol=0,
                    atol=0 if value.exact else tolerance * value.scale,
                    err_msg=f"{value.name} for the sizes {case.sizes[index]}, {label}",
                    strict=True,
                )


@each_batch
def test_dynamic_dimensions(first, device, tmp_path):
    check(first, tmp_path, 2e-5, device=device)


@each_batch
def test_nan_and_infinities(first, device, tmp_path):
    check(first, tmp_path, 2e-5, specials=True, device=device)


@each_batch
def test_half_precision(first, device, tmp_path):
    check(first, tmp_path, 2e-2, device=device, precision="float16")
