"""What ONNX's node cases leave out, against ONNX Runtime: constant operands, symbolic sizes, old opsets."""

import numpy as np
import pytest
from onnx import TensorProto, helper, version_converter
from onnx.reference import ReferenceEvaluator
from onnx_models import (
    RNG,
    Fed,
    assert_matches_reference,
    check_node,
    cpu_program,
    declare,
    floats,
    integers,
    ints,
    make_model,
    parse,
    run,
)

import mpsgraph as mg
import mpsgraph.onnx
from mpsgraph import _core

F32 = np.float32
IMAGE = floats(2, 4, 7, 6)
BOXES = F32([[0.5, 1, 4, 5.5], [-3, -2, 2, 9], [2, 2, 2, 2]])


def case(op_type, *operands, **options):
    return pytest.param(op_type, operands, options, id=op_type)


CASES = [
    case("Reshape", IMAGE, ints(0, -1, 0)),
    case("Flatten", IMAGE, axis=4),
    case("Squeeze", floats(2, 1, 3), axes=[-2], opset=11),
    case("Unsqueeze", IMAGE, axes=[5, 0], opset=11),
    case("Slice", IMAGE, starts=[1, -4], ends=[2**63 - 1, -1], axes=[1, 3], opset=9),
    case("Slice", IMAGE, ints(-1), ints(-(2**63)), ints(2), ints(-2)),
    case("Split", IMAGE, axis=2, split=[3, 4], outputs=2, opset=11),
    case("Split", IMAGE, axis=2, num_outputs=3, outputs=3),
    case("Pad", IMAGE, pads=[0, 0, 1, -1, 0, 0, 2, 3], value=1.5, opset=9),
    case("Pad", IMAGE, ints(2, 1, 0, 3), None, ints(-1, 2), mode="reflect"),
    case("Tile", IMAGE, ints(1, 2, 0, 3)),
    case("Expand", floats(3, 1), ints(2, 1, 4)),
    case("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    case("Trilu", IMAGE, np.int64(-1)),
    case("Clip", IMAGE, min=-0.5, max=0.25, opset=9),
    case("Softmax", IMAGE, axis=2, opset=11),
    case("LogSoftmax", IMAGE, opset=11),
    case("Hardmax", IMAGE, opset=11),
    case("TopK", IMAGE, k=2, axis=1, outputs=2, opset=9),
    case("CumSum", IMAGE, np.int32(-2), exclusive=1, reverse=1),
    case("ReduceLogSumExp", 100 * IMAGE, ints(1, -1), keepdims=0),
    case("ReduceMean", ints(-7, 2, 0, dtype=np.int32), axes=[0], opset=13),
    case("Div", ints(7, -7, 2**60 + 1), ints(-2, 2, 3)),
    case("OneHot", ints(0, -1, 2), np.int64(3), F32([1, 5]), axis=0),
    case("Det", np.concatenate([floats(2, 5, 5), np.ones((1, 5, 5), F32)])),
    case("Unique", RNG.integers(0, 2, (9, 3)), axis=0, sorted=0, outputs=4),
    case("BatchNormalization", IMAGE, *floats(3, 4, 7, 6), np.ones((4, 7, 6), F32), spatial=0, opset=7),
    case("InstanceNormalization", IMAGE, *floats(2, 4)),
    case("LayerNormalization", IMAGE, *floats(2, 7, 6), axis=2),
    case("SimplifiedLayerNormalization", IMAGE, floats(6)),
    case("LRN", IMAGE, size=3, alpha=0.1),
    case("Conv", IMAGE, floats(6, 2, 3, 2), floats(6), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    case("ConvTranspose", IMAGE, floats(4, 3, 3, 2), strides=[2, 2], pads=[1, 0, 0, 1], group=2),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, storage_order=1, outputs=2),
    case("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 1, 0, 0], ceil_mode=1),
    case("LpPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    case("Upsample", IMAGE, F32([1, 1, 1.7, 3]), opset=9),
    case("Resize", IMAGE, F32([1, 1, 0.6, 2.5]), opset=10),
    case("Resize", IMAGE, F32([]), F32([]), ints(2, 4, 3, 11), mode="linear", opset=11),
    case("Resize", IMAGE, None, F32([1, 1, 2, 2]), coordinate_transformation_mode="asymmetric"),
    case("Resize", IMAGE, None, F32([1, 1, 0.7, 1.3]), mode="cubic", exclude_outside=1),
    case("Resize", IMAGE, None, None, ints(2, 4, 3, 2), mode="linear", antialias=1, exclude_outside=1),
    case("GridSample", IMAGE, 2 * floats(2, 3, 5, 2), mode="cubic", padding_mode="reflection"),
    case("GridSample", IMAGE, 2 * floats(2, 3, 5, 2), mode="cubic", padding_mode="border"),
    case("RoiAlign", IMAGE, BOXES, ints(1, 0, 1), output_height=2, output_width=3, opset=16),
    case("RoiAlign", IMAGE, BOXES, ints(1, 0, 1), mode="max", sampling_ratio=2, opset=10),
    case("MaxRoiPool", IMAGE, np.c_[F32([1, 0, 1]), BOXES], pooled_shape=[2, 3], opset=16),
    case("NonMaxSuppression", floats(2, 40, 4), floats(2, 3, 40), ints(2**62), F32([0.2]), F32([0])),
    case("DFT", floats(2, 9, 3, 2), np.int64(12), np.int64(1), inverse=1),
    case("STFT", floats(2, 50, 1), np.int64(7), floats(16)),
    case(
        "MatMulInteger",
        integers(np.uint8, 2, 3, 40),
        integers(np.uint8, 40, 5),
        np.uint8(9),
        integers(np.uint8, 5),
    ),
    case(
        "ConvInteger",
        integers(np.uint8, 1, 64, 6, 5),
        integers(np.uint8, 4, 32, 3, 3),
        np.uint8(3),
        np.uint8(7),
        group=2,
        strides=[2, 1],
        auto_pad="SAME_UPPER",
        tolerance=0,
    ),
]


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize(("op_type", "operands", "options"), CASES)
def test_operator(device, op_type, operands, options, symbolic):
    check_node(device, op_type, *operands, symbolic=symbolic, **options)


@pytest.mark.parametrize(
    ("op_type", "gates", "options"),
    [
        (
            "RNN",
            1,
            {
                "activations": ["LeakyRelu", "HardSigmoid"],
                "activation_alpha": [0.1, 0.3],
                "activation_beta": [0.4, 0.4],
            },
        ),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_honour_each_length_in_both_directions(device, op_type, gates, options):
    states = floats(2 if op_type == "LSTM" else 1, 2, 3, 4)
    weights = floats(2, gates * 4, 2), floats(2, gates * 4, 4), floats(2, gates * 8)
    operands = floats(5, 3, 2), *weights, Fed(ints(5, 1, 3, dtype=np.int32)), *states
    options = options | {"direction": "bidirectional", "hidden_size": 4}
    check_node(device, op_type, *operands, outputs=1 + len(states), symbolic=True, **options)


def dequantized_matmul(weight, scale, zero, transposed=False, **attributes):
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scale", "zero"], ["weight"], **attributes),
        helper.make_node("Gemm", ["x", "weight"], ["y"], transB=int(transposed)),
    ]
    return make_model(
        nodes, [declare("x", floats(3, 160))], ["y"], {"w": weight, "scale": scale, "zero": zero}
    )


def nibbles(element_type, *shape):
    low = -8 if element_type == TensorProto.INT4 else 0
    return helper.make_tensor("", element_type, shape, RNG.integers(low, low + 16, shape).ravel())


@pytest.mark.parametrize(
    "model",
    [
        dequantized_matmul(integers(np.int8, 160, 7), F32(0.01), np.int8(-3)),
        dequantized_matmul(integers(np.uint8, 7, 160), floats(7) / 99, integers(np.uint8, 7), True, axis=0),
        dequantized_matmul(
            nibbles(TensorProto.INT4, 160, 7),
            floats(3, 7),
            nibbles(TensorProto.INT4, 3, 7),
            axis=0,
            block_size=64,
        ),
        dequantized_matmul(
            nibbles(TensorProto.UINT4, 7, 160),
            floats(7, 5),
            nibbles(TensorProto.UINT4, 7, 5),
            True,
            block_size=32,
        ),
    ],
    ids=["int8", "uint8 by column", "int4 blocks", "uint4 blocks"],
)
def test_a_dequantized_weight_feeds_its_product_without_expanding(device, model):
    assert_matches_reference(model, device, {"x": floats(3, 160)})
    assert "block_linear" in cpu_program(model, {"x": floats(3, 160)})


def test_a_weight_scaled_along_the_contracted_axis_is_still_right(device):
    model = dequantized_matmul(integers(np.int8, 160, 7), floats(160) / 99, integers(np.int8, 160), axis=0)
    assert_matches_reference(model, device, {"x": floats(3, 160)})


def test_two_dequantized_operands_multiply_as_integers(device):
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "step", "x_zero"], ["left"]),
        helper.make_node("DequantizeLinear", ["w", "scale"], ["right"]),
        helper.make_node("MatMul", ["left", "right"], ["y"]),
    ]
    x = integers(np.uint8, 2, 3, 40)
    constants = {
        "step": F32(0.02),
        "x_zero": np.uint8(99),
        "w": integers(np.int8, 40, 9),
        "scale": floats(9) / 99,
    }
    model = make_model(nodes, [declare("x", x)], ["y"], constants)
    assert_matches_reference(model, device, {"x": x})
    assert "integer_linear" in cpu_program(model, {"x": x})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("filters", [8, 300])
def test_a_statically_quantised_convolution(device, dtype, filters):
    """Scales are powers of two, so that no engine's rounding can move a value across a step."""
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "step", "zero"], ["image"]),
        helper.make_node("DequantizeLinear", ["w", "scales", "zeros"], ["weight"], axis=0),
        helper.make_node("Conv", ["image", "weight", "bias"], ["sums"], pads=[1, 0, 2, 1], strides=[2, 1]),
        helper.make_node("QuantizeLinear", ["sums", "coarse", "zero"], ["y"]),
    ]
    constants = {
        "step": F32(2**-5),
        "coarse": F32(2**-3),
        "zero": dtype(90),
        "w": integers(dtype, filters, 4, 3, 3),
        "scales": F32(2.0 ** RNG.integers(-9, -6, filters)),
        "zeros": integers(dtype, filters),
        "bias": F32(RNG.integers(-9, 9, filters) / 8),
    }
    model = make_model(nodes, [declare("x", IMAGE)], ["y"], constants)
    assert_matches_reference(model, device, {"x": IMAGE}, tolerance=0)
    profile = mpsgraph.onnx.from_proto(model).compile(device="cpu").profile({"x": IMAGE})
    assert [entry.step for entry in profile if entry.step != "copy"] == ["quantize", "integer conv+quantize"]


