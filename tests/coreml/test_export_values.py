"""The values of written programs: by coremltools' inference, read back, and on a Mac by Core ML itself."""

import sys
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from written_programs import Written, as_feed, operations

import mpsgraph as mg
import mpsgraph.torch
from mpsgraph import _ops, coreml
from ops import packed_formats

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


@pytest.fixture
def write(tmp_path):
    def write(graph, **options):
        coreml.export(graph, tmp_path / "model.mlpackage", **options)
        return Written(tmp_path / "model.mlpackage")

    return write


def check(written, feeds, expected, tolerance=1e-5):
    for results in (written.infer(*feeds), written.read_back(*feeds)):
        for result, value in zip(results, expected, strict=True):
            assert result.shape == np.shape(value)
            np.testing.assert_allclose(result, value, rtol=0, atol=tolerance * max(np.abs(value).max(), 1))


def weight_bytes(written):
    return (written.path / "Data/com.apple.CoreML/weights/weight.bin").stat().st_size


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def attend(x, **options):
    return functional.scaled_dot_product_attention(x, x.flip(2), x * 2, **options)


def layer_norm():
    module = nn.LayerNorm(6, eps=1e-3)
    module.weight.data, module.bias.data = torch.randn(2, 6)
    return module


# Each is one op of Core ML, with the input's shape.
LAYERS = {
    "linear": (lambda: nn.Linear(6, 4), (2, 3, 6)),
    "layer_norm": (layer_norm, (2, 3, 6)),
    "gelu": (nn.GELU, (2, 6)),
    "gelu-tanh": (lambda: nn.GELU("tanh"), (2, 6)),
    "relu": (nn.ReLU, (2, 6)),
    "silu": (nn.SiLU, (2, 6)),
    "softmax": (lambda: nn.Softmax(1), (2, 6, 3)),
    "conv-1d": (lambda: nn.Conv1d(4, 2, 3, 2, 1), (1, 4, 9)),
    "conv-2d": (lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2), (2, 4, 7, 8)),
    "conv-3d": (lambda: nn.Conv3d(2, 3, (1, 2, 3), (1, 2, 1), (0, 1, 2), bias=False), (1, 2, 3, 4, 5)),
    "conv_transpose": (lambda: nn.ConvTranspose2d(4, 6, (3, 4), (2, 3), (1, 2), groups=2), (1, 4, 5, 4)),
    "max_pool": (lambda: nn.MaxPool2d((3, 4), (2, 1), (1, 2)), (1, 2, 7, 8)),
    "avg_pool": (lambda: nn.AvgPool2d((3, 4), (2, 1), (1, 2)), (1, 2, 7, 8)),
    "scaled_dot_product_attention": (lambda: Function(attend), (1, 2, 3, 4)),
}


def converted(name):
    make, shape = LAYERS[name]
    torch.manual_seed(0)
    module, x = make().eval().requires_grad_(False), torch.randn(shape)
    return module, x, mpsgraph.torch.from_module(module, (x,))


def parameters(function, op_type):
    (op,) = [op for op in operations(function) if op.op_type == op_type]
    return {name: var.val for name, var in op.inputs.items() if var.val is not None}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_the_op_that_coremltools_makes_of_it(write, name):
    import coremltools as ct

    module, x, graph = converted(name)
    written = write(graph)
    check(written, [x.numpy()], [module(x).numpy()])
    with warnings.catch_warnings(action="ignore"):
        reference = ct.convert(
            torch.jit.trace(module, x),
            inputs=[ct.TensorType(shape=x.shape)],
            convert_to="milinternal",
            minimum_deployment_target=ct.target.iOS18,
            pass_pipeline=ct.PassPipeline(["common::add_conv_transpose_output_shape"]),
            compute_precision=ct.precision.FLOAT32,
        )
    op_type = name.split("-")[0]
    ours, theirs = parameters(written.function, op_type), parameters(reference.functions["main"], op_type)
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("is_flexible", [False, True])
@pytest.mark.parametrize("has_mask", [False, True])
def test_attention_with_all_that_core_mls_op_lacks(write, is_flexible, has_mask):
    feeds = [floats(2, 4, 3, 8), floats(2, 2, 3, 8), floats(2, 2, 3, 5)]
    feeds += [np.array([True, False, True])[:, None]] * has_mask
    options = {"scale": 0.7, "enable_gqa": True, "is_causal": not has_mask}
    g = mg.Graph()
    shapes = [("batch", x.shape[1], "length", x.shape[3]) if x.ndim == 4 else ("length", 1) for x in feeds]
    inputs = [
        g.placeholder(s if is_flexible else x.shape, x.dtype) for s, x in zip(shapes, feeds, strict=True)
    ]
    g.outputs = mg.nn.scaled_dot_product_attention(*inputs, **options)
    written = write(g)
    assert written.op_types().count("scaled_dot_product_attention") == 1
    check(
        written,
        feeds,
        [functional.scaled_dot_product_attention(*map(torch.tensor, feeds), **options).numpy()],
    )


