"""What ONNX Runtime's quantiser and optimiser write loads, and agrees with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import RNG, floats, initializer, ints, parse, reference, relative_error, run
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import mpsgraph as mg
from mpsgraph.onnx._converters import contrib_layouts

F32 = np.float32
LEVELS = {
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
pytestmark = pytest.mark.filterwarnings("ignore:ONNX Runtime arranged")


def weight(*shape):
    return floats(*shape) / F32(np.sqrt(np.prod(shape[1:])))


def with_constants(text, **constants):
    model = parse(text, opset=21)
    del model.opset_import[1:]
    model.ir_version = 10
    model.graph.initializer.extend(initializer(name, value) for name, value in constants.items())
    return model


def convolutional():
    """Each kind of convolution, pooling and joining that the layout optimisers treat differently."""
    text = """net (float[n, 3, 12, 12] x) => (float[n, 10] y, float[n, 12, 12, 20] map) {
        stem = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)   a = Relu(stem)
        pooled = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(a)
        spread = Conv<group=32, pads=[1, 1, 1, 1]>(pooled, w2)   b = LeakyRelu<alpha=0.2>(spread)
        grouped = Conv<group=2, pads=[0, 1, 0, 1]>(b, w3, b1)   skipped = Add(grouped, pooled)
        summary = GlobalAveragePool(skipped)   gate = Sigmoid(summary)
        gated = Mul(skipped, gate)   shifted = Add(skipped, summary)
        both = Concat<axis=1>(gated, shifted)
        smooth = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(both)
        near = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(
            smooth, , twice)
        far = Resize<mode="linear">(smooth, , twice)   large = Add(near, far)
        head = Conv(large, w4)   map = Transpose<perm=[0, 2, 3, 1]>(head)
        mean = GlobalAveragePool(head)   flat = Flatten(mean)
        logits = Gemm<transB=1>(flat, w5, b5)   y = Softmax(logits)
    }"""
    weights = {"w1": weight(32, 3, 3, 3), "w2": weight(32, 1, 3, 3), "w3": weight(32, 16, 1, 3)}
    weights |= {"w4": weight(20, 64, 1, 1), "w5": weight(10, 20), "b1": floats(32) / 4, "b5": floats(10) / 4}
    return with_constants(text, twice=F32([1, 1, 2, 2]), **weights), {"x": floats(2, 3, 12, 12)}


def transformer():
    text = """net (int64[n, 6] ids, bool[n, 1, 6] keep) => (float[n, 6, 32] y) {
        x = Gather(table, ids)   h = LayerNormalization(x, gain, b)
        q = MatMul(h, wq)   k = MatMul(h, wk)   turned = Transpose<perm=[0, 2, 1]>(k)
        product = MatMul(q, turned)   scores = Mul(product, eighth)   masked = Where(keep, scores, low)
        p = Softmax(masked)   mixed = MatMul(p, h)   skipped = Add(mixed, x)
        g = LayerNormalization(skipped, gain, b)
        up = MatMul(g, wu)   biased = Add(up, b)   gate = Sigmoid(biased)   active = Mul(biased, gate)
        down = MatMul(active, wd)   last = Add(down, b)   y = Gelu(last)
    }"""
    weights = {name: weight(32, 32) for name in ("wq", "wk", "wu", "wd")}
    constants = {"table": floats(9, 32), "gain": 1 + floats(32) / 9, "b": floats(32) / 9}
    feeds = {"ids": RNG.integers(0, 9, (2, 6)), "keep": np.arange(6) < ints(6, 4)[:, None, None]}
    return with_constants(text, eighth=F32(0.125), low=F32(-8), **weights, **constants), feeds


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


def static(form, activations, weights, **options):
    def quantize(source, target, feeds):
        types = {"activation_type": activations, "weight_type": weights}
        extra = {"ForceQuantizeNoInputCheck": True}
        quantization.quantize_static(
            source, target, Calibration(feeds), form, extra_options=extra, **types, **options
        )

    return quantize


def dynamic(source, target, feeds):
    quantization.quantize_dynamic(source, target, weight_type=QuantType.QUInt8)


# With `reduce_range`, ONNX Runtime's sums cannot saturate on processors without VNNI.
QUANTIZERS = {
    "dynamic": dynamic,
    "operators": static(QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
    "qdq": static(QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, per_channel=True, reduce_range=True),
    "qdq-16": static(QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt16),
    "qdq-4": static(QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt4),
}


def optimized(source, level, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS[level]
    options.optimized_model_filepath = str(target)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    onnxruntime.InferenceSession(str(source), options, ["CPUExecutionProvider"])
    return target


def assert_agrees(path, feeds, device, tolerance):
    for actual, expected in zip(run(onnx.load(path), feeds, device), reference(path, feeds), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert relative_error(actual, expected) < tolerance


@pytest.fixture(scope="module", params=[convolutional, transformer])
def original(request, tmp_path_factory):
    model, feeds = request.param()
    path = tmp_path_factory.mktemp("tools") / "model.onnx"
    onnx.save(model, path)
    return path, feeds


@pytest.mark.parametrize("level", LEVELS)
def test_optimized(device, original, level, tmp_path):
    path, feeds = original
    path = optimized(path, level, tmp_path / "optimized.onnx")
    assert_agrees(path, feeds, device, 1e-4)


@pytest.mark.parametrize("level", [None, pytest.param("extended", marks=pytest.mark.slow), "all"])
@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_quantized(device, original, quantizer, level, tmp_path):
    """A last-place difference moves a value by a whole step, of 0.4% of its range, and layers add to that."""
    (source, feeds), path = original, tmp_path / "quantized.onnx"
    QUANTIZERS[quantizer](source, path, feeds)
    assert_agrees(optimized(path, level, tmp_path / "optimized.onnx") if level else path, feeds, device, 0.03)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.reference_since(onnxruntime="1.32")
def test_bert_through_the_transformers_optimizer(device, quantized, tmp_path):
    import torch
    import transformers
    from onnxruntime.transformers import optimizer

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {
                "hidden_size": 32,
                "intermediate_size": 64,
                "num_attention_heads": 2,
                "num_hidden_layers": 1,
            }
            config = transformers.BertConfig(
                vocab_size=50, initializer_range=0.2, attn_implementation="eager", **sizes
            )
            self.bert = transformers.BertModel(config)

        def forward(self, ids, mask):
            return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state

    torch.manual_seed(0)
    feeds = {
        "input_ids": RNG.integers(0, 50, (2, 6)),
        "attention_mask": 1 * (np.arange(6) < ints(6, 4)[:, None]),
    }
    path, example = str(tmp_path / "bert.onnx"), tuple(map(torch.from_numpy, feeds.values()))
    axes = {name: {0: "batch", 1: "length"} for name in feeds}
    torch.onnx.export(
        Encoder().eval(),
        example,
        path,
        input_names=list(feeds),
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    optimizer.optimize_model(path, "bert", num_heads=2, hidden_size=32, opt_level=0).save_model_to_file(path)
    if quantized:
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(path, path, weight_type=QuantType.QUInt8, extra_options=options)
    graph = onnx.load(path).graph
    assert ("QAttention" if quantized else "Attention") in {node.op_type for node in graph.node}
    dtypes = {x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in graph.input}
    feeds = {name: feeds[name].astype(dtype) for name, dtype in dtypes.items()}
    assert_agrees(path, feeds, device, 0.03 if quantized else 1e-4)


def blocked_model(channels):
    text = f"""net (float[1, {channels}, 2, 2] x) => (float[1, {channels}, 2, 2] y) {{
        y = com.microsoft.nchwc.ReorderOutput<channels={channels}>(x) }}"""
    return with_constants(text)


@pytest.mark.parametrize(("block", "channels"), [(None, 16), (16, 24)])
def test_blocks_of_another_processor_are_refused_with_advice(monkeypatch, block, channels):
    monkeypatch.setattr(contrib_layouts, "_processor_block", lambda: block)
    with pytest.raises(mg.UnsupportedError, match=r"another processor.*ORT_ENABLE_EXTENDED"):
        run(blocked_model(channels), {"x": floats(1, channels, 2, 2)})


@pytest.mark.parametrize("block", [8, 16])
def test_blocked_weights_come_with_a_warning(monkeypatch, block):
    monkeypatch.setattr(contrib_layouts, "_processor_block", lambda: block)
    x, plain = floats(1, 16, 1, 1), floats(16, 16)
    stored = plain.reshape(16 // block, block, 16 // block, block).transpose(0, 2, 3, 1).reshape(16, 16, 1, 1)
    text = "net (float[1, 16, 1, 1] x) => (float[1, 16, 1, 1] y) { y = com.microsoft.nchwc.Conv(x, w) }"
    with pytest.warns(UserWarning, match="ORT_ENABLE_EXTENDED"):
        (y,) = run(with_constants(text, w=stored), {"x": x})
    np.testing.assert_allclose(y.ravel(), plain @ x.ravel(), atol=1e-5)
