import numpy as np
import onnx.parser
import pytest

import mpsgraph as mg
import mpsgraph.onnx

rng = np.random.default_rng(0)
HALVES = [("float16", "f16", 2e-2), ("bfloat16", "bf16", 2e-1)]


@pytest.mark.parametrize(("precision", "spelling", "tolerance"), HALVES)
def test_products_run_in_half_and_the_interface_stays(device, precision, spelling, tolerance):
    x, weight = rng.standard_normal((4, 32), np.float32), rng.standard_normal((32, 8), np.float32)
    g = mg.Graph()
    exe = g.compile(
        mg.nn.relu(g.placeholder(x.shape, mg.float32) @ weight), device=device, precision=precision
    )
    result = exe(x).numpy()
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.maximum(x @ weight, 0), atol=tolerance)
    assert f"-> tensor<4x8x{spelling}>" in exe.dump()


@pytest.mark.parametrize(("precision", "spelling", "tolerance"), HALVES)
def test_a_fed_mask_of_the_lowest_float_stays_finite(device, precision, spelling, tolerance):
    x = rng.standard_normal((2, 4), np.float32)
    mask = np.array([[0, 0, 1, 1], [1, 1, 1, 1]], np.float32) * np.finfo(np.float32).min
    g = mg.Graph()
    scores = g.placeholder(x.shape, mg.float32) @ np.eye(4, dtype=np.float32)
    exe = g.compile(
        mg.nn.softmax(scores + g.placeholder(mask.shape, mg.float32)), device=device, precision=precision
    )
    expected = [[*(np.exp(x[0, :2]) / np.exp(x[0, :2]).sum()), 0, 0], [0.25] * 4]
    np.testing.assert_allclose(exe(x, mask).numpy(), expected, atol=tolerance)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("fed", [False, True])
def test_a_mask_stays_finite_when_a_low_score_is_added(device, precision, fed):
    mask = np.float32([np.finfo(np.float32).min, 0, -np.inf])
    g = mg.Graph()
    scores = g.placeholder((1, 3), mg.float32) @ np.eye(3, dtype=np.float32)
    exe = g.compile(
        scores + (g.placeholder((3,), mg.float32) if fed else mask), device=device, precision=precision
    )
    ((masked, kept, infinite),) = exe(np.full((1, 3), -512, np.float32), *[mask] * fed).tolist()
    assert -np.inf < masked < -30000 and (kept, infinite) == (-512, -np.inf)


def test_what_no_product_feeds_stays_exact(device):
    g = mg.Graph()
    exe = g.compile(g.placeholder((1,), mg.float32) * 3 + 1, device=device, precision="float16")
    assert exe(np.float32([100001])).item() == 300004


def test_squares_do_not_overflow(device):
    g = mg.Graph()
    y = g.placeholder((1, 2), mg.float32) @ np.eye(2, dtype=np.float32)
    exe = g.compile(mg.sqrt(mg.sum(y * y)), device=device, precision="float16")
    assert exe(np.float32([[300, 400]])).item() == pytest.approx(500)


