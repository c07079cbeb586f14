"""Products with packed weights: our kernel for few rows, and MPSGraph for many."""

import numpy as np
import pytest
from metal_helpers import FLOATS, assert_close, assert_same, compiled, copying, noise, on_metal

import mpsgraph as mg
from mpsgraph import _ops
from ops.packed_formats import CASES, sample

DEQUANTIZE = "dequantizeTensor:scaleTensor:zeroPointTensor:dataType:name:"
PRODUCT = "matrixMultiplicationWithPrimaryTensor:secondaryTensor:name:"
NEUTRAL = np.float32(1), np.float32(0), np.float32(0)


def project(x, *parts, format="u4", block_size=32):
    return _ops.primitive("block_linear", [x, *parts], format=format, block_size=block_size)


def kinds(exe, *arrays):
    return [step.kind for step in exe.plan({f"x{i}": x for i, x in enumerate(arrays)})]


def affine(format, shape, block_size, dtype=np.float32, zero_dtype=np.uint8, seed=0):
    """The four operands of a weight, and its values."""
    data, values = sample(format, shape)
    blocks = shape[0], shape[1] // block_size
    parts = (
        (noise(blocks, seed=seed) / 16).astype(dtype),
        (noise(blocks, np.uint8, seed) % 5).astype(zero_dtype),
        (noise(blocks, seed=seed + 1) / 4).astype(dtype),
    )
    scales, zero_points, biases = (np.repeat(x.astype(np.float64), block_size, 1) for x in parts)
    return (data, *parts), (values - zero_points) * scales + biases


def without_kernel(x):
    """x itself, through an op that only MPSGraph runs. Its neighbours then go to the segment too."""
    return mg.cumulative_prod(x[None], axis=0)[0]


def layer(seed):
    parts, weight = affine("u4", (64, 64), 32, seed=seed)
    return lambda x: project(x, *parts), weight.T


@pytest.mark.parametrize("format", CASES)
def test_one_row_is_one_kernel_in_every_format(format):
    (data, weight), x = sample(format, (7, 768)), noise((1, 765))
    exe = compiled(lambda x: project(x, data, *NEUTRAL, format=format, block_size=256), x)
    assert kinds(exe, x) == ["kernel"]
    assert_close(exe(x).numpy(), x.astype(np.float64) @ weight[:, :765].T)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [(), (2, 4), (17,)])
@pytest.mark.parametrize(("format", "block_size"), [("u4", 32), ("u4", 6), ("gguf:q6_k", 256)])
def test_scales_zero_points_and_both_biases(standin, dtype, rows, format, block_size):
    parts, weight = affine(format, (11, 3 * block_size), block_size, dtype)
    x, bias = noise((*rows, 3 * block_size - 1), dtype), noise(11, dtype, 1)
    exe = compiled(lambda x: project(x, *parts, bias, format=format, block_size=block_size), x)
    with standin.recording() as record:
        assert_close(exe(x).numpy(), x.astype(np.float64) @ weight[:, :-1].T + bias.astype(float), dtype)
    assert kinds(exe, x) == ["segment" if rows == (17,) else "kernel"]
    assert bool(record.selectors[DEQUANTIZE]) == (rows == (17,) and block_size != 6)