def test_float8_weights(device):
    weight = helper.make_tensor("", TensorProto.FLOAT8E4M3FN, [4], [0.5, -448, 3, 2**-9])
    node = helper.make_node("DequantizeLinear", ["w", "scale"], ["y"])
    model = make_model([node], [declare("scale", F32(2))], ["y"], {"w": weight})
    assert run(model, {"scale": F32(2)}, device)[0].tolist() == [1, -896, 6, 2**-8]


def draw(device, op_type, *operands, **attributes):
    names = [f"x{index}" for index in range(len(operands))]
    node = helper.make_node(op_type, names, ["y"], **attributes)
    model = make_model([node], [], ["y"], zip(names, operands, strict=True))
    executable = mg.compile(mpsgraph.onnx.from_proto(model), device=device)
    return [np.asarray(executable.run({})["y"]) for _ in range(2)]


N = 20000


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "mean", "variance"),
    [
        ("RandomUniform", [], {"shape": [N], "low": 2.0, "high": 5.0}, 3.5, 0.75),
        ("RandomUniformLike", [floats(N)], {}, 0.5, 1 / 12),
        ("RandomNormal", [], {"shape": [N], "mean": -1.0, "scale": 3.0}, -1, 9),
        ("RandomNormalLike", [floats(N)], {}, 0, 1),
        ("Bernoulli", [np.full(N, 0.2, F32)], {}, 0.2, 0.16),
        ("Multinomial", [np.log(F32([[0.5, 0.2, 0.3]]))], {"sample_size": N}, 0.8, 0.76),
        ("Dropout", [np.ones(N, F32), F32(0.25), np.True_], {}, 1, 1 / 3),
    ],
)
def test_random_operators_have_their_distribution(device, op_type, operands, attributes, mean, variance):
    first, second = draw(device, op_type, *operands, **attributes)
    assert first.mean() == pytest.approx(mean, abs=6 * (variance / N) ** 0.5)
    assert first.var() == pytest.approx(variance, rel=0.08)
    assert (first != second).any()


