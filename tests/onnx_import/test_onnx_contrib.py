"""ONNX Runtime's own operators, against ONNX Runtime."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import (
    MICROSOFT,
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
    reference,
    run,
)

import mpsgraph.onnx

F32, I32, U8 = np.float32, np.int32, np.uint8
X = floats(2, 5, 32)
QKV = floats(32, 96) / 6, floats(96)
PADDING = I32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
TABLES = floats(2, 12, 8)
STEP = F32(0.0123)
BUFFERS = [Fed(buffer) for buffer in floats(2, 4, 4, 6, 8)]
BEAMS = Fed(RNG.integers(0, 2, (2, 2, 6), I32))


def case(op_type, *operands, **options):
    return pytest.param(op_type, operands, options, id=op_type)


def grouped(length, past, seen, *extra, **options):
    """Four query heads on two key heads of 16 features, after `past` rows of which `seen` count."""
    query, key, value = floats(len(seen), length, 64), *floats(2, len(seen), length, 32)
    caches = floats(2, len(seen), 2, past, 16) * (np.arange(past)[:, None] < F32(seen)[:, None, None, None])
    lengths = Fed(I32(seen) + length - 1), Fed(I32(max(seen) + length))
    operands = query, Fed(key), Fed(value), *map(Fed, caches), *lengths, *extra
    return case("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=3, **options)


def n_bits(bits, zeros=None, bias=None):
    weight = integers(U8, 6, 3, 4 * bits), floats(18) / 2**bits, zeros, None, bias
    return case("MatMulNBits", floats(2, 3, 80), *weight, K=80, N=6, bits=bits, block_size=32)


def bnb4(quant_type, depth, columns):
    weight = integers(U8, -(-depth * columns // 2)), floats(-(-depth * columns // 16))
    options = {"K": depth, "N": columns, "block_size": 16, "quant_type": quant_type, "tolerance": 1e-5}
    return case("MatMulBnb4", floats(2, 3, depth), *weight, **options)


CASES = [
    bnb4(0, 32, 20),
    bnb4(1, 32, 20),
    bnb4(1, 21, 7),
    case("Gelu", X),
    case("BiasGelu", X, floats(32)),
    case("FastGelu", X, floats(32)),
    case("QuickGelu", X),
    case("SkipLayerNormalization", X, floats(2, 5, 32), *floats(3, 32), outputs=[1, 0, 0, 1]),
    case("SkipSimplifiedLayerNormalization", X, floats(2, 5, 32), *floats(2, 32), outputs=[1, 0, 0, 1]),
    case(
        "EmbedLayerNormalization", 3 * PADDING, PADDING, *floats(3, 9, 8), *floats(2, 8), PADDING, outputs=3
    ),
    case("Attention", X, *QKV, num_heads=2),
    case("Attention", X, *QKV, Fed(PADDING), num_heads=2, unidirectional=1),
    case("Attention", X, *QKV, Fed(I32([5, 2])), None, floats(1, 2, 5, 5), num_heads=2, scale=0.1),
    case("Attention", X, *QKV, Fed(I32([5, 4, 2, 1])), num_heads=2, qkv_hidden_sizes=[40, 40, 16]),
    case("Attention", X, *QKV, None, Fed(floats(2, 2, 2, 3, 16)), num_heads=2, unidirectional=1, outputs=2),
    case(
        "QAttention",
        integers(U8, 2, 5, 32),
        integers(U8, 32, 96),
        QKV[1],
        STEP,
        STEP / 9,
        Fed(PADDING),
        U8(120),
        U8(128),
        num_heads=2,
    ),
    case("MultiHeadAttention", X, *map(Fed, floats(2, 2, 5, 32)), floats(96), Fed(PADDING), num_heads=4),
    case("MultiHeadAttention", X, *map(Fed, floats(2, 2, 4, 7, 8)), num_heads=4),
    case(
        "MultiHeadAttention",
        X,
        *floats(2, 2, 5, 32),
        None,
        None,
        None,
        *floats(2, 2, 4, 3, 8),
        num_heads=4,
        unidirectional=1,
        outputs=3,
    ),
    case(
        "MultiHeadAttention",
        *floats(3, 4, 1, 32),
        None,
        None,
        None,
        *BUFFERS,
        Fed(I32([3])),
        BEAMS,
        num_heads=4,
        outputs=3,
    ),
    case(
        "DecoderMaskedMultiHeadAttention",
        *floats(3, 4, 1, 32),
        I32(np.arange(4) >= ints(0, 1, 2, 0)[:, None]),
        floats(1, 4, 1, 4),
        *BUFFERS,
        Fed(I32([3])),
        I32([2]),
        BEAMS,
        floats(96),
        num_heads=4,
        past_present_share_buffer=1,
        outputs=3,
    ),
    case("RotaryEmbedding", X, Fed(ints(3)), *TABLES),
    case("RotaryEmbedding", X, Fed(ints(3)), *map(Fed, TABLES), symbolic=True),
    case(
        "RotaryEmbedding",
        floats(2, 3, 5, 20),
        RNG.integers(0, 12, (2, 5)),
        *TABLES,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=3,
    ),
    grouped(5, 0, [0, 0]),
    grouped(1, 6, [6, 3], *TABLES, do_rotary=1),
    grouped(3, 4, [4], *TABLES, do_rotary=1, rotary_interleaved=1, local_window_size=2),
    grouped(1, 6, [6, 6], softcap=2.0, smooth_softmax=1),
    grouped(4, 0, [0], None, None, None, floats(1, 4, 4, 4), floats(4)),
    grouped(3, 4, [4], causal=0),
    grouped(1, 6, [6, 3], k_quant_type="NONE", qk_norm_epsilon=1e-6, sliding_window_cache=0, causal=1),
    n_bits(4),
    n_bits(4, integers(U8, 12), floats(6)),
    n_bits(4, 8 + floats(18)),
    n_bits(8, integers(U8, 18)),
    n_bits(2),
    case("QLinearSoftmax", integers(U8, 2, 3, 4), STEP, U8(99), F32(1 / 256), U8(0), axis=1, opset_=13),
    case(
        "QLinearSoftmax",
        integers(np.int8, 2, 3, 4),
        STEP,
        np.int8(9),
        F32(1 / 256),
        np.int8(-128),
        axis=1,
        opset_=11,
    ),
    case(
        "QLinearWhere",
        floats(3, 8) > 0,
        integers(U8, 3, 8),
        STEP,
        U8(9),
        integers(U8, 8),
        F32(0.02),
        U8(99),
        F32(0.0313),
        U8(50),
    ),
    case("NhwcMaxPool", integers(U8, 1, 5, 5, 3), kernel_shape=[2, 3], pads=[1, 0, 0, 1]),
    case(
        "QLinearConv",
        integers(U8, 1, 5, 5, 2),
        STEP,
        U8(9),
        integers(U8, 3, 2, 2, 2),
        STEP,
        U8(99),
        F32(0.0917),
        U8(50),
        channels_last=1,
    ),
    case("TransposeMatMul", X, floats(2, 5, 7), transA=1),
    case("FusedGemm", X[0], floats(32, 3), activation="Selu", activation_gamma=2.0, activation_alpha=0.5),
    case("QLinearSigmoid", integers(U8, 3, 8), STEP, U8(99), F32(0.0041), U8(0)),
    case("QLinearLeakyRelu", integers(U8, 3, 8), STEP, U8(99), F32(0.0171), U8(50), alpha=0.3),
    case(
        "QLinearAveragePool",
        integers(U8, 1, 5, 5, 3),
        STEP,
        U8(9),
        F32(0.0171),
        U8(5),
        kernel_shape=[2, 2],
        channels_last=1,
    ),
    case(
        "QLinearConcat",
        F32(0.0171),
        U8(50),
        integers(U8, 2, 3),
        STEP,
        U8(9),
        integers(U8, 2, 1),
        2 * STEP,
        U8(99),
        axis=1,
    ),
    case(
        "QEmbedLayerNormalization",
        3 * PADDING,
        PADDING,
        *integers(U8, 3, 9, 8),
        *integers(U8, 2, 8),
        PADDING,
        *STEP * F32([1, 2, 3, 4, 5]),
        *integers(U8, 5),
        outputs=2,
    ),
    case("FusedMatMul", X, floats(2, 7, 32), transB=1, alpha=0.5),
    case("FusedGemm", X[0], floats(32, 3), floats(3), activation="LeakyRelu", activation_alpha=0.3),
    case(
        "FusedConv",
        floats(1, 2, 5, 5),
        floats(3, 2, 3, 3),
        floats(3),
        activation="Clip",
        activation_params=[0.0, 1.0],
    ),
    case("DynamicQuantizeMatMul", X, integers(U8, 32, 7), floats(7) / 99, integers(U8, 7), floats(7)),
    case(
        "MatMulIntegerToFloat",
        integers(U8, 3, 32),
        integers(U8, 32, 7),
        STEP,
        STEP,
        U8(3),
        U8(200),
        floats(7),
    ),
    case(
        "QGemm",
        integers(U8, 3, 32),
        STEP,
        U8(128),
        integers(U8, 7, 32),
        STEP,
        U8(128),
        I32(range(7)),
        9 * STEP,
        U8(128),
        transB=1,
    ),
    case(
        "QLinearAdd", integers(U8, 3, 8), STEP, U8(9), integers(U8, 8), F32(0.02), U8(99), F32(0.0313), U8(50)
    ),
    case(
        "QLinearGlobalAveragePool",
        integers(U8, 2, 3, 5, 5),
        STEP,
        U8(9),
        F32(0.0171),
        U8(50),
        channels_last=0,
    ),
]


@pytest.mark.parametrize(("op_type", "operands", "options"), CASES)
def test_contrib_operator(device, op_type, operands, options):
    check_node(device, op_type, *operands, domain=MICROSOFT, **options)


@pytest.mark.parametrize(
    ("op_type", "operands", "options"),
    [
        case("Affine", X, alpha=2.0, beta=0.5),
        case("Crop", floats(1, 2, 6, 7), border=[1, 2, 3, 0], symbolic=True),
        case("Crop", floats(1, 2, 6, 7), border=[1, 2, 0, 0], scale=[2, 3]),
        case("DynamicSlice", X, Fed(ints(1, -9)), Fed(ints(4, 99)), ints(1, 2)),
        case("ImageScaler", floats(2, 3, 4, 4), scale=0.5, bias=[1.0, 2.0, 3.0]),
        case("MeanVarianceNormalization", floats(2, 3, 4, 4)),
        case("MeanVarianceNormalization", floats(2, 3, 4, 4), across_channels=1, normalize_variance=0),
        case("ParametricSoftplus", 30 * X, alpha=2.0, beta=0.5),
        case("Scale", X, scale=3.0),
        case("ScaledTanh", X, alpha=2.0, beta=0.5),
        case("ThresholdedRelu", X, alpha=0.5),
    ],
)
def test_retired_operator(device, op_type, operands, options):
    check_node(device, op_type, *operands, opset=8, **options)


@pytest.mark.parametrize("op_type", ["MultiHeadAttention", "Attention"])
def test_a_shared_buffer_gives_what_a_growing_past_gives(device, op_type):
    """Without beams, ONNX Runtime shares a buffer only on a GPU."""
    buffers, mask = floats(2, 2, 2, 11, 16), I32(np.arange(8) >= ints(0, 2)[:, None])
    constants = {"w": QKV[0], "b": QKV[1], "mask": mask, "bias": floats(1, 2, 5, 8)}

    def model(past, length):
        options = {"num_heads": 2, "unidirectional": 1, "domain": MICROSOFT}
        if op_type == "Attention":
            inputs, outputs = ["x", "w", "b", "mask", "past", "", *length], ["y", "present"]
            options["past_present_share_buffer"] = len(length)
        else:
            inputs, outputs = ["x", "x", "x", "b", "mask", "bias", "k", "v", *length], ["y", "k2", "v2"]
        cache = {"past": past, "k": past[0], "v": past[1], "length": I32([3])}
        node = helper.make_node(op_type, inputs, outputs, **options)
        return make_model([node], [declare("x", X)], outputs, constants | cache)

    y, *presents = run(model(buffers, ["length"]), {"x": X}, device)
    expected, *grown = reference(model(buffers[..., :3, :], []), {"x": X})
    np.testing.assert_allclose(y, expected, atol=1e-4)
    buffers[..., :8, :] = np.reshape(grown, (2, 2, 2, 8, 16))
    np.testing.assert_allclose(np.reshape(presents, buffers.shape), buffers, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_contrib_operators_keep_their_float_dtype(dtype):
    faults = []
    for op_type, operands, options in (param.values for param in CASES):
        arrays = [x.value if isinstance(x, Fed) else x for x in operands]
        if op_type.startswith(("Q", "Dynamic", "MatMulInteger", "Nhwc")) and op_type != "QuickGelu":
            continue
        named = {
            f"in{i}": x.astype(dtype) if x.dtype == F32 else x for i, x in enumerate(arrays) if x is not None
        }
        attributes = {k: v for k, v in options.items() if k not in ("outputs", "symbolic", "tolerance")}
        inputs = ["" if x is None else f"in{i}" for i, x in enumerate(arrays)]
        node = helper.make_node(op_type, inputs, ["y"], domain=MICROSOFT, **attributes)
        model = make_model([node], [declare(name, x) for name, x in named.items()], ["y"])
        if mpsgraph.onnx.from_proto(model).outputs["y"].dtype.dtype != dtype:
            faults.append(op_type)
    assert not faults


def grouped_model(feeds, *optional, **attributes):
    inputs = ["q", "k", "v", "keys", "values", "last", "total", *optional]
    options = {"num_heads": 2, "kv_num_heads": 1, "domain": MICROSOFT, **attributes}
    node = helper.make_node("GroupQueryAttention", inputs, ["y", "keys2", "values2"], **options)
    return make_model([node], [declare(name, x) for name, x in feeds.items()], ["y"])


def grouped_feeds(length, seen):
    feeds = {"q": floats(1, length, 32), "k": floats(1, length, 16), "v": floats(1, length, 16)}
    feeds |= dict(zip(("keys", "values"), floats(2, 1, 1, 9, 16), strict=True))
    return feeds | {"last": I32([seen - 1]), "total": np.array(seen, I32)}


@pytest.mark.reference_since(onnxruntime="1.32")
def test_grouped_attention_of_a_padded_chunk(device):
    feeds = grouped_feeds(4, 5) | {"count": I32([2])}
    model = grouped_model(feeds, *[""] * 9, "count")
    np.testing.assert_allclose(
        run(model, feeds, device)[0][:, :2], reference(model, feeds)[0][:, :2], atol=1e-5
    )


def test_grouped_attention_normalises_queries_and_keys(device):
    """ONNX Runtime does that only on a GPU, so its CPU kernel gets them normalised."""

    def normalized(x, gain, epsilon):
        heads = x.reshape(-1, 16)
        return (heads / np.sqrt(np.square(heads).mean(1, keepdims=True) + F32(epsilon)) * gain).reshape(
            x.shape
        )

    feeds, gains = grouped_feeds(1, 5), {"q_gain": floats(16), "k_gain": floats(16)}
    model = grouped_model(feeds | gains, *[""] * 7, *gains, qk_norm_epsilon=0.5, k_norm_epsilon=2.0)
    (y,) = run(model, feeds | gains, device)
    feeds |= {
        "q": normalized(feeds["q"], gains["q_gain"], 0.5),
        "k": normalized(feeds["k"], gains["k_gain"], 2),
    }
    np.testing.assert_allclose(y, reference(grouped_model(feeds), feeds)[0], atol=1e-5)


def test_multi_head_attention_gives_its_scores(device):
    node = helper.make_node(
        "MultiHeadAttention",
        ["x", "k", "v", "", "", "bias"],
        ["y", "", "", "scores"],
        num_heads=4,
        domain=MICROSOFT,
    )
    constants = {"k": floats(2, 7, 32), "v": floats(2, 7, 32), "bias": floats(1, 4, 5, 7)}
    model = make_model([node], [declare("x", X)], ["y"], constants)
    model.graph.output.append(declare("scores", floats(2, 4, 5, 7)))
    assert_matches_reference(model, device, {"x": X})


def run_alone(device, op_type, x, *constants, outputs=1, domain=MICROSOFT, **attributes):
    """For the operators that ONNX Runtime has no CPU kernel for."""
    named, results = {f"c{index}": c for index, c in enumerate(constants)}, ["y", "z"][:outputs]
    node = helper.make_node(op_type, ["x", *named], results, domain=domain, **attributes)
    return run(make_model([node], [declare("x", x)], results, named), {"x": x}, device)


def test_the_operators_of_an_optimised_diffusion_model(device):
    import torch
    from torch.nn import functional

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected.numpy(), atol=1e-4, strict=True)

    arrays = floats(2, 4, 5, 6), floats(2, 6), *floats(3, 6), floats(7, 3, 2, 6), floats(6, 7)
    image, skip, scale, shift, bias, kernel, matrix = arrays
    x, row, gamma, beta, offset, filters, columns = map(torch.from_numpy, arrays)
    y, total = run_alone(
        device, "SkipGroupNorm", image, scale, shift, skip, bias, outputs=2, groups=2, activation=1
    )
    assert_close(total, summed := x + row[:, None, None] + offset)
    assert_close(
        y, functional.silu(functional.group_norm(summed.movedim(3, 1), 2, gamma, beta)).movedim(1, 3)
    )
    first = np.moveaxis(image, 3, 1).copy()
    (y,) = run_alone(device, "GroupNorm", first, scale, shift, groups=3, activation=0, channels_last=0)
    assert_close(y, functional.group_norm(x.movedim(3, 1), 3, gamma, beta))
    (y,) = run_alone(device, "NhwcConv", image, kernel)
    assert_close(y, functional.conv2d(x.movedim(3, 1), filters.movedim(3, 1)).movedim(1, 3))
    assert_close(run_alone(device, "BiasAdd", image, bias, image)[0], 2 * x + offset)
    assert_close(
        run_alone(device, "GemmFastGelu", image, matrix)[0], functional.gelu(x @ columns, approximate="tanh")
    )
    (y,) = run_alone(device, "BiasSoftmax", image, skip[:, None, None], axis=3, is_inner_broadcast=1)
    assert_close(y, (x + row[:, None, None]).softmax(3))
    (y,) = run_alone(device, "BiasSoftmax", image, image[:1], axis=3, is_inner_broadcast=0)
    assert_close(y, (x + x[:1]).softmax(3))


def test_quantized_mean(device):
    x = 2 * (integers(U8, 3, 7, 2) // 2) | 1
    (y,) = run_alone(device, "QLinearReduceMean", x, F32(0.5), U8(9), F32(1), U8(20), axes=[1], keepdims=0)
    np.testing.assert_array_equal(y, np.rint((x.mean(1) - 9) / 2 + 20).astype(U8), strict=True)


def test_the_channels_last_operators_of_arm_processors(device):
    x, kernel, bias = floats(1, 3, 6, 6), floats(4, 3, 2, 3), floats(4)
    for op_type, operands, attributes in [
        ("Conv", {"kernel": kernel, "bias": bias}, {"strides": [1, 2]}),
        ("MaxPool", {}, {"kernel_shape": [2, 3]}),
        ("AveragePool", {}, {"kernel_shape": [2, 3]}),
        ("GlobalAveragePool", {}, {}),
    ]:
        plain = helper.make_node(op_type, ["x", *operands], ["y"], **attributes)
        (expected,) = reference(make_model([plain], [declare("x", x)], ["y"], operands), {"x": x})
        op_type, domain = ("NhwcFusedConv", MICROSOFT) if operands else (op_type, "com.ms.internal.nhwc")
        last = np.moveaxis(x, 1, 3).copy()
        (y,) = run_alone(device, op_type, last, *operands.values(), domain=domain, **attributes)
        np.testing.assert_allclose(np.moveaxis(y, 3, 1), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("bidirectional", [0, 1])
def test_relative_position_bias(device, bidirectional):
    import torch
    from transformers.models.t5.modeling_t5 import T5Attention

    table, places = floats(32, 3), torch.arange(140)
    buckets = T5Attention._relative_position_bucket(places - places[:, None], bool(bidirectional), 32, 128)
    operands = table.T.reshape(32, 3), np.int64(140), np.int64(140)
    (y,) = run_alone(
        device, "RelativePositionBias", *operands, max_distance=128, is_bidirectional=bidirectional
    )
    np.testing.assert_array_equal(y, table.T[None, :, buckets.numpy()])


@pytest.mark.parametrize("zeros", ["", "zeros"])
def test_four_bit_weights_stay_packed(zeros):
    inputs, sizes = ["x", "weight", "scales", zeros], {"K": 32, "N": 64, "block_size": 16}
    constants = {"weight": integers(U8, 64, 2, 8), "scales": floats(128), "zeros": integers(U8, 64)}
    node = helper.make_node("MatMulNBits", inputs, ["y"], domain=MICROSOFT, **sizes)
    assert "block_linear" in cpu_program(make_model([node], [declare("x", X)], ["y"], constants), {"x": X})


def test_quantized_lstm(device):
    """ONNX Runtime also rounds the activations to 8 bits, which is worth about a percent."""
    weights = RNG.integers(-60, 60, (2, 2, 4, 16), np.int8)
    scaling = np.full((2, 16), 0.005, F32), np.zeros((2, 16), np.int8)
    operands = floats(5, 3, 4), *weights, floats(2, 32), None, None, None, None, *scaling, *scaling
    options = {"direction": "bidirectional", "hidden_size": 4, "outputs": 3, "tolerance": 0.01}
    check_node(device, "DynamicQuantizeLSTM", *operands, domain=MICROSOFT, **options)


def test_bias_split_gelu(device):
    bias = floats(32)
    (y,) = run_alone(device, "BiasSplitGelu", X, bias)
    value, gate = np.split(X + bias, 2, axis=-1)
    np.testing.assert_allclose(y, value * gate * (1 + np.vectorize(math.erf)(gate / 2**0.5)) / 2, atol=1e-5)


@pytest.mark.parametrize(
    "table",
    [
        integers(U8, 9, 32),
        helper.make_tensor("", TensorProto.INT4, (9, 64), RNG.integers(-8, 8, 9 * 64)),
    ],
    ids=["bytes", "int4"],
)
def test_gather_block_quantized(device, table):
    feeds = {"ids": ints(8, 0, -2, 3).reshape(2, 2)}
    node = helper.make_node(
        "GatherBlockQuantized", ["table", "ids", "scales"], ["y"], domain=MICROSOFT, block_size=16
    )
    model = make_model(
        [node], [declare("ids", feeds["ids"])], ["y"], {"table": table, "scales": floats(9, 4)}
    )
    assert_matches_reference(model, device, feeds)


def test_gather_block_quantized_on_other_axes(device):
    table = helper.make_tensor("", TensorProto.INT4, (32, 6), RNG.integers(-8, 8, 32 * 6))
    options = {"block_size": 16, "gather_axis": 1, "quantize_axis": 0, "domain": MICROSOFT}
    node = helper.make_node("GatherBlockQuantized", ["table", "ids", "scales"], ["y"], **options)
    model = make_model([node], [declare("ids", ints(5, 0))], ["y"], {"table": table, "scales": floats(2, 6)})
    assert_matches_reference(model, device, {"ids": ints(5, 0)})
