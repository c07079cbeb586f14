"""Resizing, pooling over boxes and Fourier transforms, at their edges."""

import math
from fractions import Fraction

import numpy as np
import pytest
from onnx import helper
from onnx_models import Fed, check_node, declare, floats, ints, make_model, reference, run

import mpsgraph as mg
import mpsgraph.onnx

F32 = np.float32
HALF = Fraction(1, 2)
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
# The specification's formulas.
COORDINATES = {
    "half_pixel": lambda i, old, new, scale: (i + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda i, old, new, scale: (
        old * HALF * (1 - new / (scale * old)) + (i + HALF) / scale - HALF
    ),
    "pytorch_half_pixel": lambda i, old, new, scale: (i + HALF) / scale - HALF if new > 1 else 0,
    "align_corners": lambda i, old, new, scale: Fraction(i * (old - 1), new - 1) if new > 1 else 0,
    "asymmetric": lambda i, old, new, scale: i / scale,
    "tf_half_pixel_for_nn": lambda i, old, new, scale: (i + HALF) / scale,
}


def nearest_model(mode, operands, inputs, constants=()):
    nodes = [
        helper.make_node("Resize", operands, [name], coordinate_transformation_mode=mode, nearest_mode=name)
        for name in ROUNDINGS
    ]
    return make_model(nodes, inputs, ROUNDINGS, constants)


def assert_exactly_nearest(results, mode, old, scale):
    new = int(old * scale)
    for (name, rounding), result in zip(ROUNDINGS.items(), results, strict=True):
        expected = [rounding(COORDINATES[mode](i, old, new, scale)) for i in range(new)]
        np.testing.assert_array_equal(result, np.clip(expected, 0, old - 1), f"{name}, {old} to {new}")


@pytest.mark.parametrize("mode", COORDINATES)
def test_nearest_resize_to_a_size_is_exact(device, mode):
    inputs = [declare("x", floats(1), symbolic=True), declare("sizes", ints(1))]
    executable = mg.compile(
        mpsgraph.onnx.from_proto(nearest_model(mode, ["x", "", "", "sizes"], inputs)), device=device
    )
    for old, new in [(14, 19), (20, 6), (26, 64), (7, 1), (300, 1110)]:
        results = executable.run({"x": np.arange(old, dtype=F32), "sizes": ints(new)}).values()
        assert_exactly_nearest(results, mode, old, Fraction(new, old))


@pytest.mark.parametrize("mode", COORDINATES)
def test_nearest_resize_by_a_scale_is_exact(device, mode):
    for old, scale in [(11, 1.5), (23, 0.75)]:
        x = np.arange(old, dtype=F32)
        model = nearest_model(mode, ["x", "", "scales"], [declare("x", x)], {"scales": F32([scale])})
        assert_exactly_nearest(run(model, {"x": x}, device), mode, old, Fraction(scale))


@pytest.mark.parametrize("mode", ["half_pixel", "asymmetric"])
def test_nearest_resize_by_an_inexact_scale_follows_onnx_runtime(mode):
    x = np.arange(45, dtype=F32)
    model = nearest_model(mode, ["x", "", "scales"], [declare("x", x), declare("scales", F32([1]))])
    for scale in [0.3, 0.6, 1.2, 1.3, 2.2, 2.8, 19 / 14, 2 / 3, 7 / 6]:
        feeds = {"x": x, "scales": F32([scale])}
        np.testing.assert_array_equal(run(model, feeds), reference(model, feeds), f"scale {scale}")


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_nearest_resize_keeps_the_aspect_ratio(device, policy):
    check_node(device, "Resize", floats(14, 28), None, None, ints(19, 20), keep_aspect_ratio_policy=policy)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 3])
def test_roi_align_of_unequal_boxes(device, mode, sampling_ratio):
    boxes = F32([[0, 0, 1, 1], [3, 3, 3, 3], [-90, -70, 80, 95], [1, 0.5, 5.5, 6], [20, 20, 30, 30]])
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": sampling_ratio, "mode": mode}
    check_node(
        device, "RoiAlign", floats(2, 3, 7, 6), Fed(boxes), Fed(ints(0, 1, 1, 0, 1)), opset=21, **options
    )