def test_a_seed_fixes_the_values(device):
    one, again = draw(device, "RandomNormal", shape=[50], seed=1.0)
    other, _ = draw(device, "RandomNormal", shape=[50], seed=1.5)
    assert (one == again).all() and (one != other).all()


def test_functions_take_attributes_defaults_and_other_functions(device):
    model = parse("""
        main (float[n] x) => (float[n] y) { a = local.Twice <slope = 0.5> (x)  y = local.Twice(a) }
        <domain: "local", opset_import: ["": 22, "local": 1]>
        Twice <slope: float = 0.25> (x) => (y) { a = local.Leak <by: float = @slope> (x)  y = Add(a, a) }
        <domain: "local", opset_import: ["": 22]>
        Leak <by> (x) => (y) { y = LeakyRelu <alpha: float = @by> (x) }
    """)
    assert run(model, {"x": F32([-8, 3])}, device)[0].tolist() == [-4, 12]


@pytest.mark.parametrize("name", [name for name in _core.block_formats() if name.startswith("gguf:")])
@pytest.mark.reference_since(onnx="1.24")
def test_gguf_formats_against_the_reference_evaluator(device, name):
    elements, nbytes = _core.block_formats()[name]
    feeds = {"x": integers(np.uint8, 6 * nbytes)}
    node = helper.make_node("DequantizePacked", ["x"], ["y"], format=name, shape=[3, 2 * elements])
    model = make_model([node], [declare("x", feeds["x"])], ["y"], opset=29)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_allclose(run(model, feeds, device)[0], expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(("axis", "fuses"), [(3, True), (2, False)])
def test_attention_fuses_through_the_version_converters_softmax(axis, fuses):
    old = parse(
        f"""main (float[b, 2, n, 8] q, float[b, 2, 8, n] k) => (float[b, 2, n, 8] y) {{
            scores = MatMul(q, k)  weights = Softmax <axis = {axis}> (scores)  y = MatMul(weights, q)
        }}""",
        opset=11,
    )
    model, feeds = (
        version_converter.convert_version(old, 13),
        {"q": floats(3, 2, 5, 8), "k": floats(3, 2, 8, 5)},
    )
    assert_matches_reference(model, "cpu", feeds)
    assert ('"mps.attention"' in cpu_program(model, feeds)) == fuses


def test_pytorchs_atan2_is_zero_at_the_origin(device):
    model = parse("""
        phase (float[n] y, float[n] x) => (float[n] angle, float[n] plain)
        <float zero = {0}, float pi = {3.1415927}> {
            ratio = Div(y, x)
            plain = Atan(ratio)
            above = Greater(y, zero)
            more = Add(plain, pi)
            less = Sub(plain, pi)
            turned = Where(above, more, less)
            left = Less(x, zero)
            angle = Where(left, turned, plain)
        }
    """)
    y, x = F32([[0, 1, -1, 2, -2, 0, 3, np.nan], [0, 2, 2, -1, -1, 1, 0, 0]])
    angle, plain = run(model, {"y": y, "x": x}, device)
    np.testing.assert_allclose(angle, np.arctan2(y, x), rtol=1e-6)
    assert np.isnan(plain[0])
