"""Values that a plain reading of an operator's formula gets wrong."""

import io

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import MICROSOFT, declare, floats, ints, make_model, parse, run

import mpsgraph as mg

F16, F32, I32 = np.float16, np.float32, np.int32


def run_node(device, op_type, *operands, outputs=1, opset=23, **attributes):
    """Feeds every operand."""
    names = ["" if x is None else f"in{index}" for index, x in enumerate(operands)]
    feeds = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    results = [f"out{index}" for index in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    inputs = [declare(name, x) for name, x in feeds.items()]
    return run(make_model([node], inputs, results, opset=opset), feeds, device)


def standardized(x, axis, epsilon=0.0):
    centered = x.astype(float) - x.astype(float).mean(axis, keepdims=True)
    return centered / np.sqrt(np.square(centered).mean(axis, keepdims=True) + epsilon)


@pytest.mark.parametrize(
    "x",
    [floats(2, 3, 4, 5) + 3e4, floats(2, 3, 4, 5) * 1e25, (floats(2, 3, 4, 5) * 9e3).astype(F16)],
    ids=["offset", "huge", "float16"],
)
def test_mean_variance_normalization(device, x):
    (y,) = run_node(device, "MeanVarianceNormalization", x)
    assert y.dtype == x.dtype
    np.testing.assert_allclose(y, standardized(x, (0, 2, 3)), atol=1e-5 + 2 * np.finfo(x.dtype).eps)


def test_mean_variance_normalization_of_a_flat_image_is_zero(device):
    assert not run_node(device, "MeanVarianceNormalization", np.full((1, 2, 7, 11), 1234.567, F32))[0].any()


def test_batch_statistics_far_from_zero(device):
    x, ones = floats(4, 3, 5) + 3e4, np.ones(3, F32)
    y, *_ = run_node(device, "BatchNormalization", x, ones, 0 * ones, ones, ones, outputs=3, training_mode=1)
    np.testing.assert_allclose(y, standardized(x, (0, 2), 1e-5), atol=1e-5)


@pytest.mark.parametrize("size", [1e25, 1e-25])
def test_lp_normalization_whose_squares_do_not_fit(device, size):
    np.testing.assert_allclose(run_node(device, "LpNormalization", F32([3, 4]) * size)[0], [0.6, 0.8], 1e-6)


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_a_float16_skip_sum_may_overflow(device, op_type):
    x = F16([[[4e4, -4e4, 4e4, -4e4]]])
    (y,) = run_node(device, op_type, x, x, np.ones(4, F16), domain=MICROSOFT)
    np.testing.assert_array_equal(y, np.sign(x), strict=True)


@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("Gemm", {}),
        ("FusedMatMul", {"domain": MICROSOFT}),
        ("FusedGemm", {"domain": MICROSOFT, "activation": "Relu"}),
    ],
)
def test_a_float16_product_is_scaled_before_it_is_rounded(device, op_type, options):
    a = np.full((3, 32), 200, F16)
    (y,) = run_node(device, op_type, a, a.T.copy(), alpha=1 / 512, **options)
    np.testing.assert_array_equal(y, np.full((3, 3), 2500, F16), strict=True)


def assert_sum_is_rounded_once(device, shape, beta):
    a, c = np.full((2, 2), 256, F16), np.full(shape, -40960, F16)
    (y,) = run_node(device, "Gemm", a, F16([[192, 192], [192, 192]]), c, beta=beta)
    np.testing.assert_array_equal(y, np.full((2, 2), 98304 - 40960 * beta, F16), strict=True)


@pytest.mark.parametrize(("shape", "beta"), [((2, 2), 1.0), ((2,), 2.0)])
def test_a_float16_product_meets_its_addend_before_it_is_rounded(device, shape, beta):
    assert_sum_is_rounded_once(device, shape, beta)