def test_a_fixed_mask_needs_no_test_for_rows_that_see_nothing(write):
    g, x = mg.Graph(), floats(1, 1, 200, 4)
    tensor, places = g.placeholder(x.shape, mg.float32), g.arange(200)
    g.outputs = mg.nn.scaled_dot_product_attention(tensor, tensor, tensor, places[:, None] >= places)
    written = write(g)
    assert written.op_types()[-1] == "scaled_dot_product_attention"
    check(
        written,
        [x],
        [functional.scaled_dot_product_attention(*[torch.tensor(x)] * 3, is_causal=True).numpy()],
    )


def encoder():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 128, activation="gelu", batch_first=True)
    module, x = nn.Sequential(nn.Embedding(50, 32), layer).eval(), torch.randint(50, (2, 6))
    return mpsgraph.torch.from_module(module, (x,)), [x.numpy()], [module(x).detach().numpy()]


def test_float16_halves_the_weights_and_keeps_the_outputs_dtype(write):
    graph, feeds, expected = encoder()
    whole = weight_bytes(write(graph))
    written = write(graph, precision="float16")
    assert weight_bytes(written) < 0.6 * whole
    assert written.infer(*feeds)[0].dtype == np.float32
    check(written, feeds, expected, 5e-3)


def test_a_tied_weight_is_stored_once(write):
    g, table, ids = mg.Graph(), floats(100, 64), np.array([3, 99])
    weight = g.constant(table)
    g.outputs = mg.nn.linear(mg.nn.embedding(g.placeholder((2,), mg.int64), weight), weight)
    written = write(g)
    assert weight_bytes(written) < 1.1 * table.nbytes
    check(written, [ids], [table[ids] @ table.T])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_onnx_runtimes_dynamic_quantisation_keeps_its_bytes(write, dtype):
    """It gathers from a table of bytes, and multiplies integers."""
    table, weight = (rng.integers(0, 256, shape).astype(dtype) for shape in [(90, 64), (64, 80)])
    g, ids, zeros = mg.Graph(), np.array([3, 89]), rng.integers(0, 99, 80).astype(dtype)
    rows = mg.take(g.constant(table), g.placeholder((2,), mg.int64), axis=0)
    g.outputs = _ops.primitive(
        "integer_linear", [rows, *map(g.constant, (weight, np.array(7, dtype), zeros))]
    )
    written = write(g)
    assert weight_bytes(written) < 1.2 * (table.nbytes + weight.nbytes)
    check(written, [ids], [(table[ids].astype(int) - 7) @ (weight.astype(int) - zeros)], 0)


@pytest.mark.parametrize("format", packed_formats.CASES)
def test_a_packed_weight_stays_in_codes(write, format):
    data, values = packed_formats.sample(format, (16, 512))
    g, x, ids = mg.Graph(), floats(2, 512), np.array([15, 0, 3])
    factors = {}
    if not format.startswith("gguf"):
        factors = {"scales": floats(16, 8), "zero_points": rng.integers(0, 4, (16, 8), np.uint8)}
        values = (values - factors["zero_points"].repeat(64, 1)) * factors["scales"].repeat(64, 1)
    weight = mg.nn.dequantize(g.constant(data), **factors, format=format)
    g.outputs = [
        mg.nn.linear(g.placeholder(("n", 512), mg.float32), weight),
        mg.nn.embedding(g.placeholder(("m",), mg.int64), weight),
    ]
    written = write(g)
    check(written, [x, ids], [x @ values.T, values[ids]])
    if format not in ("f16", "bf16"):
        assert written.op_types().count("constexpr_blockwise_shift_scale") == 1
        # The codes, and at most a scale and an offset for every 16 of them.
        code_bytes = 0.5 if set(format) & set("234") else 1
        assert weight_bytes(written) < values.size * (code_bytes + 8 / 16) + 1024
        assert "linear" in written.op_types()


def four_bit_layer():
    """As ONNX Runtime's quantiser writes it, with a last block that is only partly used."""
    from onnx import TensorProto, helper, numpy_helper

    codes, scales, x = rng.integers(0, 16, (64, 7, 32), np.uint8), floats(64, 7) / 8, floats(3, 208)
    tensors = {"w": codes[..., ::2] | codes[..., 1::2] << 4, "s": scales.ravel()}
    sizes = {"K": 208, "N": 64, "bits": 4, "block_size": 32}
    graph = helper.make_graph(
        [helper.make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **sizes)],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (3, 64))],
        [numpy_helper.from_array(value, name) for name, value in tensors.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    weight = ((codes - 8.0) * scales[..., None]).reshape(64, -1)[:, :208]
    return mg.load(helper.make_model(graph, opset_imports=opsets)), [x], [x @ weight.T]


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-5), ("float16", 3e-3)])
def test_a_four_bit_layer_is_symmetric_int4(write, precision, tolerance):
    from coremltools.converters.mil.mil import types

    graph, feeds, expected = four_bit_layer()
    written = write(graph, precision=precision)
    (linear,) = written.function.find_ops(op_type="linear")
    assert linear.weight.op.data.dtype == types.int4 and linear.weight.op.offset is None
    check(written, feeds, expected, tolerance)


