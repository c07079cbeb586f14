"""The CPU's 4-bit and 8-bit kernels, reached through the ONNX ops that use them."""

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper

import mpsgraph as mg
from mpsgraph import onnx as mg_onnx

rng = np.random.default_rng(0)


def compile_model(nodes, feeds, constants):
    def declare(name):
        dtype = helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
        return helper.make_tensor_value_info(name, dtype, feeds[name].shape)

    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    outputs = [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph(nodes, "test", [declare(name) for name in feeds], outputs, initializers)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return mg.compile(mg_onnx.from_proto(helper.make_model(graph, opset_imports=opsets)), device="cpu")


def run(nodes, feeds, constants):
    return np.asarray(compile_model(nodes, feeds, constants).run(feeds)["y"])


def integers(dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("rows", "depth", "block"), [(1, 96, 32), (2, 75, 16), (23, 1300, 128)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_block_weights(bits, rows, depth, block, has_zero_points):
    columns, blocks = 37, -(-depth // block)
    x = rng.standard_normal((rows, depth), np.float32)
    codes = rng.integers(0, 1 << bits, (columns, blocks, block), np.uint8)
    constants = {
        "w": codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4,
        "scales": rng.random((columns, blocks), np.float32) / (1 << bits),
    }
    zero_points = np.full((columns, blocks), 1 << (bits - 1), np.float32)
    if has_zero_points:
        zero_points = constants["zero_points"] = rng.integers(0, 1 << bits, (columns, blocks)).astype(
            np.float32
        )
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    node = helper.make_node("MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", **attributes)
    weight = (codes - zero_points[..., None].astype(np.float64)) * constants["scales"][..., None]
    expected = x @ weight.reshape(columns, -1)[:, :depth].T
    np.testing.assert_allclose(run([node], {"x": x}, constants), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("x_dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("weight_dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("constant", [True, False])
def test_integer_products_are_exact(x_dtype, weight_dtype, constant):
    feeds = {"x": integers(x_dtype, 2, 13, 203), "x_zero": integers(x_dtype)}
    weights = {"w": integers(weight_dtype, 203, 45), "w_zero": integers(weight_dtype, 45)}
    # These would saturate a sum of two products in 16 bits.
    feeds["x"][0, 0] = np.iinfo(x_dtype).max
    weights["w"][:100, 0], weights["w"][100:, 0] = np.iinfo(weight_dtype).min, np.iinfo(weight_dtype).max
    expected = (feeds["x"].astype(int) - feeds["x_zero"]) @ (weights["w"].astype(int) - weights["w_zero"])
    feeds, constants = (feeds, weights) if constant else (feeds | weights, {})
    operands = ["x", "w", "x_zero", "w_zero"]
    np.testing.assert_array_equal(
        run([helper.make_node("MatMulInteger", operands, ["y"])], feeds, constants), expected
    )

    nodes = [
        helper.make_node("MatMulInteger", operands, ["sums"]),
        helper.make_node("Cast", ["sums"], ["floats"], to=1),
        helper.make_node("Mul", ["floats", "scales"], ["scaled"]),
        helper.make_node("Add", ["bias", "scaled"], ["y"]),
    ]
    for shape in [(), (45,), (13, 1)]:
        scales, bias = (
            np.asarray(rng.random(shape), np.float32) * np.float32(1e-5),
            rng.random(45, np.float32),
        )
        actual = run(nodes, feeds | {"scales": np.asarray(scales)}, constants | {"bias": bias})
        np.testing.assert_allclose(actual, expected * scales + bias, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("packs_zero_points", [False, True])
def test_large_block_weights_are_not_expanded_on_each_run(packs_zero_points):
    feeds = {"x": rng.standard_normal((1, 512), np.float32)}
    constants = {"w": integers(np.uint8, 600, 32, 8), "scales": rng.random((600, 32), np.float32)}
    zero_points = 8
    if packs_zero_points:
        packed = constants["zero_points"] = integers(np.uint8, 600, 16)
        zero_points = np.stack([packed & 15, packed >> 4], -1).reshape(600, 32, 1)
    attributes = {"K": 512, "N": 600, "bits": 4, "block_size": 16}
    node = helper.make_node("MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", **attributes)
    exe = compile_model([node], feeds, constants)
    assert [entry.step for entry in exe.profile(feeds)] == ["block_linear"]
    codes = np.stack([constants["w"] & 15, constants["w"] >> 4], -1).reshape(600, 32, 16).astype(float)
    weight = ((codes - zero_points) * constants["scales"][..., None]).reshape(600, 512)
    np.testing.assert_allclose(exe.run(feeds)["y"], feeds["x"] @ weight.T, atol=1e-3)


def test_dequantised_filters_are_prepared_once_and_kept_apart():
    feeds = {"x": rng.standard_normal((1, 200, 3, 3), np.float32)}
    constants = {"w": integers(np.int8, 200, 200, 1, 1), "one": np.array(1, "f"), "half": np.array(0.5, "f")}
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "one"], ["first"]),
        helper.make_node("DequantizeLinear", ["w", "half"], ["second"]),
        helper.make_node("Conv", ["x", "first"], ["hidden"]),
        helper.make_node("Conv", ["hidden", "second"], ["y"]),
    ]
    exe = compile_model(nodes, feeds, constants)
    assert [entry.step for entry in exe.profile(feeds) if entry.step != "copy"] == ["conv", "conv"]
    weight = constants["w"][..., 0, 0].astype(float)
    expected = (weight / 2 @ weight @ feeds["x"].reshape(200, 9)).reshape(1, 200, 3, 3)
    np.testing.assert_allclose(exe.run(feeds)["y"], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("groups", [1, 4, 64])
def test_a_quantised_convolution_operator_is_one_exact_step(groups):
    feeds = {"x": integers(np.uint8, 1, 64, 6, 7)}
    constants = {
        "x_scale": np.array(0.02, "f"),
        "x_zero": np.array(121, np.uint8),
        "w": integers(np.int8, 64, 64 // groups, 3, 3),
        "w_scale": rng.uniform(0.001, 0.002, 64).astype("f"),
        "w_zero": np.zeros(64, np.int8),
        "y_scale": np.array(0.05, "f"),
        "y_zero": np.array(99, np.uint8),
        "bias": rng.integers(-9999, 9999, 64, np.int32),
    }
    node = helper.make_node("QLinearConv", ["x", *constants], ["y"], group=groups, pads=[1] * 4)
    exe = compile_model([node], feeds, constants)
    x, weight, bias = (
        torch.tensor(array).double() for array in (feeds["x"], constants["w"], constants["bias"])
    )
    sums = torch.conv2d(x - 121, weight, bias, padding=1, groups=groups).float().numpy()
    factors = constants["x_scale"] * constants["w_scale"] / constants["y_scale"]
    np.testing.assert_array_equal(
        exe.run(feeds)["y"], np.clip(np.rint(sums * factors[:, None, None]) + 99, 0, 255)
    )
    assert [entry.step for entry in exe.profile(feeds) if entry.step != "copy"] == [
        "integer conv+scale+quantize"
    ]