@pytest.mark.parametrize("shape", [(), (2,), (1, 2)])
def test_a_plain_float16_bias_joins_the_sums_on_the_cpu(shape):
    """On Metal a linear layer stays in float16, and so rounds its product first."""
    assert_sum_is_rounded_once("cpu", shape, 1.0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", [F32, F16])
def test_an_exported_atan2_agrees_with_pytorch(device, dtype):
    import torch

    class Phase(torch.nn.Module):
        def forward(self, y, x):
            return torch.atan2(y, x)

    y, x = (grid.copy() for grid in np.meshgrid(*[np.array([0.0, -0.0, 2, -3, np.inf, -np.inf], dtype)] * 2))
    file, example = io.BytesIO(), (torch.from_numpy(y), torch.from_numpy(x))
    torch.onnx.export(Phase(), example, file, input_names=["y", "x"], dynamo=False)
    (angle,) = run(onnx.load_from_string(file.getvalue()), {"y": y, "x": x}, device)
    np.testing.assert_allclose(angle, Phase()(*example).numpy(), 2 * np.finfo(dtype).eps, strict=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_an_exported_atan2_of_a_constant_agrees_with_pytorch(device):
    import torch

    class Phase(torch.nn.Module):
        def forward(self, y):
            return torch.atan2(y, torch.tensor([-1.0, -1, 0, 2])), torch.atan2(torch.zeros(4), y)

    y, file = torch.tensor([0.0, -3, 0, 1]), io.BytesIO()
    torch.onnx.export(Phase(), (y,), file, input_names=["y"], dynamo=False)
    angles = run(onnx.load_from_string(file.getvalue()), {"y": y.numpy()}, device)
    np.testing.assert_allclose(angles, Phase()(y), 1e-6)


def test_the_real_terms_of_a_transform_have_no_phase_error(device):
    # The length has a large prime factor, so no table of exact zeros makes these terms.
    x = floats(8, 2 * 521, 1)
    (y,) = run_node(device, "DFT", x, onesided=1)
    expected = np.angle(np.fft.rfft(x[..., 0].astype(float))[:, [0, -1]])
    np.testing.assert_allclose(np.arctan2(y[:, [0, -1], 1], y[:, [0, -1], 0]), expected, 1e-6)


def test_the_statistics_of_huge_values_are_in_range(device):
    x, one, zero = floats(1, 2, 9) * F32(1e25), F32([1, 1]), F32([0, 0])
    y, *_ = run_node(device, "BatchNormalization", x, one, zero, zero, one, outputs=3, training_mode=1)
    np.testing.assert_allclose(y, standardized(x.astype(float), -1), atol=1e-5)
    *_, inverse = run_node(device, "LayerNormalization", x, np.ones(9, F32), outputs=3)
    np.testing.assert_allclose(inverse, 1 / x.astype(float).std(-1, keepdims=True), 1e-5)


def test_a_mean_of_tensors_stays_in_range_under_precision(device):
    model = parse("""main (float[1, 2] x) => (y) <float[2, 2] w = {1, 0, 0, 1}> {
        h = MatMul(x, w)  y = Mean(h, h, h) }""")
    x = F32([[49152, -3]])
    np.testing.assert_allclose(mg.compile(model, device=device, precision="float16")(x)["y"], x, 1e-3)


def with_unused_rows(cache, lengths, garbage):
    return np.where(
        np.arange(cache.shape[-2])[:, None] < ints(*lengths)[:, None, None, None], cache, F32(garbage)
    )


def grouped_step(new, caches, **options):
    lengths = I32([2, 5]) + new[0].shape[1] - 1
    operands = *new, *caches, lengths, lengths.max() + I32(1)
    return (
        "GroupQueryAttention",
        operands,
        {"domain": MICROSOFT, "num_heads": 2, "kv_num_heads": 2, **options},
    )


def padded_step(new, caches, **options):
    query = new[0].reshape(2, -1, 2, 8).swapaxes(1, 2).copy()
    return "Attention", (query, *caches, None, None, None, ints(2, 5)), {"opset": 24, **options}


def buffered_step(new, caches, **options):
    operands = *new, None, None, None, *caches, I32([2])
    return "MultiHeadAttention", operands, {"domain": MICROSOFT, "num_heads": 2, **options}


@pytest.mark.parametrize("garbage", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize(
    ("step", "options"),
    [
        (grouped_step, {}),
        (grouped_step, {"softcap": 5.0}),
        (grouped_step, {"smooth_softmax": 1}),
        (padded_step, {}),
        (padded_step, {"is_causal": 1}),
        (padded_step, {"softcap": 5.0}),
        (buffered_step, {}),
        (buffered_step, {"unidirectional": 1}),
    ],
)
def test_the_unused_part_of_a_cache_does_not_reach_the_result(device, step, options, length, garbage):
    new, caches = floats(3, 2, length, 16), floats(2, 2, 2, 9, 8)
    results = []
    for filling in (0, garbage):
        op_type, operands, attributes = step(new, with_unused_rows(caches, (2, 5), filling), **options)
        results += run_node(device, op_type, *operands, **attributes)
    assert np.isfinite(results[0]).all()
    np.testing.assert_allclose(results[1], results[0], atol=1e-6)


@pytest.mark.parametrize(
    ("element_type", "saturate"),
    [(name, 1) for name in ("INT4", "UINT4", "INT2", "FLOAT4E2M1", "FLOAT8E4M3FN", "FLOAT8E5M2FNUZ")]
    + [("FLOAT8E4M3FN", 0), ("FLOAT8E5M2", 0)],
)
def test_activations_round_to_narrow_types(device, element_type, saturate):
    to = getattr(TensorProto, element_type)
    dtype = helper.tensor_dtype_to_np_dtype(to)
    x = F32([*np.arange(-40, 40) / 4, *(floats(200) * np.exp2(np.arange(200) % 40 - 20))])
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale"], ["codes"], output_dtype=to, saturate=saturate),
        helper.make_node("DequantizeLinear", ["codes", "scale"], ["y"]),
    ]
    (y,) = run(make_model(nodes, [declare("x", x)], ["y"], {"scale": F32(1)}, 25), {"x": x}, device)
    limits = (ml_dtypes.iinfo if "INT" in element_type else ml_dtypes.finfo)(dtype)
    expected = np.rint(x) if "INT" in element_type else x
    expected = np.clip(expected, float(limits.min), float(limits.max)) if saturate else expected
    np.testing.assert_array_equal(y, expected.astype(dtype).astype(F32))