@pytest.mark.parametrize(
    "move",
    [
        lambda xp, w: w.T,
        lambda xp, w: xp.reshape(w, (3, -1, 4, 6)),
        lambda xp, w: xp.reshape(w, (-1, 36)),
        lambda xp, w: xp.reshape(w.T, (2, -1)),
        lambda xp, w: w[1:-4, 4:21],
        lambda xp, w: w.T[::-3, 1::2],
    ],
)
def test_layout_ops_are_folded_into_a_packed_weight(write, move):
    data, codes = packed_formats.sample("u4", (600, 24))
    scales, biases = floats(600, 3), floats(600, 3)
    scales[0, 0] = 0
    expected = move(np, codes * scales.repeat(8, 1) + biases.repeat(8, 1))
    g = mg.Graph()
    weight = mg.nn.dequantize(g.constant(data), scales, biases=biases, format="u4")
    g.outputs = move(mg, weight) * g.placeholder((1,), mg.float32)
    written = write(g)
    assert written.op_types() == ["constexpr_blockwise_shift_scale", "mul"]
    check(written, [np.ones(1, np.float32)], [expected])


def test_an_offset_too_large_for_float16_is_kept_in_float32(write):
    data, codes = packed_formats.sample("u4", (2, 8000))
    g = mg.Graph()
    weight = mg.nn.dequantize(g.constant(data), 1e-6, biases=3, format="u4", dtype=mg.float16)
    g.outputs = weight * g.placeholder((1,), mg.float16)
    written = write(g)
    assert written.op_types() == ["constexpr_blockwise_shift_scale", "cast", "mul"]
    check(written, [np.ones(1, np.float16)], [codes * 1e-6 + 3], 1e-3)


HIGH_RANK = {
    "windows": lambda xp, x: xp.permute_dims(x, (0, 1, 3, 2, 4, 5, 6)),
    "reversed": lambda xp, x: xp.permute_dims(x, (6, 5, 4, 3, 2, 1, 0)),
    "shuffled": lambda xp, x: xp.permute_dims(x, (2, 0, 5, 3, 1, 6, 4)),
    "alternating": lambda xp, x: x[:, :1, :, :1, :, :1] * x[:1, :, :1, :, :1, :, :1] + 1,
    "broadcast": lambda xp, x: xp.broadcast_arrays(x[:, :1, :, :1], x)[0],
    "concat": lambda xp, x: xp.concat([x, x[:, :, 1:]], axis=2),
    "sum": lambda xp, x: xp.sum(x, axis=(1, 2, 5), keepdims=True) + xp.max(x, axis=(0, 6))[None, ..., None],
    "argmax": lambda xp, x: xp.argmax(x, axis=3),
    "cumulative_sum": lambda xp, x: xp.cumulative_sum(x, axis=4),
    "take": lambda xp, x: xp.take(x, np.array([[1, -1], [0, 0]]), axis=2),
    "matmul": lambda xp, x: x[:, :1] @ xp.matrix_transpose(x[:, :, :, :1]),
    "linear": lambda xp, x: x @ np.arange(6, dtype=np.float32).reshape(2, 3),
}


@pytest.mark.parametrize("batch", [2, "batch"])
@pytest.mark.parametrize("name", HIGH_RANK)
def test_ops_on_more_than_five_axes(write, name, batch):
    def function(xp, x):
        return xp.reshape(HIGH_RANK[name](xp, xp.reshape(x, (-1, 3, 2, 2, 3, 2, 2))), (-1,))

    g, x = mg.Graph(), floats(2, 144)
    g.outputs = function(mg, g.placeholder((batch, 144), mg.float32))
    check(write(g), [x], [function(np, x)])


def control_flow():
    g = mg.Graph()
    x, count = g.placeholder((3,), mg.float32), g.placeholder((), mg.int64)
    g.outputs = [
        mg.cond(count > 2, lambda: x, lambda: mg.concat([x, -x])) + 1,
        mg.for_loop(count, lambda i, total: mg.cond(i % 2 == 0, lambda: total + x, lambda: total * 2), x),
        mg.while_loop(lambda row: mg.shape(row)[0] < count * 3, lambda row: mg.concat([row, x * 2]), x),
    ]
    return g


