"""Convolutions and resizes hold memory in proportion to their inputs and outputs, whatever the window."""

import gc

import numpy as np
import pytest
from onnx import helper
from onnx_models import RNG, declare, floats, make_model, reference, run

import mpsgraph as mg
import mpsgraph.onnx

F32, U8 = np.float32, np.uint8


def codes(*shape):
    return RNG.integers(0, 256, shape, U8)


def model_of(op_type, x, constants, symbolic=False, **attributes):
    names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
    given = {name: value for name, value in zip(names, constants, strict=True) if name}
    node = helper.make_node(op_type, ["x", *names], ["y"], **attributes)
    return make_model([node], [declare("x", x, symbolic)], ["y"], given, opset=21)


def check(model, x, most_bytes, threads=1, tolerance=0):
    """Compares with ONNX Runtime, and bounds what the executable holds: its arena and its weights."""
    gc.collect()
    before = mg.stats()["bytes_allocated"]
    executable = mg.compile(mpsgraph.onnx.from_proto(model), device="cpu", threads=threads)
    y = np.array(executable.run({"x": x})["y"])
    held = mg.stats()["bytes_allocated"] - before
    (expected,) = reference(model, {"x": x})
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(y.astype(np.float64), expected, 0, tolerance)
    assert held < most_bytes(x.nbytes + y.nbytes)


def and_a_band(size):
    return 3 * size + (7 << 20)


@pytest.mark.parametrize(
    ("image", "weight", "attributes"),
    [
        ((1, 16, 64, 64), (16, 16, 15, 15), {"pads": [7] * 4}),
        ((2, 4, 40, 50), (4, 4, 15, 15), {"strides": [2, 3], "dilations": [1, 2], "group": 2}),
        ((1, 2, 5000), (2, 1, 2000), {}),
        ((1, 4, 14, 15, 16), (4, 8, 7, 7, 7), {"pads": [3] * 6}),
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_transposed_convolution(image, weight, attributes, threads):
    x = floats(*image)
    model = model_of(
        "ConvTranspose",
        x,
        [floats(*weight) / 50, floats(weight[1] * attributes.get("group", 1))],
        **attributes,
    )
    check(model, x, and_a_band, threads, 1e-4)


@pytest.mark.parametrize(
    ("image", "weight"), [((1, 1, 5400), (2, 1, 4000)), ((1, 8, 11, 11, 11), (4, 8, 7, 7, 7))]
)
def test_threads_that_share_a_convolutions_windows(image, weight):
    x = floats(*image)
    pads = [3] * 2 * (x.ndim - 2)
    check(model_of("Conv", x, [floats(*weight) / 50], pads=pads), x, and_a_band, 4, 1e-4)


def test_threads_that_share_an_integer_convolutions_windows():
    x = codes(1, 2, 5400)
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["image"]),
        helper.make_node("DequantizeLinear", ["w", "scale", "zero"], ["filters"]),
        helper.make_node("Conv", ["image", "filters"], ["y"]),
    ]
    constants = {"w": codes(2, 2, 4000), "scale": F32(1 / 256), "zero": U8(128)}
    check(make_model(nodes, [declare("x", x)], ["y"], constants, opset=21), x, and_a_band, 4, 1e-4)


INTEGER_CONVOLUTIONS = [
    ((1, 32, 96, 96), (32, 32, 7, 7), {"pads": [3] * 4}),
    (
        (2, 32, 91, 70),
        (16, 16, 7, 5),
        {"group": 2, "strides": [2, 1], "dilations": [1, 2], "auto_pad": "VALID"},
    ),
    ((1, 300, 9, 8), (5, 300, 1, 1), {"pads": [1, 0, 0, 2]}),
    ((1, 300, 9, 8), (5, 300, 1, 1), {"strides": [2, 1]}),
    ((1, 2, 3000), (3, 2, 1000), {"auto_pad": "SAME_LOWER"}),
    ((1, 8, 12, 13, 14), (8, 8, 5, 5, 5), {"pads": [2, 1, 0, 0, 1, 2]}),
]


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(("image", "weight", "attributes"), INTEGER_CONVOLUTIONS)
def test_conv_integer(image, weight, attributes, symbolic):
    x = codes(*image)
    model = model_of("ConvInteger", x, [codes(*weight), U8(3), U8(7)], symbolic, **attributes)
    check(model, x, lambda size: 3 * size + (2 << 20))


def test_conv_integer_in_rounds_is_exact(device):
    x = codes(1, 8, 31, 33)
    model = model_of("ConvInteger", x, [codes(3, 8, 7, 7), U8(3), U8(7)], pads=[3] * 4)
    np.testing.assert_array_equal(run(model, {"x": x}, device)[0], reference(model, {"x": x})[0], strict=True)


def test_conv_integer_of_no_images():
    x = codes(0, 8, 31, 33)
    model = model_of("ConvInteger", x, [codes(3, 8, 7, 7)], symbolic=True)
    assert run(model, {"x": x})[0].shape == (0, 3, 25, 27)


def test_qlinear_conv():
    x, zero = codes(1, 32, 128, 128), U8(128)
    constants = [F32(0.01), zero, codes(32, 32, 7, 7), F32(0.01), zero, F32(0.5), zero]
    check(model_of("QLinearConv", x, constants, pads=[3] * 4), x, lambda size: 8 * size, tolerance=1)


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("size", [(401, 500), (2, 30000)])
def test_resize_of_bytes(size, mode, symbolic):
    """ONNX Runtime's cubic takes no bytes, so it resizes floats, which are then rounded."""
    x, constants = codes(1, 3, 200, 250), [None, None, np.array([1, 3, *size])]
    (exact,) = reference(model_of("Resize", F32(x), constants, mode=mode), {"x": F32(x)})
    gc.collect()
    before = mg.stats()["bytes_allocated"]
    executable = mg.compile(
        mpsgraph.onnx.from_proto(model_of("Resize", x, constants, symbolic, mode=mode)), device="cpu"
    )
    y = np.array(executable.run({"x": x})["y"])
    assert y.dtype == U8
    np.testing.assert_allclose(y, exact.clip(0, 255), 0, 0.52)
    if size[0] > 2:  # Two rows can't fill the bands.
        assert mg.stats()["bytes_allocated"] - before < 6 * (x.nbytes + y.nbytes)
