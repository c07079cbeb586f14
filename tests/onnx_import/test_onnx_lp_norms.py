"""An Lp norm is right wherever it fits its dtype, though its powers may not."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnx_models import declare, floats, make_model, run

F32 = np.float32


def run_node(device, op_type, x, **attributes):
    model = make_model([helper.make_node(op_type, ["x"], ["y"], **attributes)], [declare("x", x)], ["y"])
    return run(model, {"x": x}, device)[0]


def pooled(x, p):
    windows = sliding_window_view(np.abs(x.astype(np.float64)), (2, 2), (2, 3))
    return ((windows**p).sum((-2, -1)) ** (1 / p)).astype(x.dtype)


@pytest.mark.parametrize("p", [1, 2, 3, 8])
def test_lp_pool_of_huge_and_tiny_channels(device, p):
    x = floats(1, 4, 5, 6) * F32([1e30, 1e-30, 1, 0])[:, None, None]
    y = run_node(device, "LpPool", x, kernel_shape=[2, 2], p=p)
    np.testing.assert_allclose(y, pooled(x, p), 3e-6, strict=True)


@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_an_outlier_stays_in_its_windows(device, outlier):
    x = floats(1, 1, 5, 6)
    x[0, 0, 0, 0], x[0, 0, 4, 5] = outlier, 1e25
    np.testing.assert_allclose(run_node(device, "LpPool", x, kernel_shape=[2, 2]), pooled(x, 2), 3e-6)


@pytest.mark.parametrize("p", [2, 10])
def test_lp_pool_of_halves(device, p):
    x = (floats(1, 2, 4, 4).clip(-2, 2) * 1e4).astype(np.float16)
    y = run_node(device, "LpPool", x, kernel_shape=[2, 2], p=p)
    np.testing.assert_allclose(y, pooled(x, p), 1e-3, strict=True)


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_whose_length_does_not_fit(device, p):
    x = F32([[3e38, -3e38, 1e38], [3e-30, 4e-30, 0], [1, 2, 3], [0, 0, 0]])
    length = np.linalg.norm(x.astype(np.float64), p, axis=1, keepdims=True)
    expected = x / np.where(length == 0, 1, length)
    np.testing.assert_allclose(run_node(device, "LpNormalization", x, p=p), expected, 1e-6)