OUT_OF_RANGE = {
    "large factors": lambda y: y * np.float32([1e6, 2]),
    "small factors": lambda y: y * np.float32([1e-9, 1e-10]),
    "a small divisor": lambda y: y / np.float32([1e-9, 2]),
    "a large term": lambda y: y + 100_000,
    "large terms": lambda y: np.float32([1e6, 2]) - y,
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_constants_that_float16_cannot_hold_keep_their_value(device, name):
    x, g = np.float32([[3, -5]]), mg.Graph()
    y = g.placeholder(x.shape, mg.float32) @ np.eye(2, dtype=np.float32)
    exe = g.compile(OUT_OF_RANGE[name](y), device=device, precision="float16")
    np.testing.assert_allclose(exe(x).numpy(), OUT_OF_RANGE[name](x), rtol=1e-3)


EYE = np.eye(2, dtype=np.float32)
RAMP = np.arange(5000, dtype=np.float32)


def single(x):
    return mg.astype(x, mg.float32)


def fourier_table(g, length):
    steps = g.arange(2)[:, None] * g.arange(length)
    return mg.cos(single(steps) * (2 * np.pi / length))


# Each takes x = [[0.5, 0.75]], which a half holds exactly, and integers i = [[100001, 3001]].
NO_ACTIVATIONS = {
    "integer sums": (lambda x, i: single(i) * (mg.max(x @ EYE) / 1024), lambda x, i: i * 0.75 / 1024),
    "ids beside activations": (lambda x, i: mg.concat([x @ EYE, single(i)]), lambda x, i: np.vstack([x, i])),
    "a product of ids": (lambda x, i: single(i) @ EYE, lambda x, i: i),
    "constant ids": (
        lambda x, i: x @ EYE + np.float32([2049, 4097]),
        lambda x, i: x + np.array([2049, 4097]),
    ),
    "coordinates": (
        lambda x, i: mg.take(
            x.graph.constant(RAMP), mg.astype((x @ EYE + 0.123) * 4096, mg.int64)[0], axis=0
        ),
        lambda x, i: np.floor((x[0] + 0.123) * 4096),
    ),
    "angles": (lambda x, i: mg.sin(x @ (EYE * 1001.25)), lambda x, i: np.sin(x * 1001.25)),
    "a table": (
        lambda x, i: x @ fourier_table(x.graph, 7),
        lambda x, i: x @ np.cos(np.outer([0, 1], np.arange(7)) * 2 * np.pi / 7),
    ),
    "a variance": (lambda x, i: mg.var(x @ EYE * 1024), lambda x, i: np.var(x * 1024)),
    "a quotient": (lambda x, i: (x @ EYE * 1024) / (x @ EYE / 1024), lambda x, i: x * 0 + 2**20),
    "a spectrum's logarithm": (
        lambda x, i: mg.log((x * 1000) ** 2 @ EYE),
        lambda x, i: np.log((x * 1000) ** 2),
    ),
    "a large input": (lambda x, i: x @ EYE + x * 1e6, lambda x, i: x + x * 1e6),
    "large weights": (lambda x, i: x @ (EYE * 100_001), lambda x, i: x * 100_001),
    "a threshold": (lambda x, i: single(x @ EYE < 0.50001), lambda x, i: [[1, 0]]),
    "a ranking": (lambda x, i: mg.argmax(mg.nn.sigmoid(x @ EYE * 20), axis=1), lambda x, i: [1]),
    "angles in a branch": (
        lambda x, i: (lambda y: mg.cond(i[0, 0] > 0, lambda: mg.sin(y), lambda: y))(x @ (EYE * 1001.25)),
        lambda x, i: np.sin(x * 1001.25),
    ),
}


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", NO_ACTIVATIONS)
def test_only_weights_and_activations_narrow(device, precision, name):
    formula, reference = NO_ACTIVATIONS[name]
    x, i = np.float32([[0.5, 0.75]]), np.int32([[100_001, 3001]])
    g = mg.Graph()
    result = formula(g.placeholder(x.shape, x.dtype), g.placeholder(i.shape, i.dtype))
    actual = g.compile(result, device=device, precision=precision)(x, i).numpy()
    np.testing.assert_allclose(actual, reference(x.astype(float), i), rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("length", [8, 100, 1024])
def test_a_fourier_transform_stays_exact(device, length):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> g (float[1, {length}, 1] x) => (y) {{ y = DFT(x) }}'
    )
    x = rng.standard_normal((1, length, 1), np.float32)
    y = mpsgraph.onnx.from_proto(model).compile(device=device, precision="float16").run({"x": x})["y"].numpy()
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], np.fft.fft(x[..., 0]), atol=1e-5 * length**0.5)


@pytest.mark.parametrize(("precision", "spelling", "tolerance"), HALVES)
def test_a_bias_that_grows_with_the_position_keeps_its_digits(device, precision, spelling, tolerance):
    slopes, positions = np.float32([0.7, 0.3]).reshape(1, 2, 1, 1), np.arange(8000, 8016)
    values = np.broadcast_to(np.eye(16, dtype=np.float32), (1, 2, 16, 16))
    g = mg.Graph()
    v, i = g.placeholder(values.shape, mg.float32), g.placeholder((16,), mg.int64)
    y = mg.nn.scaled_dot_product_attention(v * 0, v, v, attn_mask=single(i) * slopes)
    exe = g.compile(y, device=device, precision=precision)
    weights = np.exp((positions - 8015) * slopes)
    expected = np.broadcast_to(weights / weights.sum(-1, keepdims=True), values.shape)
    np.testing.assert_allclose(exe(values, positions).numpy(), expected, atol=tolerance / 10)
    assert f"-> tensor<1x2x16x16x{spelling}>" in exe.dump()


def test_a_residual_stream_stays_half_from_one_product_to_the_next():
    g = mg.Graph()
    table, weight = rng.standard_normal((10, 8), np.float32), rng.standard_normal((8, 8), np.float32)
    stream = mg.take(g.constant(table), g.placeholder((3,), mg.int64), axis=0)
    for _ in range(3):
        stream = stream + mg.nn.gelu(mg.nn.layer_norm(stream, (8,)) @ weight)
    assert g.compile(stream, device="cpu", precision="float16").dump().count('"mps.cast"') == 3


def test_other_precisions_are_refused():
    g = mg.Graph()
    with pytest.raises(mg.DTypeError, match="float16, bfloat16 or float32, not int8"):
        g.compile(-g.placeholder((1,), mg.float32), precision="int8")
