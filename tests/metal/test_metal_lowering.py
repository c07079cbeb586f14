"""What is done for speed. The stand-in has no times, so each test checks the values and counts the calls."""

import gc
import re
import threading
import time
from collections import Counter

import numpy as np
import pytest
import torch
from metal_helpers import FLOATS, assert_close, assert_same, compiled, copying, noise, on_metal, run

import mpsgraph as mg
import real_models
from mpsgraph import _ops, nn

F = torch.nn.functional


def calls(record):
    """By the first words of each selector that adds an op to a graph."""
    counts = Counter()
    for selector, count in record.selectors.items():
        if selector.endswith(":name:"):
            counts[re.split("With|Tensor|:", selector)[0]] += count
    return counts


def counted(standin, function, *arrays):
    with standin.recording() as record:
        result = run(function, *arrays)
    return result, calls(record)


def wide(x):
    return x.astype(np.float64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("transposed", [False, True])
def test_layers_that_share_their_input_are_one_product(standin, at_its_worst, dtype, transposed):
    x = noise((2, 20, 24), dtype)
    weights = [noise((24, width), dtype, width) for width in (32, 8, 1)]
    biases = [noise(32, dtype, 1), None, noise(1, dtype, 2)]

    def project(x):
        return [
            _ops.primitive(
                "linear",
                [x, w.T.copy() if transposed else w, *([] if b is None else [b])],
                transposed=transposed,
            )
            for w, b in zip(weights, biases, strict=True)
        ]

    results, count = counted(standin, project, x)
    assert count["matrixMultiplication"] == 1
    for result, weight, bias in zip(results, weights, biases, strict=True):
        assert_close(result, wide(x) @ wide(weight) + (0 if bias is None else wide(bias)), dtype)


def test_only_ops_that_follow_every_part_join_the_product(standin):
    x, gain, late = noise((20, 8)), noise(1, seed=1), noise(1, seed=2)
    (a, b), (u, v) = noise((2, 8, 6), seed=3), noise((2, 6), seed=4)

    def layer(x, gain, late):
        first = mg.tanh((x @ a) * (gain * u))
        second = mg.tanh((x @ b) * (gain * v))
        shift = mg.exp(late + mg.sum(first))
        return first * second + shift

    result, count = counted(standin, layer, x, gain, late)
    first, second = np.tanh(wide(x) @ a * gain * u), np.tanh(wide(x) @ b * gain * v)
    assert_close(result, first * second + np.exp(late + first.sum()))
    assert count["matrixMultiplication"] == 1


@pytest.mark.parametrize("macos", [15, 27])
def test_activations_stay_flat_between_layers(standin, macos):
    x, weights, scale = noise((2, 10, 16)), noise((4, 16, 16), seed=1) / 4, noise(16, seed=2)

    def layers(functions, x, weights, scale):
        for weight in weights:
            x = functions.layer_norm(x + functions.gelu(x @ weight), (16,), scale)
            x = functions.rms_norm(x, (16,), scale, 1e-5)
        return x

    with standin.playing(macos=macos):
        result, count = counted(standin, lambda x: layers(nn, x, weights, scale), x)
    assert_close(result, layers(F, *(torch.from_numpy(wide(a)) for a in (x, weights, scale))).numpy())
    # In and out, and once more for the copy of the flattened feed.
    assert count["reshape"] == 2 + (macos == 27)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("readings", [[], "all"])
def test_images_are_transposed_only_on_the_way_in_and_out(standin, batch, readings):
    image = noise((batch, 3, 12, 10))
    shapes = [(8, 3, 3, 3), (8,), (8, 1, 3, 3), (8, 8, 1, 1), (4, 12, 3, 3)]
    weights = [noise(shape, seed=seed) / 3 for seed, shape in enumerate(shapes)]

    def network(xp, functions, x, stem, bias, depthwise, gate, head):
        x = functions.max_pool2d(functions.relu(functions.conv2d(x, stem, bias, padding=1)), 3, 2, 1)
        x = x + functions.conv2d(x, depthwise, padding=1, groups=8)
        x = x * functions.sigmoid(functions.conv2d(xp.mean(x, axis=(2, 3), keepdims=True), gate))
        x = xp.concat([x, x[:, 2:6]], axis=1)
        x = F.pad(x, (1, 0, 2, 1)) if xp is torch else mg.pad(x, ((0, 0), (0, 0), (2, 1), (1, 0)))
        return functions.conv2d(x[:, :, 1:], head)

    with standin.playing(readings=readings):
        result, count = counted(standin, lambda x: network(mg, nn, x, *weights), image)
    assert_close(result, network(torch, F, *(torch.from_numpy(wide(a)) for a in (image, *weights))).numpy())
    assert count["transpose"] == 2


def test_other_uses_of_a_convolution_get_its_channels_first(at_its_worst):
    image, weight, other = noise((2, 3, 5, 4)), noise((6, 3, 1, 1), seed=1), noise((6, 5, 4), seed=2)
    rows = np.array([4, 0, 0])

    def uses(xp, y):
        return [y, y + other, xp.take(y, rows, axis=2), xp.max(y, axis=1), xp.sum(y, axis=(0, 3)), y @ y.mT]

    results = run(lambda x: uses(mg, nn.conv2d(x, weight)), image)
    expected = uses(np, np.einsum("nchw,oc->nohw", wide(image), weight[:, :, 0, 0]))
    for result, values in zip(results, expected, strict=True):
        assert_close(result, values)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("k", [1, 16, 40])
@pytest.mark.parametrize("readings", [[], "all"])
def test_the_top_of_a_long_row_keeps_ties_and_nan_in_order(standin, dtype, k, readings):
    rows = noise((5, 1501)).round(1)
    rows[1, 100::150], rows[1, 7::200] = -np.nan, np.inf
    rows[2, 3::9], rows[2, :3] = np.nan, np.inf
    rows[3], rows[3, -2:] = -np.inf, 1
    rows[4], rows[4, ::2] = 0, -0.0
    rows = rows.astype(dtype)
    with standin.playing(readings=readings):
        result, count = counted(standin, lambda x: mg.top_k(x, k).indices, rows)
    assert_same(result, np.lexsort((-np.nan_to_num(wide(rows)), ~np.isnan(wide(rows))))[:, :k])
    assert count["topK"] == (2 if k <= 16 else 0)


@pytest.mark.parametrize(("depth", "largest", "products"), [(1536, 60, 1), (516, 127, 1), (1536, 127, 6)])
def test_an_8_bit_layer_is_one_product_where_float32_is_exact(standin, depth, largest, products):
    x, weight = np.full((2, depth), 255, np.uint8), noise((depth, 3), np.int8) % largest
    weight[:, 0] = largest if largest == 127 else weight[:, 0]
    x[1] = noise(depth, np.uint8)
    zero_points = np.uint8(0), np.zeros(3, np.int8)
    result, count = counted(standin, lambda x: _ops.primitive("integer_linear", [x, weight, *zero_points]), x)
    assert_same(result, x.astype(np.int32) @ weight.astype(np.int32))
    assert count["matrixMultiplication"] == products


@pytest.mark.parametrize(("rounded", "highest", "casts"), [(True, 255, 0), (False, 255, 2), (True, 254.5, 2)])
def test_whole_numbers_need_no_trip_through_bytes(standin, rounded, highest, casts):
    x = np.array([-np.inf, -3, 0.5, 1.5, 7.7, 254.6, 300, np.inf], np.float32)

    def quantised(xp, x):
        clamped = xp.minimum(xp.maximum((xp.round(x) if rounded else x) + 3, 0), highest)
        return clamped.astype(np.uint8).astype(np.float32)

    result, count = counted(standin, lambda x: quantised(mg, x), x)
    assert_same(result, quantised(np, x))
    assert (count["clamp"], count["cast"]) == (1, casts)


def test_a_long_chain_of_bounds_is_lowered():
    x = noise(5)

    def chain(xp, x):
        for step in range(40):
            x = xp.minimum(xp.maximum(x, step / 100 - 1), 1 - step / 100)
        return x

    assert_same(run(lambda x: chain(mg, x), x), chain(np, x))


@pytest.mark.parametrize(
    ("dtype", "width", "offset"), [(np.float32, 100, 16), (np.int64, 64, 4080), (np.uint8, 384, 64)]
)
def test_a_large_mapped_table_stays_in_its_file(tmp_path, dtype, width, offset):
    values, ids = noise((3000, width), dtype), np.append(np.arange(50), [2999, -2]).reshape(2, 26)
    (tmp_path / "table").write_bytes(bytes(offset) + values.tobytes())
    table = np.memmap(tmp_path / "table", dtype, "r", offset, values.shape)
    exe = compiled(lambda ids: ids.graph.constant(table)[ids], ids)
    with copying(0):
        assert_same(exe(ids).numpy(), values[ids])


@pytest.mark.parametrize("count", [8, 9])
def test_a_scatter_of_many_rows_counts_its_copy_of_a_table_at_an_offset(count):
    table, places, rows = noise((65, 96)), 7 * np.arange(count), noise((count + 1, 96), seed=1)
    exe = compiled(lambda *x: 2 * _ops.primitive("scatter", x, mode="set"), table[1:], places, rows[1:])
    feeds = on_metal(table)[1:], places, on_metal(rows)[1:]
    with copying(table[1:].nbytes if count == 9 else 0):
        result = exe(*feeds).numpy()
    table[1:][places] = rows[1:]
    assert_same(result, 2 * table[1:])


def test_weights_are_resident_for_as_long_as_their_executable(standin):
    x, weight = noise((20, 128)), noise((128, 128), seed=1)
    gc.collect()
    with standin.recording() as record:
        exe = compiled(lambda x: x @ weight, x)
        assert_close(exe(x).numpy(), wide(x) @ weight)
    assert [
        record.selectors[name] for name in ("addAllocation:", "requestResidency", "removeAllocation:")
    ] == [1, 1, 0]
    with standin.recording() as record:
        exe.close()
    assert record.selectors["removeAllocation:"] == 1


def test_sixteen_runs_are_in_flight_and_the_next_waits(standin):
    x = noise(4)
    exe, committed = compiled(lambda x: {"y": x + x}, x), []
    exe.run({"x0": x})

    def commit():
        commands = exe.device.command_buffer()
        result = exe.encode(commands, {"x0": x})["y"]
        commands.commit()
        committed.append(result)

    late = threading.Thread(target=commit)
    with standin.paused():
        for _ in range(16):
            commit()
        late.start()
        late.join(0.2)
        assert len(committed) == 16
    late.join()
    assert_same(np.stack([result.numpy() for result in committed]), np.tile(2 * x, (17, 1)))


def test_a_small_feed_is_still_copied_while_other_work_is_in_flight(standin):
    x = noise(4)
    exe, commands = compiled(lambda x: {"y": x + x}, x), mg.Device("metal").command_buffer()
    exe.run({"x0": x})
    with standin.paused():
        exe.encode(commands, {"x0": noise(4, seed=1)})
        commands.commit()
        before = mg.stats()["small_feed_bytes"]
        second = exe.submit({"x0": x})
        deadline = time.monotonic() + 10
        while mg.stats()["small_feed_bytes"] == before and time.monotonic() < deadline:
            time.sleep(0.001)
        assert mg.stats()["small_feed_bytes"] - before == x.nbytes
    assert_same(second.result()["y"].numpy(), 2 * x)


@pytest.mark.slow
@pytest.mark.parametrize("macos", [15, 27])
@pytest.mark.parametrize(
    ("name", "products", "most_calls"), [("minilm", 36, 450), ("minilm-quantized", 36, 899)]
)
def test_minilm_is_one_segment_of_few_calls(standin, macos, name, products, most_calls):
    path = real_models.onnx_path(name)
    with standin.playing(macos=macos), mg.compile(path, device="metal") as exe, standin.recording() as record:
        assert [step.kind for step in exe.plan(real_models.feeds(name, 2))] == ["segment"]
    assert calls(record)["matrixMultiplication"] == products
    assert calls(record).total() <= most_calls