@pytest.mark.parametrize("zero_dtype", [np.int8, np.uint16, np.int32, np.int64, np.float16])
def test_a_fed_weight_with_zero_points_of_any_dtype(zero_dtype):
    (parts, weight), x = affine("i8", (5, 21), 7, zero_dtype=zero_dtype), noise((2, 21))
    exe = compiled(lambda *inputs: project(*inputs, format="i8", block_size=7), x, *parts)
    assert_close(exe(x, *parts).numpy(), x.astype(np.float64) @ weight.T)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_stay_in_their_rows(dtype):
    x, data = np.ones((3, 32), dtype), np.full((2, 16), 0x11, np.uint8)
    x[:2, 9] = np.nan, -np.inf
    result = compiled(lambda x: project(x, data, *NEUTRAL), x)(x).numpy()
    assert_same(result.astype(np.float64), np.repeat([[np.nan], [-np.inf], [32]], 2, 1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_dequantize_is_apples_call_at_any_rank(standin, dtype):
    (data, codes), scale = sample("u8", (2, 3, 32)), np.array(0.25, dtype)
    options = {"format": "u8", "block_size": 16, "dtype": dtype}
    with standin.recording() as record:
        result = compiled(lambda data: mg.nn.dequantize(data, scale, 3, **options), data)(data)
    assert_same(result.numpy(), ((codes - 3) * 0.25).astype(dtype))
    assert record.selectors[DEQUANTIZE] == 1


@pytest.mark.parametrize("format", CASES)
def test_many_rows_dequantise_codes_directly_before_the_product(standin, format):
    (data, weight), x = sample(format, (48, 768)), noise((2, 20, 765))
    exe = compiled(lambda x: project(x, data, *NEUTRAL, format=format, block_size=256), x)
    assert_close(exe(x).numpy(), x.astype(np.float64) @ weight[:, :765].T)
    with standin.recording() as record:
        compiled(lambda x: project(x, data, *NEUTRAL, format=format, block_size=256), x)(x)
    has_whole_codes = format not in ("f16", "bf16", "bnb:fp4", "bnb:nf4")
    assert record.selectors[DEQUANTIZE] == has_whole_codes
    assert not has_whole_codes or not any(name.startswith("bitwise") for name in record.selectors)


@pytest.mark.parametrize(("format", "zero"), [("u4", 8), ("i4", -2), ("u8", 128), ("i8", 0)])
@pytest.mark.parametrize("offset", [0, 16])
def test_plain_codes_go_from_their_file_into_a_half_product(standin, tmp_path, format, zero, offset):
    (packed, codes), x = sample(format, (96, 512)), noise((40, 512), np.float16)
    scales = (noise((96, 16)) / 64).astype(np.float16)
    (tmp_path / "weight").write_bytes(bytes(offset) + packed.tobytes())
    data = np.memmap(tmp_path / "weight", np.uint8, "r", offset, packed.shape)

    def layer(x):
        return project(x, x.graph.constant(data), scales, np.float32(zero), np.float32(0), format=format)

    compiled(layer, x)(x)  # runs the probe
    exe = compiled(layer, x)
    with copying(0), standin.recording() as record:
        result = exe(x).numpy()
    assert_close(result, x.astype(np.float64) @ ((codes - zero) * np.repeat(scales, 32, 1)).T, np.float16)
    ops = {
        name for name in record.selectors if name.endswith(":name:") and not name.startswith("placeholder")
    }
    assert ops == {DEQUANTIZE, "transposeTensor:permutation:name:", PRODUCT}


def test_a_long_weight_is_expanded_in_tiles():
    (parts, weight), x, bias = affine("u4", (32770, 16), 16), noise((17, 16)), noise(32770)
    result = compiled(lambda x: project(x, *parts, bias, block_size=16), x)(x)
    assert_close(result.numpy(), x.astype(np.float64) @ weight.T + bias)


def test_the_kernel_and_a_segment_share_one_copy_of_a_weight():
    packed, weight = sample("u4", (128, 512))
    data = np.frombuffer(b"\0" + packed.tobytes(), np.uint8, offset=1).reshape(packed.shape)
    graph = mg.Graph()
    x = graph.placeholder(("n", 512), mg.float32, name="x")
    exe = graph.compile(project(x, data, *NEUTRAL, block_size=512), device="metal")
    with copying(data.nbytes):
        for x in (noise((1, 512)), noise((20, 512))):
            assert_close(exe(x).numpy(), x.astype(np.float64) @ weight.T)


@pytest.mark.parametrize("place", [np.copy, on_metal])
def test_a_kernel_between_two_segments_takes_one_commit_and_no_host_wait(standin, place):
    (function, weight), x = layer(0), noise((1, 64))
    exe = compiled(lambda x: {"y": mg.tanh(without_kernel(function(without_kernel(mg.sin(x)))))}, x)
    assert kinds(exe, x) == ["segment", "kernel", "segment"]
    feed, out = place(x), place(np.zeros_like(x))
    with standin.recording() as record, standin.paused():
        commands = exe.device.command_buffer()
        exe.encode(commands, {"x0": feed}, out={"y": out})
        commands.commit()  # would never return if it waited for the GPU
    commands.wait()
    assert (record.commits, record.host_waits, record.selectors[PRODUCT]) == (1, 0, 0)
    assert record.selectors["commandBufferFromCommandQueue:"] == 1
    assert_close(np.asarray(out), np.tanh(np.sin(x.astype(np.float64)) @ weight))


def test_kernels_run_ahead_of_the_open_segment_and_share_an_encoder(standin):
    (first, a), (second, b), (third, c), x = layer(0), layer(2), layer(4), noise((2, 64))
    exe = compiled(
        lambda x: without_kernel(
            mg.sin(without_kernel(first(x))) + third(second(x).reshape((2, 1, 64)))[:, 0]
        ),
        x,
    )
    assert kinds(exe, x) == ["kernel", "kernel", "kernel", "segment"]
    with standin.recording() as record:
        assert_close(exe(x).numpy(), np.sin(x @ a) + x @ b @ c)
    assert record.selectors["computeCommandEncoder"] == 1


def test_equal_layers_share_one_executable_and_reuse_their_buffers(standin):
    layers, x = [(*layer(seed), noise(64, seed=seed)) for seed in range(12)], noise((2, 64))

    graph = mg.Graph()
    y = graph.placeholder(("n", 64), mg.float32, name="x0")
    for function, _, shift in layers:
        y = mg.sin(without_kernel(function(y)) / 8 + shift)
    exe = graph.compile(y, device="metal")
    with standin.recording() as record:
        assert kinds(exe, x[:1]) == ["kernel", "segment"] * 12
    assert record.compiles_at_level_0 == 1
    before = mg.stats()["bytes_allocated"]
    result = exe(x).numpy()
    # Another shape adds only its result, and two buffers between the steps.
    assert mg.stats()["bytes_allocated"] - before <= 3 * x.nbytes
    for _, weight, shift in layers:
        x = np.sin(x @ weight / 8 + shift)
    assert_close(result, x)


def test_a_kernels_result_is_written_straight_into_one_output_and_copied_to_another():
    (function, weight), x = layer(0), noise((2, 64))

    def model(x):
        y = function(x)
        return mg.reshape(y, (128,)), mg.reshape(y, (4, 32)), without_kernel(y).T

    exe = compiled(model, x)
    assert kinds(exe, x) == ["kernel", "segment", "copy"]
    expected = x @ weight
    for result, values in zip(exe(x), [expected.ravel(), expected.reshape(4, 32), expected.T], strict=True):
        assert_close(result.numpy(), values)


@pytest.mark.parametrize("segment_reads", [False, True])
def test_an_update_runs_ahead_of_a_kernel_only_if_no_segment_reads_it(segment_reads):
    (function, weight), state, row, at = layer(0), noise((4, 64)), noise((1, 64), seed=1), np.array([2, 0])

    def step(*inputs):
        rows = mg.update_slice(*inputs)
        return {"rows": rows, "y": without_kernel(function(rows) + (rows if segment_reads else 1))}

    exe, feeds = compiled(step, state, row, at, strict=True), {"x0": state, "x1": row, "x2": at}
    expected = state.copy()
    expected[2] = row
    kernels = [step.name for step in exe.plan(feeds) if step.kind == "kernel" and step.name != "elementwise"]
    assert kernels == ["write_slice", "block_linear"][:: -1 if segment_reads else 1]
    with copying(0):
        y = exe.run(feeds, out={"rows": state})["y"]
    assert_same(state, expected)
    assert_close(y.numpy(), expected @ weight + (expected if segment_reads else 1))


def test_a_package_is_one_segment_without_kernels(standin, tmp_path):
    (data, weight), x = sample("gguf:q4_k", (5, 256)), noise((1, 256))
    exe = compiled(lambda x: project(x, data, *NEUTRAL, format="gguf:q4_k", block_size=256), x)
    path, y = tmp_path / "model.mpsgraphpackage", on_metal(np.zeros((1, 5), np.float32))
    mg.metal.export_package(exe, {}, path)
    mg._core.metal_run_package(bytes(path), [on_metal(x)], [y])
    assert_close(y.numpy(), x.astype(np.float64) @ weight.T)