@pytest.mark.parametrize(("count", "repeats", "factor"), [(0, 0, 1), (2, 1, 4), (3, 2, 5)])
def test_branches_and_loops(write, count, repeats, factor):
    x = floats(3)
    branch = x if count > 2 else np.concatenate([x, -x])
    expected = [branch + 1, x * factor, np.concatenate([x, *[x * 2] * repeats])]
    check(write(control_flow()), [x, np.array(count)], expected)


def test_a_branch_that_the_shapes_decide_is_gone(write):
    g = mg.Graph()
    x = g.placeholder(("n",), mg.float32)
    g.outputs = mg.cond(mg.shape(x)[0] == 4, lambda: mg.reshape(x, (2, 2))[0], lambda: mg.exp(x))
    assert write(g, shapes={"input0": (3,)}).op_types() == ["exp"]


def test_a_recurrent_layer_is_a_loop(write):
    torch.manual_seed(0)
    lstm, x = nn.LSTM(3, 4, bidirectional=True).requires_grad_(False), torch.randn(3, 2, 3)
    output, state = lstm(x)
    check(write(mpsgraph.torch.from_module(lstm, (x,))), [x.numpy()], [y.numpy() for y in (output, *state)])


def test_integers_divide_shift_and_wrap_as_in_the_graph(write):
    a, b = np.array([-(2**31), -7, -7, 7, 6, 2**31 - 1], np.int32), np.array([3, 2, -2, 0, -3, 31], np.int32)

    def function(xp, a, b):
        small = xp.astype(a % 1000, xp.int8)
        return [a // b, a % b, a >> xp.abs(b), a ^ b, a & b, small * small, xp.astype(small, xp.uint8)]

    g = mg.Graph()
    g.outputs = function(mg, g.placeholder((6,), mg.int32), g.placeholder((6,), mg.int32))
    with np.errstate(divide="ignore"):
        check(write(g), [a, b], [y.astype(np.float64) for y in function(np, a, b)], 0)


def test_bools_are_gathered_compared_and_reduced(write):
    def function(xp, x):
        return [xp.take(x, np.array([3, 0]), axis=1), x[0] == x[1], xp.any(x, axis=0)]

    g, x = mg.Graph(), floats(2, 9) > 0
    g.outputs = function(mg, g.placeholder(x.shape, mg.bool))
    check(write(g), [x], [y.astype(int) for y in function(np, x)], 0)


def test_a_sort_keeps_its_ties_in_order(write):
    g, x = mg.Graph(), rng.integers(0, 3, (2, 40)).astype(np.float32)
    g.outputs = mg.argsort(g.placeholder((2, "n"), mg.float32), descending=True)
    check(write(g), [x], [np.argsort(-x, stable=True)], 0)


@pytest.mark.parametrize("length", [4000, "n"])
def test_random_numbers_come_from_core_mls_generator(write, length):
    g = mg.Graph()
    shape = _ops.extents(g.placeholder((length, 2), mg.float32))
    g.outputs = [_ops.random_uniform(g, shape, mg.float32), _ops.random_normal(g, shape, mg.float32)]
    written = write(g)
    assert written.op_types().count("random_uniform") == 3
    uniform, normal = written.read_back(np.zeros((4000, 2), np.float32))
    assert uniform.shape == normal.shape == (4000, 2) and uniform.min() >= 0 and uniform.max() < 1
    moments = [uniform.mean(), uniform.var(), normal.mean(), normal.std()]
    np.testing.assert_allclose(moments, [1 / 2, 1 / 12, 0, 1], atol=0.07)


def convolution():
    module, x, graph = converted("conv-2d")
    return graph, [x.numpy()], [module(x).numpy()]


def loops():
    x = floats(3)
    return control_flow(), [x, np.array(3)], [x + 1, x * 5, np.concatenate([x, x * 2, x * 2])]


@pytest.mark.skipif(sys.platform != "darwin", reason="only a Mac has Core ML")
@pytest.mark.parametrize("precision", [None, "float16"])
@pytest.mark.parametrize("model", [encoder, convolution, four_bit_layer, loops])
def test_core_ml_runs_it(write, model, precision):
    import coremltools as ct

    graph, feeds, expected = model()
    written = write(graph, precision=precision)
    loaded = ct.models.MLModel(str(written.path), compute_units=ct.ComputeUnit.CPU_ONLY)
    results = loaded.predict(dict(zip(written.function.inputs, map(as_feed, feeds), strict=True)))
    for name, value in zip(written.body.outputs, expected, strict=True):
        atol = (2e-2 if precision else 1e-4) * np.abs(value).max()
        np.testing.assert_allclose(results[name], value, rtol=0, atol=atol)