def test_roi_align_skips_the_samples_far_outside_the_image():
    feeds = {"x": np.ones((1, 1, 9, 9), F32), "boxes": F32([[-1e6, -1e6, 1e6, 1e6]]), "images": ints(0)}
    inputs = [declare(name, value) for name, value in feeds.items()]
    model = make_model([helper.make_node("RoiAlign", list(feeds), ["y"])], inputs, ["y"])
    # Samples lie on whole coordinates, and those from -1 to 9 count.
    np.testing.assert_allclose(run(model, feeds)[0], [[[[11**2 / 2e6**2]]]], 1e-5)


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "shape"),
    [
        ("RoiAlign", [floats(1, 3, 5, 5), floats(0, 4), ints()], {"output_width": 2}, (0, 3, 1, 2)),
        ("RoiAlign", [floats(1, 3, 5, 5), floats(0, 4), ints()], {"sampling_ratio": 2}, (0, 3, 1, 1)),
        ("MaxRoiPool", [floats(1, 3, 5, 5), floats(0, 5)], {"pooled_shape": [2, 2]}, (0, 3, 2, 2)),
        ("NonMaxSuppression", [floats(1, 0, 4), floats(1, 2, 0), ints(5)], {}, (0, 3)),
        ("NonMaxSuppression", [floats(1, 3, 4), floats(1, 0, 3), ints(5)], {}, (0, 3)),
        ("NonMaxSuppression", [floats(0, 3, 4), floats(0, 2, 3), ints(5)], {}, (0, 3)),
        ("GridSample", [floats(1, 3, 5, 5), floats(1, 0, 4, 2)], {}, (1, 3, 0, 4)),
    ],
)
def test_an_empty_list_gives_an_empty_result(device, op_type, operands, attributes, shape, symbolic):
    feeds = {f"in{index}_": value for index, value in enumerate(operands)}
    inputs = [declare(name, value, symbolic) for name, value in feeds.items()]
    model = make_model([helper.make_node(op_type, list(feeds), ["y"], **attributes)], inputs, ["y"])
    assert run(model, feeds, device)[0].shape == shape


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("length", [1, 30, 513, 521, 1024])
def test_fourier_transforms_of_any_length(device, length, symbolic):
    z, x = floats(2, length, 2), floats(2, length, 1)
    signal, real = z[..., 0] + 1j * z[..., 1].astype(float), x[..., 0].astype(float)
    nodes = [
        helper.make_node("DFT", ["z"], ["forward"]),
        helper.make_node("DFT", ["z"], ["inverse"], inverse=1),
        helper.make_node("DFT", ["x"], ["half"], onesided=1),
        helper.make_node("DFT", ["half", "length"], ["back"], onesided=1, inverse=1),
    ]
    expected = [np.fft.fft(signal), np.fft.ifft(signal), np.fft.rfft(real), real]
    inputs = [declare("z", z, symbolic), declare("x", x, symbolic)]
    model = make_model(nodes, inputs, [node.output[0] for node in nodes], {"length": np.int64(length)})
    for result, wanted in zip(run(model, {"z": z, "x": x}, device), expected, strict=True):
        assert np.abs(result @ [1, 1j][: result.shape[-1]] - wanted).max() < 3e-6 * np.abs(wanted).max()


@pytest.mark.parametrize("length", [400, 1024, 1031])
def test_half_precision_leaves_a_transform_accurate(device, length):
    x = 1000 * floats(2, length, 1)
    model = make_model([helper.make_node("DFT", ["x"], ["y"])], [declare("x", x)], ["y"])
    executable = mg.compile(mpsgraph.onnx.from_proto(model), device=device, precision="float16")
    expected = np.fft.fft(x[..., 0].astype(float))
    y = np.asarray(executable.run({"x": x})["y"])
    assert np.abs(y @ [1, 1j] - expected).max() < 3e-6 * np.abs(expected).max()


def test_long_frames_of_a_fed_length(device):
    signal = floats(1, 3000, 1)
    check_node(device, "STFT", signal, np.int64(800), None, Fed(np.int64(1024)), tolerance=2e-3)


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16, mg.float64], ids=str)
def test_results_keep_the_dtype_of_their_input(dtype):
    def real(*shape):
        return floats(*shape).astype(dtype.dtype)

    image = real(1, 2, 6, 6)
    cases = [
        ("Resize", [image, None, F32([1, 1, 1.3, 0.5])], {"mode": "cubic", "antialias": 1}),
        ("GridSample", [image, real(1, 3, 3, 2)], {"mode": "cubic"}),
        ("DeformConv", [image, real(2, 2, 2, 2), real(1, 8, 5, 5), real(2), real(1, 4, 5, 5)], {}),
        ("AffineGrid", [real(1, 2, 3), ints(1, 1, 3, 3)], {}),
        ("RoiAlign", [image, real(3, 4), ints(0, 0, 0)], {}),
        ("MaxRoiPool", [image, np.zeros((2, 5), dtype.dtype)], {"pooled_shape": [2, 2]}),
        ("DFT", [image[..., :1]], {"inverse": 1}),
        ("STFT", [real(1, 20, 1), np.int64(4), real(8)], {}),
        ("LpPool", [image], {"kernel_shape": [2, 2]}),
        ("GlobalLpPool", [image], {}),
        ("AveragePool", [image], {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("ReduceL2", [image], {}),
    ]
    for op_type, operands, attributes in cases:
        names = ["" if value is None else f"in{index}" for index, value in enumerate(operands)]
        node = helper.make_node(op_type, names, ["y"], **attributes)
        constants = {name: value for name, value in zip(names[1:], operands[1:], strict=True) if name}
        model = make_model([node], [declare("in0", operands[0])], ["y"], constants)
        assert run(model, {"in0": operands[0]})[0].dtype == dtype.dtype, op_type
