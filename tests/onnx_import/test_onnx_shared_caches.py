"""Decoding through ONNX's attention operators on a buffer of fixed size, which is written in place."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import MICROSOFT, floats, reference

import mpsgraph as mg

HEADS, CAPACITY, FEATURES = 2, 512, 16
WIDTH = HEADS * FEATURES
BUFFER = (1, HEADS, CAPACITY, FEATURES)


def grouped(step):
    lengths = {"last": np.int32([step]), "total": np.array(step + 1, np.int32)}
    names = ["x", "x", "x", "keys", "values", "last", "total"]
    options = {"num_heads": HEADS, "kv_num_heads": HEADS, "local_window_size": 3, "softcap": 2.0}
    node = helper.make_node(
        "GroupQueryAttention", names, ["y", "new_keys", "new_values"], domain=MICROSOFT, **options
    )
    return [node], lengths


def standard(step):
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["row"]),
        *(
            helper.make_node("TensorScatter", [name, "row", "at"], [f"new_{name}"])
            for name in ("keys", "values")
        ),
        helper.make_node("Attention", ["row", "new_keys", "new_values", "", "", "", "length"], ["y"]),
    ]
    return nodes, {"at": np.int64([step]), "length": np.int64([step + 1])}


def model_of(nodes, feeds, results=("y", "new_keys", "new_values"), length=CAPACITY):
    """`length` is the extent that the buffers are declared with."""
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            (1, HEADS, length, FEATURES) if array.shape == BUFFER else array.shape,
        )
        for name, array in feeds.items()
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in results]
    shape = helper.make_tensor("shape", TensorProto.INT64, [4], [1, HEADS, 1, FEATURES])
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph(nodes, "step", inputs, outputs, [shape])
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize("operator", [grouped, standard])
def test_a_step_copies_no_cache_and_compiles_nothing(device, operator):
    arrays = {name: np.zeros(BUFFER, np.float32) for name in ("keys", "values")}
    caches = {name: mg.TensorData(np.full(BUFFER, np.nan, np.float32), device=device) for name in arrays}
    model = model_of(operator(0)[0], {"x": floats(1, 1, WIDTH)} | arrays | operator(0)[1])
    exe = mg.compile(model, device=device)
    for step in range(6):
        feeds = {"x": floats(1, 1, WIDTH)} | operator(step)[1]
        expected, arrays["keys"], arrays["values"] = reference(model, feeds | arrays)
        before, misses = mg.stats(), exe.cache_info().misses
        y = exe.run(feeds | caches, out={f"new_{name}": cache for name, cache in caches.items()})["y"].numpy()
        after = mg.stats()
        np.testing.assert_allclose(y, expected, atol=1e-5)
        assert after["bytes_copied"] - before["bytes_copied"] < arrays["keys"].nbytes / 4
        assert step == 0 or (after["compilations"], exe.cache_info().misses) == (
            before["compilations"],
            misses,
        )


@pytest.mark.parametrize("length", [CAPACITY, "past", None])
def test_each_layer_writes_into_its_own_buffers(device, length):
    """The outputs are not in the order in which the layers write them."""
    options = {"num_heads": HEADS, "kv_num_heads": HEADS, "domain": MICROSOFT}
    nodes = [
        helper.make_node(
            "GroupQueryAttention",
            [f"x{i}"] * 3 + [f"keys{i}", f"values{i}", "last", "total"],
            [f"x{i + 1}", f"new_keys{i}", f"new_values{i}"],
            **options,
        )
        for i in range(3)
    ]
    arrays = {f"{kind}{i}": floats(*BUFFER) for kind in ("keys", "values") for i in range(3)}
    feeds = {"x0": floats(1, 1, WIDTH)} | grouped(4)[1]
    model = model_of(nodes, feeds | arrays, [*(f"new_{name}" for name in arrays), "x3"], length)
    caches = {name: mg.TensorData(array, device=device, copy=True) for name, array in arrays.items()}
    exe = mg.compile(model, device=device)
    before = mg.stats()["bytes_copied"]
    y = exe.run(feeds | caches, out={f"new_{name}": cache for name, cache in caches.items()})["x3"].numpy()
    assert mg.stats()["bytes_copied"] - before < arrays["keys0"].nbytes / 4
    *expected_caches, expected = reference(model, feeds | arrays)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    for cache, rows in zip(caches.values(), expected_caches, strict=True):
        np.testing.assert_allclose(cache.numpy()[:, :, :5], rows[:, :, :5], atol=1e-5)
