"""Operators that are composed of many ops hold memory in proportion to their inputs and outputs."""

import gc

import numpy as np
import pytest
from onnx import helper
from onnx_models import RNG, declare, floats, ints, make_model, reference

import mpsgraph as mg
import mpsgraph.onnx

F32 = np.float32


def boxes(count, side):
    """Small boxes, and one that covers the image."""
    corners = RNG.uniform(0, side - 8, (count, 2))
    result = np.c_[corners, corners + RNG.uniform(1, 8, (count, 2))].astype(F32)
    result[0] = 0, 0, side, side
    return result


def roi_align(**attributes):
    operands = [floats(2, 32, 50, 50), boxes(200, 50), RNG.integers(0, 2, 200)]
    return "RoiAlign", operands, {"output_height": 7, "output_width": 7, **attributes}


def grid_sample(mode, rank):
    side = {2: 96, 3: 24}[rank]
    return "GridSample", [floats(1, 16, *[side] * rank), floats(1, *[side] * rank, rank)], {"mode": mode}


def deformable_conv():
    operands = [floats(1, 32, 48, 48), floats(32, 32, 3, 3) / 16, floats(1, 18, 48, 48)]
    return "DeformConv", operands, {"pads": [1] * 4}


def tf_idf():
    pairs = RNG.permutation(2500)[:2000]
    attributes = {"min_gram_length": 2, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
    attributes |= {"ngram_counts": [0, 0], "ngram_indexes": list(range(2000))}
    attributes |= {"pool_int64s": np.c_[pairs // 50, pairs % 50].ravel().tolist()}
    return "TfIdfVectorizer", [RNG.integers(0, 60, (4, 2000))], attributes


def max_pool():
    return "MaxPool", [floats(1, 16, 48, 48)], {"kernel_shape": [13, 13], "pads": [6] * 4}


# Each case, and how many times the size of its inputs and outputs it may hold.
CASES = {
    "roi_align": (roi_align, 4),
    "roi_align_fixed_samples": (lambda: roi_align(sampling_ratio=4), 4),
    "roi_align_max": (lambda: roi_align(mode="max"), 4),
    "grid_sample_cubic": (lambda: grid_sample("cubic", 2), 8),
    "grid_sample_volume": (lambda: grid_sample("linear", 3), 8),
    "deformable_conv": (deformable_conv, 8),
    "max_pool_indices": (max_pool, 4),
    "einsum": (lambda: ("Einsum", [floats(64, 64) / 8 for _ in "abc"], {"equation": "bi,cj,ij->bc"}), 4),
    "tf_idf": (tf_idf, 16),
}


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_memory_follows_inputs_and_outputs(name, symbolic):
    make, allowance = CASES[name]
    op_type, operands, attributes = make()
    feeds = {f"in{index}_": value for index, value in enumerate(operands)}
    outputs = ["y", "indices"] if op_type == "MaxPool" else ["y"]
    is_weight = {"in1_": op_type == "DeformConv"}
    inputs = [declare(name, value, symbolic and not is_weight.get(name)) for name, value in feeds.items()]
    model = make_model(
        [helper.make_node(op_type, list(feeds), outputs, **attributes)],
        inputs,
        outputs,
        opset=22 if op_type == "DeformConv" else 21,
    )
    results, held = run_counting_bytes(model, feeds)
    for actual, expected in zip(results, reference(model, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, strict=True)
    assert held < allowance * sum(value.nbytes for value in (*operands, *results))


def run_counting_bytes(model, feeds):
    """The results, and what the executable holds after a run: its arena and its copies of weights."""
    gc.collect()
    before = mg.stats()["bytes_allocated"]
    executable = mg.compile(mpsgraph.onnx.from_proto(model), device="cpu", threads=1)
    results = [np.array(result) for result in executable.run(feeds).values()]
    return results, mg.stats()["bytes_allocated"] - before


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("length", [16000, 16001, 2 * 8009])
def test_a_second_of_audio_is_transformed_in_little_memory(length, symbolic):
    x = floats(1, length, 1)
    model = make_model([helper.make_node("DFT", ["x"], ["y"])], [declare("x", x, symbolic)], ["y"])
    (y,), held = run_counting_bytes(model, {"x": x})
    expected = np.fft.fft(x[..., 0].astype(np.float64))
    assert np.abs(y[..., 0] + 1j * y[..., 1] - expected).max() < 2e-6 * np.abs(expected).max()
    assert held < 400 * length


def test_resize_shrinks_one_axis_before_it_stretches_another():
    x = floats(1, 1, 2, 2000)
    node = helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear")
    model = make_model([node], [declare("x", x)], ["y"], {"sizes": ints(1, 1, 2000, 2)})
    (y,), held = run_counting_bytes(model, {"x": x})
    np.testing.assert_allclose(y, reference(model, {"x": x})[0], atol=1e-5)
    assert held < 16 * (x.nbytes + y.nbytes)
